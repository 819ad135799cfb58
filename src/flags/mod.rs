//! The flags that commands share. Each also has a `REPRISE_*` variable.

mod access;
mod defaults;
mod etcd;
pub mod llama_server;
mod tls;

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use reprise_worker::{Devices, Quantization};

use access::AccessFlags;
pub use access::AdminKeyFlags;
use defaults::DefaultFlags;
pub use etcd::EtcdFlags;
use tls::HttpsFlags;
pub use tls::{ClusterFlags, TrustFlags};

const DEFAULT_PORT: u16 = 8080;
const DEFAULT_SLOTS: usize = 16;
const MAX_COUNT: u64 = 1024;

/// A value that may be left to reprise, with `auto` or llama-server's -1.
type Auto<T> = Option<T>;

#[derive(Args)]
pub struct HttpFlags {
    /// The address to serve HTTP on
    #[arg(long, env = "REPRISE_HOST", default_value = "127.0.0.1")]
    pub host: String,
    /// The port to serve HTTP on; 0 picks a free one
    #[arg(long, env = "REPRISE_PORT", default_value_t = DEFAULT_PORT, value_parser = port)]
    pub port: u16,
    /// The silence after which a stream gets a keep-alive comment; 0 or -1 is never
    // Under the shortest idle limits that proxies are run with.
    #[arg(long, env = "REPRISE_SSE_PING_INTERVAL", value_name = "SECONDS", default_value_t = 3.0)]
    pub sse_ping_interval: f64,
    /// After SIGTERM, how long to go on taking requests while /health says 503
    #[arg(long, env = "REPRISE_DRAIN_DELAY", value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    pub drain_delay: Duration,
    #[command(flatten)]
    pub access: AccessFlags,
    /// Do not serve the page at /
    #[arg(long, env = "REPRISE_NO_PAGE", value_parser = clap::builder::BoolishValueParser::new())]
    pub no_page: bool,
    #[command(flatten)]
    pub https: HttpsFlags,
}

