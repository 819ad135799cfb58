//! Starts the workers of one process: divides cores and memory, and loads each replica on its own thread.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use reprise_engine::{CachePool, Device, Devices};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tracing::{info, warn};

use crate::advertiser::Advertiser;
use crate::budget::Budget;
use crate::cache::{Cache, Footprint, Speeds};
use crate::handle::{ReplicaHandle, ReplicaInfo};
use crate::mailbox::Mailbox;
use crate::placement::{Placement, Request, place};
use crate::replica::Replica;
use crate::scheduler::{Limits, Scheduler};
use crate::service::Worker;
use crate::tiers::{
    CONCURRENT_TRANSFERS, Dialer, Directory, HostMemory, Identity, Level, Medium, OffloadTier, Tiers,
};
use crate::{Error, Model};

#[derive(Clone)]
pub struct Config {
    /// In each worker. By default, one for each NUMA node or GPU.
    pub replicas: Option<usize>,
    /// For each replica.
    pub threads: Option<usize>,
    /// Whether the process's CPUs were set aside for it, so that threads may be pinned to them.
    pub owns_cpus: bool,
    pub slots: usize,
    /// The most tokens that a step drafts for speculative decoding.
    pub draft_tokens: usize,
    pub context_size: Option<usize>,
    /// For each worker.
    pub cache_bytes: Option<u64>,
    /// For each worker, of the tier in host memory. Zero for none.
    pub host_bytes: u64,
    pub disk: Option<DiskConfig>,
    /// The bytes that a replica is taken to fetch in a second from its disk or a peer.
    pub transfer_speed: u64,
    /// For pulling state from other replicas.
    pub dialer: Dialer,
    /// How far a step may overrun before the worker counts as stuck.
    pub stall_timeout: Duration,
}

#[derive(Clone)]
pub struct DiskConfig {
    pub root: PathBuf,
    /// For each worker.
    pub bytes: u64,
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
    let Config { replicas, threads, owns_cpus, cache_bytes, host_bytes, .. } = config;
    let weight_bytes = model.files.weight_bytes();
    let request = Request { workers, replicas, threads, owns_cpus, weight_bytes, cache_bytes, host_bytes };
    let (topology, placements) = place(&devices.resolve(), &request)?;
    let replicas = placements.len();
    let share = |bytes: u64| bytes / (replicas / workers) as u64;
    let cache_bytes = config.cache_bytes.map(share);
    let disk = config.disk.map(|disk| DiskConfig { bytes: share(disk.bytes), ..disk });
    let config = Config { cache_bytes, host_bytes: share(host_bytes), disk, ..config };
    let style =
        ProgressStyle::with_template("loading {wide_bar} {bytes}/{total_bytes}").expect("a valid template");
    let progress = ProgressBar::new(weight_bytes * replicas as u64).with_style(style);
    let (failures, first_failure) = mpsc::channel(1);

    let workers = placements.chunks(replicas / workers).map(|placements| {
        let advertiser = Arc::new(Advertiser::new(placements.len()));
        let replicas = placements.iter().cloned().enumerate().map(|(index, placement)| {
            let (model, advertiser, progress) = (model.clone(), advertiser.clone(), progress.clone());
            Plan { model, config: config.clone(), index, placement, advertiser, progress }
                .start(failures.clone())
        });
        let replicas = futures::future::try_join_all(replicas);
        async {
            Ok::<_, Error>(Worker::new(model.clone(), replicas.await?, advertiser, config.stall_timeout))
        }
    });
    let workers = futures::future::try_join_all(workers).await;
    progress.finish_and_clear();
    let workers = workers?;
    info!("placed {replicas} replica(s), given {topology}");
    Ok((workers, Failures(first_failure)))
}

struct Plan {
    model: Arc<Model>,
    /// With this replica's share of each size.
    config: Config,
    index: usize,
    placement: Placement,
    advertiser: Arc<Advertiser>,
    progress: ProgressBar,
}

