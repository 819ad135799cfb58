//! Starts the workers of one process: divides cores and memory, and loads each replica on its own thread.

use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};
use reprise_engine::{Device, Devices, Pool, Threads};
use tokio::sync::{mpsc, oneshot};
use tracing::{info, warn};

use crate::advertiser::Advertiser;
use crate::budget::{Budget, available_memory};
use crate::cache::{Cache, Footprint};
use crate::placement::place;
use crate::replica::Replica;
use crate::scheduler::{Limits, Scheduler};
use crate::service::{ReplicaHandle, ReplicaInfo, Worker};
use crate::{Error, Model};

/// Enough to repay fetching the weights, and little enough that a cancelled prompt soon stops.
const PREFILL_TOKENS: usize = 512;
const PREFILL_TOKENS_BESIDE_DECODE: usize = 128;
/// A GPU needs this many times more to be kept busy.
const GPU_PREFILL_FACTOR: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// In each worker. On GPUs, one stands for as many as there are.
    pub replicas: usize,
    /// For each replica.
    pub threads: Option<usize>,
    pub slots: usize,
    pub context_size: Option<usize>,
    /// For each worker.
    pub cache_bytes: Option<u64>,
}

/// Learns of a replica that has stopped for good. The process should exit then.
pub struct Failures(mpsc::Receiver<Error>);

impl Failures {
    pub async fn first(&mut self) -> Error {
        self.0.recv().await.unwrap_or(Error::Panicked)
    }
}

/// Returns once every replica can serve.
pub async fn launch(
    model: &Arc<Model>,
    devices: Devices,
    config: Config,
    workers: usize,
) -> Result<(Vec<Worker>, Failures), Error> {
    let placements = place(&devices.resolve(), workers, config.replicas, config.threads)?;
    let (replicas, weights) = (placements.len(), model.files.weight_bytes());
    let cache_bytes = config.cache_bytes.map(|bytes| bytes / (replicas / workers) as u64);
    let host_budget = match placements[0] {
        (Device::Cuda(_), _) => None,
        _ => Some(Budget::divide(available_memory(), replicas as u64, weights, cache_bytes)?),
    };
    let style =
        ProgressStyle::with_template("loading {wide_bar} {bytes}/{total_bytes}").expect("a valid template");
    let progress = ProgressBar::new(weights * replicas as u64).with_style(style);
    let (failures, first_failure) = mpsc::channel(1);

    let workers = placements.chunks(replicas / workers).map(|placements| {
        let advertiser = Arc::new(Advertiser::new(placements.len()));
        let replicas = placements.iter().cloned().enumerate().map(|(index, (device, threads))| {
            let (model, advertiser, progress) = (model.clone(), advertiser.clone(), progress.clone());
            Plan { model, config, index, device, threads, host_budget, cache_bytes, advertiser, progress }
                .start(failures.clone())
        });
        let replicas = futures::future::try_join_all(replicas);
        async { Ok::<_, Error>(Worker::new(model.clone(), replicas.await?, advertiser)) }
    });
    let workers = futures::future::try_join_all(workers).await;
    progress.finish_and_clear();
    Ok((workers?, Failures(first_failure)))
}

struct Plan {
    model: Arc<Model>,
    config: Config,
    index: usize,
    device: Device,
    threads: Threads,
    /// A GPU's budget is known only once the weights are on it.
    host_budget: Option<Budget>,
    cache_bytes: Option<u64>,
    advertiser: Arc<Advertiser>,
    progress: ProgressBar,
}

impl Plan {
    async fn start(self, failures: mpsc::Sender<Error>) -> Result<ReplicaHandle, Error> {
        let (loaded, handle) = oneshot::channel();
        let thread = std::thread::Builder::new().name(format!("replica-{}", self.index));
        let serve = move || {
            let (replica, info) = match self.load() {
                Ok(loaded) => loaded,
                Err(error) => return drop(loaded.send(Err(error))),
            };
            let (handle, jobs) = ReplicaHandle::new(info);
            drop(loaded.send(Ok(handle)));
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| replica.run(jobs)));
            if let Err(error) = outcome.map_or(Err(Error::Panicked), |outcome| Ok(outcome?)) {
                drop(failures.try_send(error));
            }
        };
        thread.spawn(serve).map_err(Error::Thread)?;
        handle.await.unwrap_or(Err(Error::Panicked))
    }

    fn load(self) -> Result<(Replica, ReplicaInfo), Error> {
        let Self { model, config, index, device, threads, host_budget, cache_bytes, advertiser, progress } =
            self;
        let mut engine = reprise_engine::load(&model.files, device, &threads, &|bytes| progress.inc(bytes))?;
        let shape = engine.shape();
        let (budget, prefill_factor) = match host_budget {
            Some(budget) => (budget, 1),
            None => (Budget::on_gpu(engine.spare_device_memory()?, cache_bytes), GPU_PREFILL_FACTOR),
        };
        let footprint = Footprint::new(shape, prefill_factor * PREFILL_TOKENS);
        let capacity = budget.capacity(footprint, shape.trained_context, config.context_size)?;
        for pool in Pool::ALL.into_iter().filter(|&pool| footprint.has(pool)) {
            engine.reserve(pool, capacity.bytes / footprint.bytes(pool))?;
        }
        let cache =
            Cache::new(model.card.model_id.clone(), model.control_tokens.clone(), footprint, capacity.bytes);
        let info = ReplicaInfo {
            numerics_id: engine.numerics_id(),
            vocab_size: shape.vocab_size,
            context_size: capacity.context,
            slots: config.slots,
            cache_capacity_tokens: cache.capacity_tokens(),
        };
        progress.suspend(|| {
            let (slots, context) = (info.slots, info.context_size);
            info!("replica {index} on {device}, {threads}: {slots} slots, a context of {context} tokens");
            info!("replica {index} has {}", footprint.describe(capacity.bytes));
            if info.context_size > shape.trained_context {
                warn!(
                    "the model was trained on {} tokens, and may write badly past that",
                    shape.trained_context
                );
            }
        });
        let limits = Limits {
            slots: config.slots,
            prefill_tokens: prefill_factor * PREFILL_TOKENS,
            prefill_tokens_beside_decode: prefill_factor * PREFILL_TOKENS_BESIDE_DECODE,
        };
        Ok((
            Replica::new(
                index,
                engine,
                matches!(device, Device::Cuda(_)),
                Scheduler::new(cache, limits),
                advertiser,
            ),
            info,
        ))
    }
}
