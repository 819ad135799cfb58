//! Runs each rule at each cluster size, and prints a row for each as it is done.

use std::io::Write;

use bytesize::ByteSize;
use serde::Serialize;

use super::chats::Chats;
use super::cluster::Cluster;
use super::hardware::{Costs, Hardware};
use super::outcome::{Limits, Summary};
use super::search::{Experiment, TARGET};
use super::workload::{Half, Workload};
use super::{Error, Flags, pooled, write_json};
use crate::trace::Trace;

const HEADING: &str = "workers  rule               requests/s  within limits  hit rate  pooled  \
    TTFT p50  TTFT p90  TPOT p50  TPOT p90";

#[derive(Serialize)]
struct Row {
    workers: usize,
    rule: String,
    #[serde(flatten)]
    summary: Summary,
    pooled_hit_rate: Option<f64>,
}

pub fn study(flags: &Flags, limits: Limits, out: &mut impl Write) -> Result<(), Error> {
    let trace = flags.trace.as_deref().map_or_else(|| Ok(Chats::default().trace(flags.seed)), Trace::read)?;
    let costs = flags.costs.as_deref().map_or_else(|| Ok(Costs::h100(flags.shape())), Costs::read)?;
    let hardware = flags.hardware(costs)?;
    let prepare = |half| {
        let mut workload = Workload::new(&trace, half).ok_or(Error::EmptyHalf)?;
        workload.shares = !flags.no_sharing;
        check_fit(&workload, hardware).map(|()| workload)
    };
    let workload = prepare(flags.half)?;
    let tuning = flags.tune.then(|| prepare(Some(Half::First))).transpose()?;
    let (mut rows, mut rate_per_worker) = (Vec::new(), first_guess(&workload, hardware));
    writeln!(out, "{HEADING}")?;
    for (&workers, &rule) in
        flags.workers.iter().flat_map(|size| flags.rules.iter().map(move |rule| (size, rule)))
    {
        let Flags { routers, seed, .. } = *flags;
        let cluster = Cluster { hardware, workers, routers, rule, peers: !flags.no_peers, seed };
        let (mut experiment, guess) =
            (Experiment { cluster, workload: &workload, limits }, rate_per_worker * workers as f64);
        if let Some(tuning) = &tuning {
            experiment.cluster = Experiment { workload: tuning, ..experiment }.tuned(guess).cluster;
        }
        let (summary, outcome) = if let Some(rate) = flags.rate {
            let outcome = experiment.run(rate);
            (outcome.summary(), outcome)
        } else if let Some(sustained) = experiment.sustained(guess) {
            rate_per_worker = sustained.offered / workers as f64;
            let requests_per_second = sustained.requests_per_second;
            (Summary { requests_per_second, ..sustained.outcome.summary() }, sustained.outcome)
        } else {
            let rule = experiment.cluster.rule.to_string();
            writeln!(out, "{workers:>7}  {rule:<17}  at no rate are {}% within the limits", 100.0 * TARGET)?;
            rows.push(Row { workers, rule, summary: Summary::default(), pooled_hit_rate: None });
            continue;
        };
        let pooled_hit_rate = flags.pooled.then(|| pooled::hit_rate(&cluster, &workload, &outcome));
        let row = Row { workers, rule: experiment.cluster.rule.to_string(), summary, pooled_hit_rate };
        writeln!(out, "{}", row.line())?;
        rows.push(row);
    }
    flags.json.iter().try_for_each(|path| write_json(path, &rows))
}

impl Row {
    fn line(&self) -> String {
        let Self { workers, rule, summary, .. } = self;
        let Summary { requests_per_second: rate, ttft_ms, tpot_ms, .. } = summary;
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        let (within, hits) = (percent(summary.within_limits), percent(summary.hit_rate));
        let pooled = self.pooled_hit_rate.map_or("-".into(), percent);
        let times = format!(
            "{:>6.2} s  {:>6.2} s  {:>5.0} ms  {:>5.0} ms",
            ttft_ms.p50 / 1e3,
            ttft_ms.p90 / 1e3,
            tpot_ms.p50,
            tpot_ms.p90
        );
        format!("{workers:>7}  {rule:<17}  {rate:>10.2}  {within:>13}  {hits:>8}  {pooled:>6}  {times}")
    }
}

fn check_fit(workload: &Workload, hardware: Hardware) -> Result<(), Error> {
    let lengths = workload.requests().iter().map(|request| request.prompt_tokens + request.reply_tokens);
    let tokens = lengths.max().unwrap_or(0);
    // Prompt and reply are each rounded up.
    let needed = hardware.footprint().budget_for(tokens / hardware.scale + 3);
    if needed > hardware.cache_bytes {
        return Err(Error::CacheTooSmall { tokens, needed: ByteSize(needed as u64) });
    }
    Ok(())
}

/// A worker's rate if it evaluated half of each prompt, and decoded eight replies at once.
fn first_guess(workload: &Workload, Hardware { costs, .. }: Hardware) -> f64 {
    let seconds = workload.requests().iter().map(|request| {
        let (prompt, reply) = (request.prompt_tokens as f64, request.reply_tokens as f64);
        prompt / 2.0 * (costs.token + prompt / 2.0 * costs.pair)
            + reply * (costs.step / 8.0 + costs.output + costs.token + prompt * costs.key)
    });
    (workload.requests().len() as f64 / seconds.sum::<f64>()).clamp(0.01, 100.0)
}
