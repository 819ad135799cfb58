//! Black-box tests: they start the `reprise` binary and speak HTTP to it.

mod bad_input;
mod cluster;
#[path = "../../control-plane/tests/support/etcd.rs"]
mod etcd;
mod etcd_access;
mod exactness;
mod files;
mod length;
mod lifecycle;
mod llama_server;
mod process;
mod prompts;
mod real_model;
mod reuse;
mod routes;
mod sampling;
mod streaming;
mod tiers;
mod waiting;
