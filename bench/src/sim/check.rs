//! How far the simulator is from a real cluster, on a load that it was not fitted to.

use std::io::Write;
use std::time::Duration;

use reprise_engine::{CachePool, PAGE_TOKENS};
use serde::Serialize;

use super::chats::Chats;
use super::cluster::Cluster;
use super::hardware::{Costs, Hardware};
use super::live::Live;
use super::outcome::{Limits, Outcome, Summary};
use super::rules::Rule;
use super::workload::Workload;
use super::{Error, Flags, calibration, write_json};
use crate::load::endpoint::Endpoint;

/// The longest chat and the longest probe fit in this.
const CONTEXT_TOKENS: usize = 2048;
/// The load, as a share of what the workers could do if they took one request at a time.
const UTILISATION: f64 = 0.7;
/// About what a turn of the chats below evaluates, and writes, and has before it.
const TURN: (f64, f64, f64) = (200.0, 40.0, 900.0);

#[derive(Clone, Copy)]
pub struct Check {
    pub gpu: bool,
    pub duration: Duration,
}

#[derive(Serialize)]
struct Comparison {
    costs: Costs,
    real: Summary,
    simulated: Summary,
}

pub async fn check(
    server: &dyn Endpoint,
    flags: &Flags,
    check: Check,
    out: &mut impl Write,
) -> Result<(), Error> {
    let live = Live::new(server);
    let mut cluster = describe(&live, flags, check.gpu).await?;
    let probes = calibration::probes(cluster.workers);
    let costs = calibration::fit(cluster, &probes, &live.bursts(&probes).await?);
    cluster.hardware.costs = costs;
    let Costs { step, output, token, pair, key, .. } = costs;
    writeln!(
        out,
        "{} replicas; seconds for a step {step:.2e}, an output {output:.2e}, a token {token:.2e}, \
        a pair {pair:.2e}, a key {key:.2e}",
        cluster.workers
    )?;
    flags.costs.iter().try_for_each(|path| write_json(path, &costs))?;

    let (evaluated, written, context) = TURN;
    let turn_seconds =
        evaluated * (token + context * pair) + written * (step + output + token + context * key);
    let rate = UTILISATION * cluster.workers as f64 / turn_seconds;
    let workload = Workload::new(&chats().trace(flags.seed), None).expect("there are chats");
    let mut schedule = workload.schedule(rate, cluster.workers, flags.seed);
    schedule.arrivals.retain(|arrival| arrival.at < check.duration);
    schedule.measured = Duration::ZERO..check.duration;
    let mut real = Outcome::new(schedule.measured.clone(), Limits::NONE, 1);
    real.records = live.play(&workload, &schedule).await?;
    let simulated = cluster.run(&workload, schedule, Limits::NONE, usize::MAX);
    let comparison = Comparison { costs, real: real.summary(), simulated: simulated.summary() };
    if comparison.real.requests == 0 {
        return Err(live.error("no request was due within --duration"));
    }
    comparison.print(out)?;
    flags.json.iter().try_for_each(|path| write_json(path, &comparison))
}

/// All but its costs.
async fn describe(live: &Live<'_>, flags: &Flags, gpu: bool) -> Result<Cluster, Error> {
    let workers = live.overview().await?.workers;
    let replicas = Vec::from_iter(workers.iter().flat_map(|worker| &worker.replicas));
    let first = replicas.first().ok_or_else(|| live.error("it has no workers"))?;
    if workers.iter().any(|worker| worker.model_id != workers[0].model_id) {
        return Err(live.error("it must serve only one model"));
    }
    if workers.iter().any(|worker| (worker.context_size as usize) < CONTEXT_TOKENS) {
        return Err(live.error(format!("it needs a context of {CONTEXT_TOKENS} tokens")));
    }
    if replicas.iter().any(|replica| replica.running + replica.waiting > 0) {
        return Err(live.error("it is not idle"));
    }
    let costs = Costs { gpu, ..Costs::h100(flags.shape()) };
    let mut hardware = Hardware { slots: first.slots.max(1) as usize, scale: 1, ..flags.hardware(costs)? };
    let (footprint, pages) = (hardware.footprint(), first.cache_capacity_tokens as usize / PAGE_TOKENS);
    hardware.cache_bytes =
        pages.saturating_mul(footprint.bytes(CachePool::Pages)).max(footprint.budget_for(CONTEXT_TOKENS));
    Ok(Cluster {
        hardware,
        workers: replicas.len(),
        routers: 1,
        rule: Rule::Reprise,
        peers: true,
        seed: flags.seed,
    })
}

fn chats() -> Chats {
    Chats {
        count: 50,
        system_prompts: 2,
        system_tokens: 512,
        turns: 1..=5,
        message_tokens: 40..=240,
        reply_tokens: 16..=64,
        think_seconds: 0.5..=3.0,
    }
}

impl Comparison {
    fn print(&self, out: &mut impl Write) -> std::io::Result<()> {
        let figures = |summary: &Summary| {
            [
                ("requests", summary.requests as f64),
                ("hit rate, %", 100.0 * summary.hit_rate),
                ("TTFT mean, ms", summary.ttft_ms.mean),
                ("TTFT p50, ms", summary.ttft_ms.p50),
                ("TTFT p90, ms", summary.ttft_ms.p90),
                ("TPOT mean, ms", summary.tpot_ms.mean),
                ("TPOT p50, ms", summary.tpot_ms.p50),
                ("TPOT p90, ms", summary.tpot_ms.p90),
            ]
        };
        writeln!(out, "{:<14}{:>10}{:>11}{:>9}", "", "real", "simulated", "error")?;
        for ((name, real), (_, simulated)) in figures(&self.real).into_iter().zip(figures(&self.simulated)) {
            let error =
                if real > 0.0 { format!("{:+.1}%", 100.0 * (simulated / real - 1.0)) } else { "-".into() };
            writeln!(out, "{name:<14}{real:>10.1}{simulated:>11.1}{error:>9}")?;
        }
        Ok(())
    }
}
