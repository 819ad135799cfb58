//! Figures of the workers, as they last advertised them. Every router repeats the same ones, and a
//! replica's series go when it leaves rotation.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};

use crate::cluster::Cluster;
use crate::overview::{Overview, ReplicaOverview};

/// The value of the `tier` label, if there is one, and the figure.
type Series = (Option<&'static str>, fn(&ReplicaOverview) -> f64);

const FIGURES: &[(&str, MetricType, &str, &[Series])] = &[
    ("slots", Gauge, "Requests that it can run at once.", &[(None, |it| it.slots.into())]),
    ("running_requests", Gauge, "Slots in use.", &[(None, |it| it.running.into())]),
    ("waiting_requests", Gauge, "Requests that wait for a slot.", &[(None, |it| it.waiting.into())]),
    (
        "cache_used_bytes",
        Gauge,
        "Cached state, that of running requests included.",
        &[
            (Some("memory"), |it| it.figures.memory_used_bytes as f64),
            (Some("host"), |it| it.figures.host_used_bytes as f64),
            (Some("disk"), |it| it.figures.disk_used_bytes as f64),
        ],
    ),
    (
        "cache_capacity_bytes",
        Gauge,
        "What each tier may hold.",
        &[
            (Some("memory"), |it| it.figures.memory_capacity_bytes as f64),
            (Some("host"), |it| it.figures.host_capacity_bytes as f64),
            (Some("disk"), |it| it.figures.disk_capacity_bytes as f64),
        ],
    ),
    (
        "restored_bytes",
        Counter,
        "State brought into memory, and from where.",
        &[
            (Some("host"), |it| it.figures.bytes_from_host as f64),
            (Some("disk"), |it| it.figures.bytes_from_disk as f64),
            (Some("peer"), |it| it.figures.bytes_from_peers as f64),
        ],
    ),
    (
        "prefill_tokens",
        Counter,
        "Prompt tokens evaluated, counted step by step.",
        &[(None, |it| it.figures.prefill_tokens as f64)],
    ),
    (
        "decode_tokens",
        Counter,
        "Tokens of replies evaluated, which is all but the last of each.",
        &[(None, |it| it.figures.decode_tokens as f64)],
    ),
    (
        "drafted_tokens",
        Counter,
        "Tokens drafted by speculative decoding.",
        &[(None, |it| it.figures.drafted_tokens as f64)],
    ),
    (
        "accepted_tokens",
        Counter,
        "Drafted tokens that were accepted.",
        &[(None, |it| it.figures.accepted_tokens as f64)],
    ),
    (
        "reused_tokens",
        Counter,
        "Prompt tokens taken from the cache.",
        &[(None, |it| it.reused_tokens as f64)],
    ),
    ("busy_seconds", Counter, "Time spent in steps.", &[(None, |it| it.figures.busy_seconds)]),
];

pub struct Census(pub Arc<Cluster>);

impl fmt::Debug for Census {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Census")
    }
}

impl Collector for Census {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let Overview { workers, queued, .. } = self.0.overview();
        let help = "Requests that wait at this router for a replica.";
        out.encode_descriptor("queued_requests", help, None, Gauge)?.encode_gauge(&queued)?;

        let workers = Vec::from_iter(workers.iter().map(|worker| {
            let labels = [("model", &worker.model), ("worker", &worker.name), ("address", &worker.address)];
            (labels, &worker.replicas)
        }));
        let mut ready = out.encode_descriptor("worker_ready", "1 if it takes requests.", None, Gauge)?;
        for (labels, replicas) in &workers {
            let is_ready = replicas.iter().any(|replica| !replica.draining);
            ready.encode_family(labels)?.encode_gauge(&u32::from(is_ready))?;
        }

        for &(name, kind, help, series) in FIGURES {
            let name = format!("replica_{name}");
            let mut family = out.encode_descriptor(&name, help, None, kind)?;
            let replicas = workers.iter().flat_map(|(labels, all)| all.iter().map(move |one| (labels, one)));
            for (worker, replica) in replicas {
                for (tier, read) in series {
                    let (number, mut labels) = (replica.replica.to_string(), Vec::new());
                    labels.extend(worker.map(|(name, value)| (name, value.as_str())));
                    labels.push(("replica", &number));
                    labels.extend(tier.map(|tier| ("tier", tier)));
                    let mut sample = family.encode_family(&labels)?;
                    match kind {
                        Counter => sample.encode_counter::<NoLabelSet, _, f64>(&read(replica), None)?,
                        _ => sample.encode_gauge(&read(replica))?,
                    }
                }
            }
        }
        Ok(())
    }
}
