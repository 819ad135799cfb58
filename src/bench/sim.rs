//! `reprise bench sim`.

use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use reprise_bench::load::Http;
use reprise_bench::sim::{self, Check, Limits};

use super::time;
use crate::flags::TrustFlags;
use crate::shutdown::Shutdown;

#[derive(Args)]
pub struct Flags {
    /// The limit on the time to a reply's first token
    #[arg(long, env = "REPRISE_SIM_MAX_TTFT", value_name = "TIME", default_value = "10s", value_parser = time)]
    max_ttft: Duration,
    /// The limit on the mean time of a reply's later tokens
    #[arg(long, env = "REPRISE_SIM_MAX_TPOT", value_name = "TIME", default_value = "100ms", value_parser = time)]
    max_tpot: Duration,
    #[command(flatten)]
    study: sim::Flags,

    /// Instead, fit the step times to the idle reprise server here and write them to --costs; then put one
    /// load on both it and the simulator, and print the error
    #[arg(long, env = "REPRISE_SIM_CHECK", value_name = "URL", help_heading = "Check")]
    check: Option<String>,
    /// Sent as a bearer token
    #[arg(long, env = "REPRISE_API_KEY", value_name = "KEY", hide_env_values = true, help_heading = "Check")]
    api_key: Option<String>,
    #[command(flatten)]
    trust: TrustFlags,
    /// Its workers run on GPUs
    #[arg(long, env = "REPRISE_SIM_GPU", help_heading = "Check")]
    gpu: bool,
    /// For how long to send that load
    #[arg(long, env = "REPRISE_SIM_DURATION", value_name = "TIME", default_value = "90s", value_parser = time, help_heading = "Check")]
    duration: Duration,
}

pub async fn run(flags: Flags, shutdown: &Shutdown) -> Result<()> {
    let Flags { max_ttft, max_tpot, study, check, api_key, trust, gpu, duration } = flags;
    let work = async {
        anyhow::Ok(if let Some(url) = check {
            let server = Http::new(&url, api_key.as_deref(), trust.authorities()?)?;
            sim::check(&server, &study, Check { gpu, duration }, &mut io::stdout()).await
        } else {
            let limits = Limits { first_token: max_ttft, per_token: max_tpot };
            tokio::task::spawn_blocking(move || sim::study(&study, limits, &mut io::stdout())).await?
        })
    };
    match shutdown.unless_requested(work).await.context("interrupted")?? {
        Err(sim::Error::Print(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}
