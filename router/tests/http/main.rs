//! The router over real HTTP, in front of scripted workers.

mod agents;
mod bad_input;
mod cluster;
mod dialects;
mod failover;
mod fake_worker;
mod harness;
