//! `reprise usage`.

use std::io;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use jiff::civil::Date;
use reprise_control_plane::{Counts, Subject, UsageRow};
use reprise_router::admin::{Usage, UsageOverview};

use super::{Remote, name, or_dash, print_json, print_table};

#[derive(Args)]
pub struct UsageFlags {
    /// Only that of this tenant
    #[arg(long, value_name = "NAME", value_parser = name)]
    tenant: Option<String>,
    /// The first day, in UTC, such as 2030-01-31 [default: the earliest]
    #[arg(long, value_name = "DAY")]
    from: Option<Date>,
    /// The last day [default: today]
    #[arg(long, value_name = "DAY")]
    to: Option<Date>,
    #[arg(long, env = "REPRISE_FORMAT", default_value = "table", ignore_case = true)]
    format: Format,
    /// Short for --format json
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Short for --format csv
    #[arg(long)]
    csv: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

impl UsageFlags {
    pub fn run(self, remote: &Remote) -> Result<()> {
        ensure!(self.from.zip(self.to).is_none_or(|(from, to)| from <= to), "--from is after --to");
        let [from, to] = [self.from, self.to].map(|day| day.map(|day| day.to_string()));
        let filters = [("tenant", self.tenant), ("from", from), ("to", to)];
        let query = Vec::from_iter(
            filters.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?))),
        );
        let usage: Usage = remote.get(format!("/admin/usage?{}", query.join("&")).trim_end_matches('?'))?;
        match (self.format, self.json, self.csv) {
            (_, _, true) | (Format::Csv, false, _) => print_csv(usage),
            (_, true, _) | (Format::Json, ..) => print_json(&usage),
            (Format::Table, ..) => {
                let head =
                    ["DAY", "TENANT", "KEY", "MODEL", "REQUESTS", "PROMPT", "OF WHICH CACHED", "COMPLETION"];
                print_table(head, usage.usage.into_iter().map(table_row))
            }
        }
    }
}

fn table_row(UsageOverview { row: UsageRow { subject, counts }, removed }: UsageOverview) -> [String; 8] {
    let Subject { day, tenant, key, model, .. } = subject;
    let tenant = if removed { format!("{tenant} (removed)") } else { tenant };
    let [requests, prompt, cached, completion] = numbers(counts);
    [day.to_string(), tenant, or_dash(key), model, requests, prompt, cached, completion]
}

fn print_csv(Usage { usage }: Usage) -> Result<()> {
    let mut out = csv::Writer::from_writer(io::stdout());
    let subject = ["day", "tenant", "tenant_id", "key", "model"];
    out.write_record(subject.iter().chain(&[
        "requests",
        "prompt_tokens",
        "cached_tokens",
        "completion_tokens",
    ]))?;
    for UsageRow { subject, counts } in usage.into_iter().map(|overview| overview.row) {
        let Subject { day, tenant, tenant_id, key, model } = subject;
        let subject =
            [day.to_string(), tenant, tenant_id.into(), key.map(String::from).unwrap_or_default(), model];
        out.write_record(subject.into_iter().map(as_text).chain(numbers(counts)))?;
    }
    Ok(out.flush()?)
}

fn numbers(counts: Counts) -> [String; 4] {
    [counts.requests, counts.prompt_tokens, counts.cached_tokens, counts.completion_tokens]
        .map(|count| count.to_string())
}

/// A spreadsheet would run these as formulas.
fn as_text(cell: String) -> String {
    if cell.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{cell}") } else { cell }
}
