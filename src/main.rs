//! The `reprise` binary: flags and wiring only.

#![forbid(unsafe_code)]

mod affinity;
mod commands;
mod flags;
mod grpc;
mod shutdown;
mod status;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use clap::error::ErrorKind;
use tracing_subscriber::EnvFilter;

use crate::flags::Command;
use crate::flags::llama_server::{self, Translated};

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
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_env("REPRISE_LOG")
                .unwrap_or_else(|_| "warn,tk_encode=error,reprise=info".into()),
        )
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();
    if !needless.is_empty() {
        tracing::info!("ignoring flags that reprise does not need: {}", needless.join(" "));
    }
    command.cpu_range().map(affinity::confine).transpose().context("cannot apply --cpu-range")?;
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(commands::run(command));
    // An interrupted download would otherwise hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// A mistake at start-up is reported in one line.
fn first_paragraph(message: &str) -> String {
    let lines = message.lines().map(str::trim).take_while(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join(" ")
}
