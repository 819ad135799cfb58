//! HTTP APIs and cache-aware routing.
