//! The flags of `reprise bench sim` that describe the load and the cluster.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use reprise_engine::{ModelShape, PAGE_TOKENS};

use super::Error;
use super::hardware::{Costs, Hardware, State};
use super::rules::Rule;
use super::workload::Half;

#[derive(clap::Args)]
#[group(id = "sim")]
pub struct Flags {
    /// A .jsonl file in Mooncake's format, or a folder of agent sessions [default: built-in chats]
    #[arg(long, env = "REPRISE_SIM_TRACE", value_name = "PATH")]
    pub trace: Option<PathBuf>,
    /// Use only this half of the trace
    #[arg(long, env = "REPRISE_SIM_HALF")]
    pub half: Option<Half>,
    /// Make every prompt unlike all others
    #[arg(long, env = "REPRISE_SIM_NO_SHARING")]
    pub no_sharing: bool,
    /// Requests a second [default: search for the highest that keeps 90% within the limits]
    #[arg(long, env = "REPRISE_SIM_RATE", value_parser = rate)]
    pub rate: Option<f64>,

    /// The cluster sizes to try, like 8,16,32
    #[arg(long, env = "REPRISE_SIM_WORKERS", value_delimiter = ',', default_value = "8", value_parser = up_to(1000))]
    pub workers: Vec<usize>,
    /// Routers; each request goes to one at random
    #[arg(long, env = "REPRISE_SIM_ROUTERS", default_value_t = 1, value_parser = up_to(16))]
    pub routers: usize,
    /// The rules to try: reprise, lmetric, dynamo[:WEIGHT], sglang[:THRESHOLD:GAP:RATIO], least-load, round-robin
    #[arg(long, env = "REPRISE_SIM_RULES", value_delimiter = ',', default_value = "reprise")]
    pub rules: Vec<Rule>,
    /// First tune the settings of dynamo and sglang on the first half of the trace
    #[arg(long, env = "REPRISE_SIM_TUNE")]
    pub tune: bool,

    /// The model whose state sizes to use
    #[arg(long, env = "REPRISE_SIM_STATE", default_value = "dense")]
    pub state: State,
    /// Its keys and values for one token, like 22.5KiB, if they differ from that model's
    #[arg(long, env = "REPRISE_SIM_TOKEN_SIZE", value_name = "SIZE")]
    pub token_size: Option<ByteSize>,
    /// Step times, as written by --check [default: an estimate for one H100]
    #[arg(long, env = "REPRISE_SIM_COSTS", value_name = "FILE")]
    pub costs: Option<PathBuf>,
    /// Each worker's slots
    #[arg(long, env = "REPRISE_SIM_PARALLEL", default_value_t = 64, value_parser = up_to(1024))]
    pub parallel: usize,
    /// Each worker's cache, with a unit
    #[arg(long, env = "REPRISE_SIM_CACHE_RAM", value_name = "SIZE", default_value = "56GiB")]
    pub cache_ram: ByteSize,
    /// Give each worker a disk tier of this size
    #[arg(long, env = "REPRISE_SIM_CACHE_DIR_SIZE", value_name = "SIZE")]
    pub cache_dir_size: Option<ByteSize>,
    /// Keep workers from pulling state from each other
    #[arg(long, env = "REPRISE_SIM_NO_PEERS")]
    pub no_peers: bool,
    /// What a worker can fetch in a second from its disk or a peer
    #[arg(long, env = "REPRISE_SIM_TRANSFER_SPEED", value_name = "SIZE", default_value = "500MB")]
    pub transfer_speed: ByteSize,

    /// The tokens that each simulated one stands for. Use 1 for prompts of a few hundred tokens
    #[arg(long, env = "REPRISE_SIM_SCALE", default_value_t = 8, value_parser = up_to(64))]
    pub scale: usize,
    #[arg(long, env = "REPRISE_SIM_SEED", default_value_t = 1)]
    pub seed: u64,
    /// Also find the hit rate of one cache as large as all the workers' together
    #[arg(long, env = "REPRISE_SIM_POOLED")]
    pub pooled: bool,
    /// Also write the results to this file
    #[arg(long, env = "REPRISE_SIM_JSON", value_name = "FILE")]
    pub json: Option<PathBuf>,
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.001..=1e5).contains(rate)).ok_or("it must be 0.001 to 100000")
}

impl Flags {
    pub(super) fn shape(&self) -> ModelShape {
        let shape = self.state.shape();
        let page_bytes = self.token_size.map(|size| size.as_u64().clamp(1, 1 << 30) as usize * PAGE_TOKENS);
        ModelShape { page_bytes: page_bytes.unwrap_or(shape.page_bytes), ..shape }
    }

    pub(super) fn hardware(&self, costs: Costs) -> Result<Hardware, Error> {
        if self.transfer_speed < ByteSize::mb(1) {
            return Err(Error::SlowTransfer(self.transfer_speed));
        }
        Ok(Hardware {
            shape: self.shape(),
            costs,
            slots: self.parallel,
            cache_bytes: self.cache_ram.as_u64() as usize,
            disk_bytes: self.cache_dir_size.map_or(0, |size| size.as_u64() as usize),
            transfer_bytes_per_second: self.transfer_speed.as_u64() as f64,
            scale: self.scale,
        })
    }
}
