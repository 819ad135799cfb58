//! Decides where each replica goes. The replicas of all workers are returned in equal runs.

use std::ops::Range;

use reprise_engine::{Device, Threads};

use super::topology::{Core, Node, Topology};
use super::{Memory, Placement};
use crate::Error;
use crate::budget::Budget;

#[derive(Clone, Copy)]
pub struct Request {
    pub workers: usize,
    /// In each worker.
    pub replicas: Option<usize>,
    /// For each replica.
    pub threads: Option<usize>,
    /// Whether the user has set our CPUs aside for us. Nothing else shows that no other worker,
    /// perhaps in another container, would pin its threads to the same ones.
    pub owns_cpus: bool,
    pub weight_bytes: u64,
    /// For each worker.
    pub cache_bytes: Option<u64>,
    /// For each worker, of the tier in host memory.
    pub host_bytes: u64,
}

/// One replica for each GPU, given with its node.
pub fn on_gpus(
    topology: &Topology,
    gpus: &[(Device, Option<usize>)],
    &Request { workers, replicas, .. }: &Request,
) -> Result<Vec<Placement>, Error> {
    if !gpus.len().is_multiple_of(workers) || replicas.is_some_and(|each| workers * each != gpus.len()) {
        return Err(Error::GpusDoNotDivide { gpus: gpus.len(), workers, replicas: replicas.unwrap_or(1) });
    }
    let placements = gpus.iter().map(|&(device, node)| {
        let near = topology.nodes.iter().filter(|near| Some(near.id) == node);
        let cpus = confinement(topology, &near.flat_map(|near| &near.cores).collect::<Vec<_>>());
        Placement { device, threads: Threads::Unpinned(1), cpus, memory: Memory::Anywhere, budget: None }
    });
    Ok(placements.collect())
}

/// Unless a number was asked for, one replica for each node, or as many as have room.
pub fn on_cpu(topology: &Topology, device: Device, request: &Request) -> Result<Vec<Placement>, Error> {
    let homes: Vec<_> = topology.nodes.iter().filter(|node| !node.cores.is_empty()).collect();
    let planner = Planner { topology, homes, device, request };
    let (nodes, workers) = (planner.homes.len(), request.workers);
    let most = nodes.min(topology.threads / request.threads.unwrap_or(1)) / workers;
    let even =
        (2..=most).rev().filter(|each| request.replicas.is_none() && nodes.is_multiple_of(each * workers));
    let roomy = |plan: &Vec<Placement>| {
        request.cache_bytes.is_some()
            || plan
                .iter()
                .filter_map(|replica| replica.budget)
                .all(|budget| budget.is_roomy(request.weight_bytes))
    };
    if let Some(plan) = even.filter_map(|each| planner.place(each, Reach::Near).ok()).find(roomy) {
        return Ok(plan);
    }
    let each = request.replicas.unwrap_or(1);
    planner.place(each, Reach::Near).or_else(|_| planner.place(each, Reach::Anywhere))
}

/// Whose memory a replica takes.
#[derive(Clone, Copy)]
enum Reach {
    Near,
    /// Also that of nodes where it has no cores.
    Anywhere,
}

struct Planner<'a> {
    topology: &'a Topology,
    /// The nodes where we have cores.
    homes: Vec<&'a Node>,
    device: Device,
    request: &'a Request,
}

impl Planner<'_> {
    fn place(&self, each: usize, reach: Reach) -> Result<Vec<Placement>, Error> {
        let Self { topology, ref homes, device, request } = *self;
        let replicas = request.workers * each;
        // A replica has several nodes to itself, or else shares one.
        let spans: Vec<_> = (0..replicas).map(|replica| part(homes.len(), replica, replicas)).collect();
        let groups = spans.chunk_by(|a, b| a == b).map(|sharers| (&homes[sharers[0].clone()], sharers.len()));

        let mut seats = Vec::new();
        for (nodes, sharers) in groups {
            let cores: Vec<_> = nodes.iter().flat_map(|node| &node.cores).collect();
            let (memory, budget) = match reach {
                Reach::Near => self.memory(nodes, sharers, each)?,
                Reach::Anywhere => self.memory(&Vec::from_iter(&topology.nodes), replicas, each)?,
            };
            let cpus = confinement(topology, &cores);
            seats.extend((0..sharers).map(|sharer| {
                let own: Vec<_> =
                    cores[part(cores.len(), sharer, sharers)].iter().map(|core| core[0]).collect();
                (own, sharers <= cores.len(), cpus.clone(), memory.clone(), budget)
            }));
        }

        let counts = share_out(topology.threads, &seats.iter().map(|seat| seat.0.len()).collect::<Vec<_>>());
        let placements = seats.into_iter().zip(counts).map(|((own, alone, cpus, memory, budget), count)| {
            // With cores to spare, the kernel can see which are idle and we cannot.
            let threads = match request.threads.unwrap_or(count) {
                count if request.owns_cpus && alone && count == own.len() => Threads::Pinned(own),
                count => Threads::Unpinned(count),
            };
            Placement { device, threads, cpus, memory, budget: Some(budget) }
        });
        Ok(placements.collect())
    }

    /// For one of `sharers` replicas on `nodes`, in workers of `each` replicas.
    fn memory(&self, nodes: &[&Node], sharers: usize, each: usize) -> Result<(Memory, Budget), Error> {
        let Request { workers, weight_bytes, cache_bytes, .. } = *self.request;
        let divide = |available: u64, replicas: usize| {
            Budget::divide(available, replicas as u64, weight_bytes, cache_bytes.map(|all| all / each as u64))
        };
        let overall = divide(self.topology.memory, workers * each)?;
        let memory = match nodes {
            _ if self.topology.nodes.len() == 1 => Memory::Anywhere,
            [node] => Memory::On(node.id),
            _ => Memory::Interleaved(nodes.iter().map(|node| node.id).collect()),
        };
        Ok((memory, overall.min(divide(nodes.iter().map(|node| node.memory).sum(), sharers)?)))
    }
}

/// One of `parts` runs of `0..length`. If they outnumber the items, neighbours get the same one.
fn part(length: usize, index: usize, parts: usize) -> Range<usize> {
    let start = length * index / parts;
    start..(length * (index + 1) / parts).max(start + 1)
}

/// Gives each replica one thread, and the rest to whichever has the fewest for its `cores`.
fn share_out(threads: usize, cores: &[usize]) -> Vec<usize> {
    let mut counts = vec![1; cores.len()];
    for _ in cores.len()..threads {
        let open = (0..cores.len()).filter(|&replica| counts[replica] < cores[replica]);
        if let Some(neediest) = open.min_by(|&a, &b| (counts[a] * cores[b]).cmp(&(counts[b] * cores[a]))) {
            counts[neediest] += 1;
        }
    }
    counts
}

/// The CPUs of `cores`, unless they are all that we have anyway.
fn confinement(topology: &Topology, cores: &[&Core]) -> Option<Vec<usize>> {
    let all = topology.nodes.iter().map(|node| node.cores.len()).sum();
    let mut cpus: Vec<_> = cores.iter().copied().flatten().copied().collect();
    cpus.sort_unstable();
    (1..all).contains(&cores.len()).then_some(cpus)
}
