//! `reprise bench run`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args};
use reprise_bench::load::{self, Arrivals, Http, Kind, Limits, Pace, Plan, Sizes, Span};
use reprise_bench::report::Report;
use serde_json::{Map, Value};

use super::{percentage, time};
use crate::flags::TrustFlags;
use crate::output::print;
use crate::shutdown::Shutdown;

#[derive(Args)]
#[command(group(ArgGroup::new("waiting").args(["max_ttft", "max_request_time"]).multiple(true)))]
pub struct Flags {
    /// The server's address, with or without /v1
    #[arg(long, env = "REPRISE_URL", default_value = "http://127.0.0.1:8080")]
    url: String,
    /// Sent as a bearer token
    #[arg(long, env = "REPRISE_API_KEY", value_name = "KEY", hide_env_values = true)]
    api_key: Option<String>,
    #[command(flatten)]
    trust: TrustFlags,
    /// The model to ask for [default: the server's first]
    #[arg(long, env = "REPRISE_BENCH_MODEL", value_name = "NAME")]
    model: Option<String>,
    /// Tokens that one request may use [default: what the server says, or else 4096]
    #[arg(long, env = "REPRISE_BENCH_CTX_SIZE", value_name = "TOKENS", value_parser = up_to(1 << 24))]
    ctx_size: Option<usize>,
    /// A JSON object of fields to add to each request; null takes one away
    #[arg(long, env = "REPRISE_BENCH_EXTRA", value_name = "JSON", value_parser = fields)]
    extra: Option<Map<String, Value>>,

    /// A closed loop: each user sends a request when its last has ended [default: 8]
    #[arg(long, env = "REPRISE_BENCH_USERS", value_name = "N", value_parser = up_to(100_000), conflicts_with_all = ["rate", "sweep"], help_heading = "Load")]
    users: Option<usize>,
    /// An open loop: requests each second, timed from when they were due
    #[arg(long, env = "REPRISE_BENCH_RATE", value_parser = rate, help_heading = "Load")]
    rate: Option<f64>,
    /// How an open loop's requests are spaced
    #[arg(long, env = "REPRISE_BENCH_ARRIVALS", default_value = "poisson", help_heading = "Load")]
    arrivals: Arrivals,
    /// In an open loop, further requests wait in the client, on the clock
    #[arg(long, env = "REPRISE_BENCH_MAX_IN_FLIGHT", value_name = "N", default_value_t = 1000, value_parser = up_to(100_000), help_heading = "Load")]
    max_in_flight: usize,
    /// For how long to send requests; in a sweep, at each rate
    #[arg(long, env = "REPRISE_BENCH_DURATION", value_name = "TIME", default_value = "60s", value_parser = time, help_heading = "Load")]
    duration: Duration,
    /// Stop sooner, after this many requests
    #[arg(long, env = "REPRISE_BENCH_REQUESTS", value_name = "N", value_parser = up_to(u32::MAX), help_heading = "Load")]
    requests: Option<usize>,
    /// A request that takes longer than this has failed
    #[arg(long, env = "REPRISE_BENCH_TIMEOUT", value_name = "TIME", default_value = "5m", value_parser = time, help_heading = "Load")]
    timeout: Duration,
    /// Decides arrival times and lengths; the words are always new
    #[arg(long, env = "REPRISE_BENCH_SEED", default_value_t = 0, help_heading = "Load")]
    seed: u32,

    /// What to send
    #[arg(long, env = "REPRISE_BENCH_SCENARIO", default_value = "single", help_heading = "Scenario")]
    scenario: Kind,
    /// The conversations for sharegpt, or the trace for replay
    #[arg(long, env = "REPRISE_BENCH_FILE", help_heading = "Scenario")]
    file: Option<PathBuf>,
    /// The length of each new message, such as 512 or 64-1024
    #[arg(long, env = "REPRISE_BENCH_PROMPT_TOKENS", value_name = "TOKENS", help_heading = "Scenario")]
    prompt_tokens: Option<Span>,
    /// The length of each reply, such as 128 or 32-256
    #[arg(long, env = "REPRISE_BENCH_OUTPUT_TOKENS", value_name = "TOKENS", help_heading = "Scenario")]
    output_tokens: Option<Span>,
    /// The length of a system prompt; 0 is none
    #[arg(long, env = "REPRISE_BENCH_SYSTEM_TOKENS", value_name = "TOKENS", help_heading = "Scenario")]
    system_tokens: Option<u32>,
    /// How many different system prompts the conversations share
    #[arg(long, env = "REPRISE_BENCH_SYSTEM_PROMPTS", value_name = "N", value_parser = up_to(1000), help_heading = "Scenario")]
    system_prompts: Option<usize>,
    /// Requests in a conversation, if the context holds them
    #[arg(long, env = "REPRISE_BENCH_TURNS", value_name = "N", value_parser = up_to(100_000), help_heading = "Scenario")]
    turns: Option<usize>,
    /// Conversations that take turns [default: one for each user, or 8]
    #[arg(long, env = "REPRISE_BENCH_CHATS", value_name = "N", value_parser = up_to(100_000), help_heading = "Scenario")]
    chats: Option<usize>,