#[derive(Args)]
pub struct DrainFlags {
    /// After SIGTERM, how long replies have to finish; then a worker moves them and a router ends them
    #[arg(long, env = "REPRISE_DRAIN_TIMEOUT", value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub drain_timeout: Duration,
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
    #[command(flatten)]
    pub cluster: ClusterFlags,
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
    /// Quantizes a folder's weights as they are loaded: q8_0 or q4_k
    #[arg(long, env = "REPRISE_QUANTIZE", value_name = "TYPE")]
    pub quantize: Option<Quantization>,
    /// Tokens that one request may use; 0 is the model's own context, as far as the cache can hold it
    #[arg(short, long, env = "REPRISE_CTX_SIZE", value_name = "TOKENS", default_value_t = 0)]
    pub ctx_size: u32,
    /// Requests that each replica runs at once
    #[arg(long, env = "REPRISE_PARALLEL", value_name = "SLOTS", default_value_t = DEFAULT_SLOTS, value_parser = slots)]
    pub parallel: usize,
    /// The most tokens that a step on the CPU drafts from earlier text (speculative decoding); replies are the same with 0
    #[arg(long, env = "REPRISE_DRAFT_MAX", value_name = "TOKENS", default_value_t = 7, value_parser = clap::value_parser!(u8).range(..64))]
    pub draft_max: u8,
    /// Copies of the model in each worker, each with its own threads and cache; auto is one for each NUMA
    /// node or GPU
    #[arg(long, env = "REPRISE_REPLICAS", default_value = "auto", value_parser = count_or_auto)]
    pub replicas: Auto<usize>,
    /// Threads for each replica; auto is its share of the cores
    #[arg(short, long, env = "REPRISE_THREADS", default_value = "auto", value_parser = count_or_auto)]
    pub threads: Auto<usize>,
    /// CPUs set aside for this process, such as 0-7; threads are pinned to them [default: all that it
    /// is allowed, unpinned]
    #[arg(long, env = "REPRISE_CPU_RANGE", value_name = "FIRST-LAST", value_parser = cpu_range)]
    pub cpu_range: Option<RangeInclusive<usize>>,
    /// How many CPUs a scheduler such as Kubernetes has reserved for this process; if it is allowed no
    /// others, threads are pinned to them
    #[arg(long, env = "REPRISE_RESERVED_CPUS", value_name = "COUNT", value_parser = count())]
    pub reserved_cpus: Option<usize>,
    /// auto (every GPU, or else the CPU), cpu, cuda:N[,N] (a replica on each), cpu:avx512, cpu:avx2,
    /// cpu:neon, cpu:portable or reference
    #[arg(long, env = "REPRISE_DEVICE", default_value = "auto")]
    pub device: Devices,
    /// Each worker's memory for running and cached requests, in MiB or with a unit (8GiB); auto is a
    /// quarter of what the weights leave, or on a GPU all that it can spare
    #[arg(long, env = "REPRISE_CACHE_RAM", value_name = "SIZE", default_value = "auto", value_parser = memory_size)]
    pub cache_ram: Auto<ByteSize>,
    /// On a GPU, also keep this much of each worker's cache in host memory, in MiB or with a unit
    #[arg(long, env = "REPRISE_CACHE_HOST", value_name = "SIZE", default_value = "0", value_parser = size)]
    pub cache_host: ByteSize,
    /// Also keep the cache in this folder, where it outlasts eviction and restarts
    #[arg(long, env = "REPRISE_CACHE_DIR", value_name = "FOLDER")]
    pub cache_dir: Option<PathBuf>,
    /// What each worker may keep there, in MiB or with a unit
    #[arg(long, env = "REPRISE_CACHE_DIR_SIZE", value_name = "SIZE", default_value = "32GiB", value_parser = size)]
    pub cache_dir_size: ByteSize,
    /// What a replica can fetch in a second from its disk or a peer; it fetches only if that beats evaluating
    #[arg(long, env = "REPRISE_TRANSFER_SPEED", value_name = "SIZE", default_value = "500MB", value_parser = size)]
    pub transfer_speed: ByteSize,
    /// The engine counts as stuck when a step takes this long beyond ten times what its pace suggests
    #[arg(long, env = "REPRISE_STALL_TIMEOUT", value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub stall_timeout: Duration,
    #[command(flatten)]
    pub defaults: DefaultFlags,
}

pub fn count() -> RangedU64ValueParser<usize> {
    (1..=MAX_COUNT).into()
}

fn count_or_auto(text: &str) -> Result<Auto<usize>, String> {
    match (text, text.parse()) {
        ("auto" | "-1", _) => Ok(None),
        (_, Ok(count @ 1..=MAX_COUNT)) => Ok(Some(count as usize)),
        _ => Err(format!("it must be 1 to {MAX_COUNT}, or auto")),
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("it must be a number of seconds, 0 or more")
}

fn slots(text: &str) -> Result<usize, String> {
    Ok(count_or_auto(text)?.unwrap_or(DEFAULT_SLOTS))
}

fn cpu_range(text: &str) -> Result<RangeInclusive<usize>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("it must be like 0-7"),
    }
}

/// Kubernetes sets `REPRISE_PORT=tcp://…` in every pod that shares a namespace with a service called
/// `reprise`. That is not meant for us.
fn port(text: &str) -> Result<u16, std::num::ParseIntError> {
    if text.starts_with("tcp://") { Ok(DEFAULT_PORT) } else { text.parse() }
}

/// llama-server's 0 turns off a second cache. This one holds the running requests too, so it stays.
fn memory_size(text: &str) -> Result<Auto<ByteSize>, String> {
    match text {
        "auto" | "-1" | "0" => Ok(None),
        _ => size(text).map(Some),
    }
}

fn size(text: &str) -> Result<ByteSize, String> {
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
