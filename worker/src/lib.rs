//! The gRPC worker: scheduler, cache, sampling and placement.
