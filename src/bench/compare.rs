//! `reprise bench compare`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use reprise_bench::report::{Comparison, Gate, Report, Style};

use super::percentage;
use crate::output::print;

#[derive(Args)]
pub struct Flags {
    /// The JSON file of the run that the others are held against
    baseline: PathBuf,
    #[arg(required = true)]
    others: Vec<PathBuf>,
    /// Fail if a figure is worse than the baseline's by more than this
    #[arg(long, env = "REPRISE_BENCH_MAX_REGRESSION", value_name = "PERCENT", value_parser = percentage)]
    max_regression: Option<f64>,
    /// The figures to fail on, such as ttft_ms.p99,cache_hit_rate [default: throughput, failures and
    /// the usual times]
    #[arg(long, env = "REPRISE_BENCH_FIGURES", value_delimiter = ',', requires = "max_regression")]
    figures: Vec<String>,
    /// Print the table as Markdown
    #[arg(long, env = "REPRISE_BENCH_MARKDOWN")]
    markdown: bool,
}

pub fn run(Flags { baseline, others, max_regression, figures, markdown }: Flags) -> Result<()> {
    let read = |path: &PathBuf| Ok((path.with_extension("").display().to_string(), Report::read(path)?));
    let comparison = Comparison::new(read(&baseline)?, others.iter().map(read).collect::<Result<_>>()?);
    let style = if markdown { Style::Markdown } else { Style::Text };
    let print_lines = |lines: &[String]| {
        print(&String::from_iter(lines.iter().map(|line| format!("\n{}\n", style.escape(line)))))
    };
    print(&comparison.table().render(style))?;
    print_lines(&comparison.differences())?;
    let Some(tolerance) = max_regression else { return Ok(()) };
    let regressions = comparison.regressions(&Gate { tolerance, figures })?;
    ensure!(
        regressions.is_empty(),
        "worse than the baseline by over {}%: {}",
        (tolerance * 100.0) as f32,
        regressions.join("; ")
    );
    Ok(())
}
