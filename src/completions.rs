//! `reprise completions`.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Command;
use crate::output;

pub fn print(shell: Shell) -> Result<()> {
    // The generator panics on a failed write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "reprise", &mut script);
    Ok(output::print(&String::from_utf8(script)?)?)
}
