//! Black-box tests: they start the `reprise` binary and speak HTTP to it.

mod agents;
mod authority;
mod bad_input;
mod bench;
mod chaos;
mod cluster;
mod credentials;
mod drain;
#[path = "../../control-plane/tests/support/etcd.rs"]
mod etcd;
mod etcd_access;
mod exactness;
mod failover;
mod files;
mod fleet;
mod health;
mod https;
mod length;
mod lifecycle;
mod llama_server;
mod metrics;
mod network;
mod outages;
mod process;
mod prompts;
mod real_model;
mod receiver;
mod reuse;
mod routers;
mod routes;
mod sampling;
mod streaming;
mod structured;
mod tiers;
mod traces;
mod waiting;
