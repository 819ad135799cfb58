//! Starts logs and traces. Both are set by variables alone, so that one setting covers every command.

use anyhow::{Context, Result, anyhow};
use reprise_telemetry::{Exporter, log_to_stderr};

use crate::cli::Command;

const FILTER: &str = "warn,tk_encode=error,rustls_platform_verifier=off,reprise=info";

pub fn start_logs(command: &Command) -> Result<()> {
    let setting = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let format = setting("REPRISE_LOG_FORMAT").as_deref().unwrap_or("text").parse();
    let format = format.map_err(|reason| anyhow!("REPRISE_LOG_FORMAT is not valid: {reason}"))?;
    let filter = setting("REPRISE_LOG").unwrap_or_else(|| match command {
        // The router's line for each request already says what its worker's would.
        Command::Serve { .. } => format!("{FILTER},reprise_worker::record=warn"),
        _ => FILTER.into(),
    });
    log_to_stderr(&filter, format).context("REPRISE_LOG is not valid")
}

/// Needs a runtime.
pub fn start_traces(command: &Command) -> Result<Option<Exporter>> {
    let service = match command {
        Command::Serve { .. } => "reprise",
        Command::Router { .. } => "reprise-router",
        Command::Worker { .. } => "reprise-worker",
        _ => return Ok(None),
    };
    Ok(Exporter::start(service)?)
}