    /// Goodput leaves out requests whose first token takes longer, such as 500ms
    #[arg(long, env = "REPRISE_BENCH_MAX_TTFT", value_name = "TIME", value_parser = time, help_heading = "Limits")]
    max_ttft: Option<Duration>,
    /// The same, for a request's mean time between tokens
    #[arg(long, env = "REPRISE_BENCH_MAX_ITL", value_name = "TIME", value_parser = time, help_heading = "Limits")]
    max_itl: Option<Duration>,
    /// The same, for the whole request
    #[arg(long, env = "REPRISE_BENCH_MAX_REQUEST_TIME", value_name = "TIME", value_parser = time, help_heading = "Limits")]
    max_request_time: Option<Duration>,
    /// Find the highest rate that meets the limits, starting from --rate or 1
    // A queue does not show between tokens, so that limit alone would never be missed.
    #[arg(long, env = "REPRISE_BENCH_SWEEP", requires = "waiting", help_heading = "Limits")]
    sweep: bool,
    /// The share of requests that must meet the limits at a rate
    #[arg(long, env = "REPRISE_BENCH_ATTAINMENT", value_name = "PERCENT", default_value = "95", value_parser = percentage, help_heading = "Limits")]
    attainment: f64,

    /// Write the figures as JSON
    #[arg(long, env = "REPRISE_BENCH_JSON", value_name = "FILE", help_heading = "Output")]
    json: Option<PathBuf>,
    /// Write a report with charts, as .html or .md; may be given twice
    #[arg(long, env = "REPRISE_BENCH_REPORT", value_name = "FILE", help_heading = "Output")]
    report: Vec<PathBuf>,
}

type Render = fn(&Report) -> String;

pub async fn run(flags: Flags, shutdown: &Shutdown) -> Result<()> {
    let mut outputs = Vec::from_iter(flags.json.as_deref().map(|path| (path, Report::to_json as Render)));
    for path in &flags.report {
        outputs.push((path, render_for(path)?));
    }
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    outputs.iter().try_for_each(|(path, _)| check_writable(path).with_context(|| cannot_write(path)))?;

    let endpoint = Http::new(&flags.url, flags.api_key.as_deref(), flags.trust.authorities()?)?;
    let report = load::run(endpoint, &flags.plan(), shutdown.clone().requested()).await?;
    print(&report.to_text())?;
    for (path, render) in outputs {
        std::fs::write(path, render(&report)).with_context(|| cannot_write(path))?;
    }
    anyhow::ensure!(report.run.requests.succeeded > 0, "no request succeeded");
    Ok(())
}

impl Flags {
    fn plan(&self) -> Plan {
        let rate = self.rate.or(self.sweep.then_some(1.0));
        Plan {
            model: self.model.clone(),
            context: self.ctx_size,
            extra: self.extra.clone().unwrap_or_default(),
            kind: self.scenario,
            file: self.file.clone(),
            sizes: Sizes {
                system_tokens: self.system_tokens.map(|tokens| tokens as usize),
                system_prompts: self.system_prompts,
                prompt_tokens: self.prompt_tokens,
                output_tokens: self.output_tokens,
                turns: self.turns,
            },
            chats: self.chats,
            pace: rate.map(Pace::Rate).or(self.users.map(Pace::Users)),
            arrivals: self.arrivals,
            max_in_flight: self.max_in_flight,
            duration: self.duration,
            requests: self.requests.map(|requests| requests as u64),
            timeout: self.timeout,
            limits: Limits { ttft: self.max_ttft, itl: self.max_itl, request: self.max_request_time },
            sweep: self.sweep,
            attainment: self.attainment,
            seed: self.seed,
        }
    }
}

fn render_for(path: &Path) -> Result<Render> {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("html" | "htm") => Ok(Report::to_html),
        Some("md" | "markdown") => Ok(Report::to_markdown),
        _ => bail!("--report {} must end in .html or .md", path.display()),
    }
}

/// Finds out before the run, and leaves an earlier file as it is until there is a new one.
fn check_writable(path: &Path) -> std::io::Result<()> {
    match File::create_new(path) {
        Ok(_) => std::fs::remove_file(path),
        Err(_) if path.exists() => File::options().append(true).open(path).map(drop),
        Err(error) => Err(error),
    }
}

fn up_to(most: u32) -> RangedU64ValueParser<usize> {
    (1..=most.into()).into()
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.001..=1e6).contains(rate)).ok_or("it must be 0.001 to 1000000")
}

fn fields(text: &str) -> Result<Map<String, Value>, String> {
    let fields: Map<_, _> =
        serde_json::from_str(text).map_err(|error| format!("it must be a JSON object: {error}"))?;
    match ["messages", "max_tokens", "stream"].into_iter().find(|name| fields.contains_key(*name)) {
        Some(name) => Err(format!("it cannot set `{name}`")),
        None => Ok(fields),
    }
}