impl Plan {
    async fn start(self, failures: mpsc::Sender<Error>) -> Result<ReplicaHandle, Error> {
        let (loaded, outcome) = oneshot::channel();
        let thread = std::thread::Builder::new().name(format!("replica-{}", self.index));
        let (mailbox, calls) = Mailbox::new();
        let serve = move || {
            let (replica, info, tiers) = match self.load(mailbox) {
                Ok(loaded) => loaded,
                Err(error) => return drop(loaded.send(Err(error))),
            };
            drop(loaded.send(Ok((info, tiers))));
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| replica.run(calls)));
            if let Err(error) = outcome.map_or(Err(Error::Panicked), |outcome| Ok(outcome?)) {
                drop(failures.try_send(error));
            }
        };
        thread.spawn(serve).map_err(Error::Thread)?;
        let (info, tiers) = outcome.await.unwrap_or(Err(Error::Panicked))?;
        Ok(ReplicaHandle::new(info, tiers).await)
    }

    fn open_tiers(
        &self,
        mailbox: Mailbox,
        footprint: Footprint,
        numerics_id: String,
    ) -> Result<Tiers, Error> {
        let model_id = self.model.card.model_id.clone();
        let identity = Identity::new(&model_id, &numerics_id, footprint.is_dense());
        let open = |medium: Box<dyn Medium>, limit| {
            let (advertiser, index, level) = (self.advertiser.clone(), self.index, medium.level());
            let advertise = Box::new(move |changes, used| {
                advertiser.note(index, |it| match level {
                    Level::Host => (it.host_used_bytes, it.host_capacity_bytes) = (used, limit),
                    Level::Disk => (it.disk_used_bytes, it.disk_capacity_bytes) = (used, limit),
                });
                advertiser.publish_entries(index, changes);
            });
            OffloadTier::open(medium, limit, identity.clone(), footprint, advertise).map(Arc::new)
        };
        let host = (self.config.host_bytes > 0).then(|| {
            open(Box::<HostMemory>::default(), self.config.host_bytes).expect("host memory starts empty")
        });
        let disk = self.config.disk.as_ref().map(|DiskConfig { root, bytes }| {
            let tier = Directory::claim(root, &identity.label()).and_then(|own| open(Box::new(own), *bytes));
            tier.map_err(|cause| Error::CacheDirectory { path: root.clone(), cause })
        });
        let [restores, exports] = [(); 2].map(|()| Arc::new(Semaphore::new(CONCURRENT_TRANSFERS)));
        let (offload_tiers, dialer) =
            (host.into_iter().chain(disk.transpose()?).collect(), self.config.dialer.clone());
        Ok(Tiers { mailbox, footprint, model_id, numerics_id, offload_tiers, dialer, restores, exports })
    }

    fn load(self, mailbox: Mailbox) -> Result<(Replica, ReplicaInfo, Tiers), Error> {
        let Self { ref model, ref config, index, ref placement, ref progress, .. } = self;
        let &Placement { device, ref threads, budget, .. } = placement;
        #[cfg(target_os = "linux")]
        placement.enter();
        let mut engine = reprise_engine::load(&model.files, device, threads, &|bytes| progress.inc(bytes))?;
        let shape = engine.shape();
        let budget = match budget {
            Some(budget) => budget,
            None => Budget::on_gpu(engine.spare_device_memory()?, config.cache_bytes),
        };
        let is_on_gpu = matches!(device, Device::Cuda(_));
        // A GPU's logits depend on the batch, so speculative decoding would change its replies.
        let draft_tokens = if is_on_gpu { 0 } else { config.draft_tokens };
        let limits = Limits { draft_tokens, ..Limits::new(config.slots, is_on_gpu) };
        let footprint = Footprint::new(shape, limits.prefill_tokens);
        let capacity = budget.capacity(footprint, shape.trained_context, config.context_size)?;
        for pool in CachePool::ALL.into_iter().filter(|&pool| footprint.has(pool)) {
            engine.reserve(pool, capacity.bytes / footprint.bytes(pool))?;
        }
        let cache =
            Cache::new(model.card.model_id.clone(), model.control_tokens.clone(), footprint, capacity.bytes);
        let numerics_id =
            format!("{}-{}", engine.numerics_id(), &model.files.settings_fingerprint().to_hex()[..16]);
        let tiers = self.open_tiers(mailbox, footprint, numerics_id)?;
        let info = ReplicaInfo {
            vocab_size: shape.vocab_size,
            context_size: capacity.context,
            slots: config.slots,
            cache_capacity_tokens: cache.capacity_tokens(),
        };
        progress.suspend(|| {
            let (slots, context) = (info.slots, info.context_size);
            info!("replica {index} on {placement}: {slots} slots, a context of {context} tokens");
            info!("replica {index} has {}", footprint.describe(capacity.bytes));
            tiers.offload_tiers.iter().for_each(|tier| info!("replica {index} has {}", tier.describe()));
            if info.context_size > shape.trained_context {
                warn!(
                    "the model was trained on {} tokens, and may write badly past that",
                    shape.trained_context
                );
            }
        });
        let (scheduler, speeds) = (Scheduler::new(cache, limits), Speeds::new(config.transfer_speed as f64));
        Ok((Replica::new(index, engine, is_on_gpu, scheduler, speeds, self.advertiser), info, tiers))
    }
}
