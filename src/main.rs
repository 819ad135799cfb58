//! The `reprise` binary: flags and wiring only.

#![forbid(unsafe_code)]

mod access;
mod admin;
mod affinity;
mod bench;
mod cli;
mod commands;
mod completions;
mod flags;
mod grpc;
mod output;
mod shutdown;
mod status;
mod telemetry;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use clap::error::ErrorKind;

use crate::cli::Command;
use crate::flags::llama_server::{self, Translated};

/// A long chat is thousands of small allocations on every turn, on which glibc's allocator spends a fifth of
/// the router's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Tokio gives each blocking task to the thread that has been idle longest, so after a burst none would ever
/// stay idle for its usual 10 s. Dozens of threads would then each grow a heap for long chats.
const IDLE_THREAD_LIFE: Duration = Duration::from_millis(50);

fn main() -> ExitCode {
    let Translated { arguments, needless } = match llama_server::translate(std::env::args_os()) {
        Ok(translated) => translated,
        Err(reason) => {
            eprintln!("error: {reason}");
            return ExitCode::from(2);
        }
    };
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        Err(error)
            if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            error.exit()
        }
        Err(error) => {
            eprintln!("{}", first_paragraph(&error.to_string()));
            return ExitCode::from(2);
        }
    };
    match run(command, &needless) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", first_paragraph(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, needless: &[String]) -> anyhow::Result<()> {
    telemetry::start_logs(&command)?;
    if !needless.is_empty() {
        tracing::info!("ignoring flags that reprise does not need: {}", needless.join(" "));
    }
    command.cpu_range().map(affinity::confine).transpose().context("cannot apply --cpu-range")?;
    // Each waiting request is a connection, and the queues hold more than the usual limit of 1,024.
    rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_keep_alive(IDLE_THREAD_LIFE)
        .build()?;
    let traces = runtime.block_on(async { telemetry::start_traces(&command) })?;
    let outcome = runtime.block_on(commands::run(command));
    drop(traces);
    // An interrupted download would otherwise hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// A mistake at start-up is reported in one line.
fn first_paragraph(message: &str) -> String {
    let lines = message.lines().map(str::trim).take_while(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join(" ")
}
