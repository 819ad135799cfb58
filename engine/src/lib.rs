//! Weight files, layers, model families and compute backends.
