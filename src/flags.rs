//! The command line. Each flag also has a `REPRISE_*` variable.

use std::net::SocketAddr;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser};
use reprise_worker::Devices;

const DEFAULT_PORT: u16 = 8080;

#[derive(Parser)]
#[command(name = "reprise", version, about)]
pub enum Command {
    /// Run a router and its workers in one process, without etcd
    Serve {
        #[command(flatten)]
        model: ModelFlags,
        /// Workers to run; they divide the cores among them
        #[arg(long, env = "REPRISE_WORKERS", default_value_t = 1, value_parser = count())]
        workers: usize,
        #[command(flatten)]
        http: HttpFlags,
    },
    /// Serve the HTTP APIs from the workers registered in etcd
    Router {
        #[command(flatten)]
        etcd: EtcdFlags,
        #[command(flatten)]
        http: HttpFlags,
    },
    /// Load a model and register in etcd
    Worker {
        #[command(flatten)]
        etcd: EtcdFlags,
        #[command(flatten)]
        model: ModelFlags,
        #[command(flatten)]
        grpc: GrpcFlags,
    },
}

#[derive(Args)]
pub struct EtcdFlags {
    /// etcd's client URL; separate several with commas
    #[arg(long = "etcd", env = "REPRISE_ETCD", value_name = "URL", required = true, value_delimiter = ',')]
    pub urls: Vec<String>,
}

#[derive(Args)]
pub struct HttpFlags {
    /// The address to serve HTTP on
    #[arg(long, env = "REPRISE_HOST", default_value = "127.0.0.1")]
    pub host: String,
    /// The port to serve HTTP on; 0 picks a free one
    #[arg(long, env = "REPRISE_PORT", default_value_t = DEFAULT_PORT, value_parser = port)]
    pub port: u16,
}

#[derive(Args)]
pub struct GrpcFlags {
    /// The worker's name in replies and logs [default: its advertised address]
    #[arg(long, env = "REPRISE_NAME", value_parser = worker_name)]
    pub name: Option<String>,
    /// Where to serve gRPC; port 0 picks a free one
    #[arg(long, env = "REPRISE_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
    pub listen: String,
    /// Where routers reach this worker [default: the address it listens on]
    #[arg(long, env = "REPRISE_ADVERTISE", value_name = "HOST:PORT", value_parser = reachable_address)]
    pub advertise: Option<String>,
}

#[derive(Args)]
pub struct ModelFlags {
    /// A GGUF file, a Hugging Face folder, or a hub name (org/repo, org/repo:Q4_K_M)
    #[arg(short, long, env = "REPRISE_MODEL")]
    pub model: String,
    /// The model's name for clients [default: the hub name, or that of the file or folder]
    #[arg(short, long, env = "REPRISE_ALIAS")]
    pub alias: Option<String>,
    /// A Jinja template to use in place of the model's own
    #[arg(long, env = "REPRISE_CHAT_TEMPLATE_FILE", value_name = "FILE")]
    pub chat_template_file: Option<PathBuf>,
    /// Tokens that one request may use; 0 is the model's own context, as far as the cache can hold it
    #[arg(short, long, env = "REPRISE_CTX_SIZE", value_name = "TOKENS", default_value_t = 0)]
    pub ctx_size: u32,
    /// Requests that each replica runs at once
    #[arg(long, env = "REPRISE_PARALLEL", value_name = "SLOTS", default_value_t = 16, value_parser = count())]
    pub parallel: usize,
    /// Copies of the model in each worker, each with its own threads and cache
    #[arg(long, env = "REPRISE_REPLICAS", default_value_t = 1, value_parser = count())]
    pub replicas: usize,
    /// Threads for each replica [default: its share of the cores]
    #[arg(short, long, env = "REPRISE_THREADS", value_parser = count())]
    pub threads: Option<usize>,
    /// auto (every GPU, or else the CPU), cpu, cuda:N[,N] (a replica on each), cpu:avx512, cpu:avx2,
    /// cpu:portable or reference
    #[arg(long, env = "REPRISE_DEVICE", default_value = "auto")]
    pub device: Devices,
    /// Each worker's memory for running and cached requests, in MiB or with a unit (8GiB)
    /// [default: a quarter of what the weights leave, or on a GPU all that it can spare]
    #[arg(long, env = "REPRISE_CACHE_RAM", value_name = "SIZE", value_parser = memory_size)]
    pub cache_ram: Option<ByteSize>,
}

fn count() -> RangedU64ValueParser<usize> {
    (1..=1024).into()
}

/// Kubernetes sets `REPRISE_PORT=tcp://…` in every pod that shares a namespace with a service called
/// `reprise`. That is not meant for us.
fn port(text: &str) -> Result<u16, std::num::ParseIntError> {
    if text.starts_with("tcp://") { Ok(DEFAULT_PORT) } else { text.parse() }
}

fn memory_size(text: &str) -> Result<ByteSize, String> {
    text.parse::<u32>().map(|mebibytes| ByteSize::mib(mebibytes.into())).or_else(|_| text.parse())
}

fn worker_name(text: &str) -> Result<String, &'static str> {
    match !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(text.into()),
        false => Err("a name goes in an HTTP header, so it must be printable ASCII without spaces"),
    }
}

pub fn reachable_address(text: &str) -> Result<String, &'static str> {
    let has_port = text
        .rsplit_once(':')
        .is_some_and(|(host, port)| !host.is_empty() && matches!(port.parse(), Ok(1..=u16::MAX)));
    if !has_port || text.contains('/') {
        Err("it must be HOST:PORT")
    } else if text.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_unspecified()) {
        Err("routers cannot connect to a wildcard address")
    } else {
        Ok(text.into())
    }
}
