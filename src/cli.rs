//! The command line: each command with its flags.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::Parser;

use crate::admin::{KeyCommand, Remote, TenantCommand, UsageFlags};
use crate::flags::{ClusterFlags, DrainFlags, EtcdFlags, GrpcFlags, HttpFlags, ModelFlags, count};

#[derive(Parser)]
#[command(name = "reprise", version, about, args_override_self = true)]
#[allow(clippy::large_enum_variant, reason = "there is only one")]
pub enum Command {
    /// Run a router and its workers in one process, without etcd
    #[command(allow_negative_numbers = true)]
    Serve {
        /// Workers to run; they divide the cores among them
        #[arg(long, env = "REPRISE_WORKERS", default_value_t = 1, value_parser = count())]
        workers: usize,
        /// Keep tenants, keys and usage in this folder; without it there can be no tenants
        #[arg(long, env = "REPRISE_STATE_DIR", value_name = "FOLDER")]
        state_dir: Option<PathBuf>,
        #[command(flatten)]
        http: HttpFlags,
        #[command(flatten)]
        model: ModelFlags,
        #[command(flatten)]
        drain: DrainFlags,
    },
    /// Serve the HTTP APIs from the workers registered in etcd
    #[command(allow_negative_numbers = true)]
    Router {
        #[command(flatten)]
        etcd: EtcdFlags,
        #[command(flatten)]
        cluster: ClusterFlags,
        #[command(flatten)]
        http: HttpFlags,
        #[command(flatten)]
        drain: DrainFlags,
    },
    /// Load a model and register in etcd
    #[command(allow_negative_numbers = true)]
    Worker {
        #[command(flatten)]
        etcd: EtcdFlags,
        #[command(flatten)]
        grpc: GrpcFlags,
        #[command(flatten)]
        model: ModelFlags,
        #[command(flatten)]
        drain: DrainFlags,
    },
    /// Show a router's workers with their load, cache use and hit rate
    Status {
        #[command(flatten)]
        remote: Remote,
    },
    /// Add, change, remove or list a router's tenants
    Tenant {
        #[command(subcommand)]
        command: TenantCommand,
        #[command(flatten)]
        remote: Remote,
    },
    /// Create, revoke or list tenants' keys
    Key {
        #[command(subcommand)]
        command: KeyCommand,
        #[command(flatten)]
        remote: Remote,
    },
    /// Show the tokens used, by day, tenant, key and model
    Usage {
        #[command(flatten)]
        flags: UsageFlags,
        #[command(flatten)]
        remote: Remote,
    },
    /// Measure a server under load, or compare such runs
    #[command(subcommand)]
    Bench(crate::bench::Command),
    /// Print the script with which a shell completes these commands and flags
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn cpu_range(&self) -> Option<&RangeInclusive<usize>> {
        match self {
            Self::Serve { model, .. } | Self::Worker { model, .. } => model.cpu_range.as_ref(),
            _ => None,
        }
    }
}
