//! Black-box tests: they start the `reprise` binary and speak HTTP to it.

mod bad_input;
mod cluster;
#[path = "../../control-plane/tests/support/etcd.rs"]
mod etcd;
mod etcd_access;
mod exactness;
mod lifecycle;
mod process;
mod real_model;
mod reuse;
mod tiers;
