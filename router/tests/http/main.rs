//! The router over real HTTP, in front of scripted workers.

mod bad_input;
mod cluster;
mod dialects;
mod failover;
mod fake_worker;
mod harness;
