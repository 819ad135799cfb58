//! The yardstick for hit rates: one cache as large as all the workers' together.

use reprise_worker::cache::Namespace;
use reprise_worker::scheduler::Step;

use super::cluster::Cluster;
use super::hardware::Hardware;
use super::outcome::Outcome;
use super::worker::REPLY_TOKEN;
use super::workload::Workload;

/// Gives the real cache the requests of a run in their order of arrival, each to its end.
pub fn hit_rate(cluster: &Cluster, workload: &Workload, outcome: &Outcome) -> f64 {
    let cache_bytes = cluster.hardware.cache_bytes.saturating_mul(cluster.workers);
    let mut scheduler = Hardware { cache_bytes, ..cluster.hardware }.scheduler();
    let (mut step, mut cached, mut all) = (Step::default(), 0, 0);
    for record in &outcome.records {
        let mut position = 0;
        scheduler.submit(
            (),
            Namespace::default(),
            workload.prompt(record.arrival, cluster.hardware.scale),
            false,
        );
        while !scheduler.is_idle() {
            scheduler.plan(&mut step);
            scheduler.finish_step(|sequence, _| {
                position = sequence.resumption().position;
                (sequence.generated_tokens() + 1 < record.reply_tokens).then_some(REPLY_TOKEN)
            });
        }
        drop((scheduler.cache.take_changes(), scheduler.cache.take_trails()));
        if outcome.measured.contains(&record.arrival.at) {
            (cached, all) = (cached + position, all + record.prompt_tokens);
        }
    }
    cached as f64 / all.max(1) as f64
}
