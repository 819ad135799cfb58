//! `reprise status`: a router's view of the cluster, as a table.

use std::io::{self, Write};

use anyhow::Result;
use reprise_router::overview::{Overview, ReplicaOverview, WorkerOverview};
use tabwriter::TabWriter;

use crate::admin::{Remote, printable};

pub fn show(remote: &Remote) -> Result<()> {
    Ok(write(&remote.get("/status")?, TabWriter::new(io::stdout()))?)
}

fn write(Overview { workers, queued }: &Overview, mut out: impl Write) -> io::Result<()> {
    writeln!(out, "WORKER\tADDRESS\tMODEL\tREPLICA\tSTATE\tRUNNING\tWAITING\tCACHED TOKENS\tHIT RATE")?;
    let mut workers = Vec::from_iter(workers);
    workers.sort_by_key(|worker| (&worker.model, &worker.name));
    for worker in &workers {
        let WorkerOverview { name, address, model, model_id, .. } = worker;
        let [name, address, model] = [name, address, model].map(|text| printable(text));
        let identity = format!("{name}\t{address}\t{model} ({:.8})", printable(model_id));
        if worker.replicas.is_empty() {
            writeln!(out, "{identity}\t-\tdown\t-\t-\t-\t-")?;
        }
        for replica in &worker.replicas {
            writeln!(out, "{identity}\t{}", row(replica, worker.registered))?;
        }
    }
    let replicas = || workers.iter().flat_map(|worker| &worker.replicas);
    let hit_rate = percent(
        replicas().map(|replica| replica.reused_tokens).sum(),
        replicas().map(|replica| replica.prompt_tokens).sum(),
    );
    let ready = replicas().filter(|replica| !replica.draining).count();
    writeln!(out, "\nReplicas ready: {ready}. Queued at this router: {queued}. Hit rate: {hit_rate}.")?;
    for (name, problem) in workers.iter().filter_map(|worker| Some((&worker.name, worker.problem.as_ref()?)))
    {
        writeln!(out, "{} is down: {}", printable(name), printable(problem))?;
    }
    out.flush()
}

fn row(overview: &ReplicaOverview, registered: bool) -> String {
    let &ReplicaOverview { replica, running, slots, waiting, .. } = overview;
    let state = match (overview.draining, registered) {
        (true, _) => "draining",
        (false, true) => "ready",
        (false, false) => "ready, no lease",
    };
    let (used, capacity) = (overview.cache_used_tokens, overview.cache_capacity_tokens);
    let (share, hit_rate) =
        (percent(used, capacity), percent(overview.reused_tokens, overview.prompt_tokens));
    format!("{replica}\t{state}\t{running}/{slots}\t{waiting}\t{used}/{capacity} ({share})\t{hit_rate}")
}

fn percent(part: u64, whole: u64) -> String {
    if whole == 0 { "-".into() } else { format!("{:.0}%", 100.0 * part as f64 / whole as f64) }
}
