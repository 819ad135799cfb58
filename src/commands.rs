//! Wires routers, workers and a store together for each command.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reprise_control_plane::{EmbeddedStore, EtcdStore, FolderStore, Registration, Store};
use reprise_proto::is_loopback;
use reprise_router::Access;
use reprise_tls::Listener;
use reprise_worker::{Config, Dialer, DiskConfig, Failures, Loading, Model, Worker};
use tokio::net::TcpListener;
use tonic::Status;
use tracing::info;

use crate::access::check_exposure;
use crate::cli::Command;
use crate::flags::{
    ClusterFlags, DrainFlags, EtcdFlags, GrpcFlags, HttpFlags, ModelFlags, reachable_address,
};
use crate::grpc::{Port, bequeath};
use crate::shutdown::Shutdown;
use crate::{affinity, completions, status};

/// How long a request waits when its last worker is gone: enough for a small one to restart.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn run(command: Command) -> Result<()> {
    let shutdown = Shutdown::listen()?;
    let running = async {
        match command {
            Command::Serve { model, workers, state_dir, http, drain } => {
                serve(model, workers, state_dir.as_deref(), http, drain, &shutdown).await
            }
            Command::Router { etcd, cluster, http, drain } => {
                router(etcd, cluster, http, drain, &shutdown).await
            }
            Command::Worker { etcd, model, grpc, drain } => worker(etcd, model, grpc, drain, &shutdown).await,
            Command::Bench(command) => command.run(&shutdown).await,
            Command::Status { remote } => status::show(&remote),
            Command::Tenant { command, remote } => command.run(&remote),
            Command::Key { command, remote } => command.run(&remote),
            Command::Usage { flags, remote } => flags.run(&remote),
            Command::Completions { shell } => completions::print(shell),
        }
    };
    tokio::select! {
        outcome = running => outcome,
        () = shutdown.clone().forced() => Ok(()),
    }
}

async fn serve(
    model: ModelFlags,
    count: usize,
    state_dir: Option<&Path>,
    http: HttpFlags,
    drain: DrainFlags,
    shutdown: &Shutdown,
) -> Result<()> {
    let listener = listen_http(&http).await?;
    let access = http.access.access(state_dir.is_some())?;
    let store: Arc<dyn Store> = match state_dir {
        Some(folder) => Arc::new(FolderStore::open(folder)?),
        None => Arc::new(EmbeddedStore::default()),
    };
    check_exposure(&access, &listener, &*store).await?;
    // Workers dial one another by name, which they can only once they all exist.
    let directory = Arc::new(OnceLock::<HashMap<String, reprise_proto::Client>>::new());
    let clients = directory.clone();
    let peers: Dialer = Arc::new(move |name| {
        clients.get().and_then(|clients| clients.get(name)).cloned().ok_or_else(|| Status::not_found(name))
    });
    let Some((workers, mut failures)) =
        shutdown.unless_requested(start_workers(model, count, peers.clone())).await.transpose()?
    else {
        return Ok(());
    };
    let (mut clients, mut registrations) = (HashMap::new(), Vec::new());
    for (index, worker) in workers.iter().enumerate() {
        let name = format!("worker-{index}");
        registrations
            .push(Registration::start(store.clone(), worker.record(name.clone(), name.clone())).await?);
        tokio::spawn(worker.clone().purge_removed_tenants(store.clone()));
        clients.insert(name, reprise_proto::connect_in_process(worker.clone()));
    }
    directory.get_or_init(|| clients);
    info!("listening on {}", listener.url()?);
    let dialer: reprise_router::Dialer = Arc::new(move |record| Ok(peers(&record.address)?));
    let config = router_config(access, &http, &drain, &workers);
    tokio::select! {
        served = reprise_router::serve(listener, store, dialer, config, shutdown.clone().requested()) => served?,
        failure = failures.first() => return Err(failure.into()),
    }
    for worker in workers {
        worker.drain(Duration::ZERO).await;
        bequeath(&worker, "", &[]).await;
    }
    Ok(())
}

async fn router(
    etcd: EtcdFlags,
    cluster: ClusterFlags,
    http: HttpFlags,
    drain: DrainFlags,
    shutdown: &Shutdown,
) -> Result<()> {
    let listener = listen_http(&http).await?;
    let tls = cluster.tls()?;
    let access = http.access.access(true)?;
    let Some(store) = connect(etcd, shutdown).await? else { return Ok(()) };
    check_exposure(&access, &listener, &*store).await?;
    info!("listening on {}", listener.url()?);
    let dialer: reprise_router::Dialer =
        Arc::new(move |record| reprise_proto::connect(&record.address, tls.as_ref()));
    let config = router_config(access, &http, &drain, &[]);
    Ok(reprise_router::serve(listener, store, dialer, config, shutdown.clone().requested()).await?)
}

async fn worker(
    etcd: EtcdFlags,
    model: ModelFlags,
    grpc: GrpcFlags,
    drain: DrainFlags,
    shutdown: &Shutdown,
) -> Result<()> {
    let listener =
        TcpListener::bind(&grpc.listen).await.with_context(|| format!("cannot listen on {}", grpc.listen))?;
    let local = listener.local_addr()?.to_string();
    let address = grpc.advertise.map_or_else(|| reachable_address(&local), Ok);
    let address =
        address.map_err(|reason| anyhow!("--listen {} needs --advertise: {reason}", grpc.listen))?;
    let tls = grpc.cluster.tls()?;
    if let Some(open) = [&local, &address].into_iter().find(|it| tls.is_none() && !is_loopback(it)) {
        bail!("{open} is beyond loopback, which needs --cluster-secret-file or --cluster-ca-file");
    }
    let mut port = Port::new(listener, tls.clone());
    let Some(store) = connect(etcd, shutdown).await? else { return Ok(()) };
    let peers: Dialer =
        Arc::new(move |address| reprise_proto::connect(address, tls.as_ref()).map_err(Status::from_error));
    let name = grpc.name.unwrap_or_else(|| address.clone());
    info!("worker {name} is listening on {local}");
    let loading = port.during(start_workers(model, 1, peers));
    let Some((mut workers, mut failures)) = shutdown.unless_requested(loading).await.transpose()? else {
        return Ok(());
    };

    let worker = workers.remove(0);
    let record = worker.record(name, address);
    tokio::spawn(worker.clone().purge_removed_tenants(store.clone()));
    tokio::select! {
        served = port.serve(worker, record, store, drain.drain_timeout, shutdown.clone()) => served,
        failure = failures.first() => Err(failure.into()),
    }
}

/// `None` if a signal came first.
async fn connect(etcd: EtcdFlags, shutdown: &Shutdown) -> Result<Option<Arc<EtcdStore>>> {
    Ok(shutdown.unless_requested(EtcdStore::connect(etcd.config()?)).await.transpose()?.map(Arc::new))
}

fn router_config(
    access: Access,
    http: &HttpFlags,
    drain: &DrainFlags,
    own_workers: &[Worker],
) -> reprise_router::Config {
    let conditions = Vec::from_iter(own_workers.iter().map(Worker::condition));
    reprise_router::Config {
        access,
        keep_alive_interval: http.sse_ping_interval,
        patience: PATIENCE,
        serves_page: !http.no_page,
        drain_delay: http.drain_delay,
        drain_timeout: drain.drain_timeout,
        is_stuck: Arc::new(move || conditions.iter().any(|condition| condition.borrow().stuck)),
    }
}

async fn listen_http(HttpFlags { host, port, https, .. }: &HttpFlags) -> Result<Listener> {
    let socket = TcpListener::bind((host.as_str(), *port)).await;
    https.secure(socket.with_context(|| format!("cannot listen on {host}:{port}"))?)
}

async fn start_workers(flags: ModelFlags, count: usize, dialer: Dialer) -> Result<(Vec<Worker>, Failures)> {
    let devices = flags.device.clone();
    let config = Config {
        replicas: flags.replicas,
        threads: flags.threads,
        owns_cpus: flags.cpu_range.is_some() || flags.reserved_cpus.is_some_and(affinity::is_confined_to),
        slots: flags.parallel,
        draft_tokens: flags.draft_max.into(),
        context_size: (flags.ctx_size > 0).then_some(flags.ctx_size as usize),
        cache_bytes: flags.cache_ram.map(|size| size.as_u64()),
        transfer_speed: flags.transfer_speed.as_u64(),
        host_bytes: flags.cache_host.as_u64(),
        disk: flags.cache_dir.clone().map(|root| DiskConfig { root, bytes: flags.cache_dir_size.as_u64() }),
        dialer,
        stall_timeout: flags.stall_timeout,
    };
    let model = tokio::task::spawn_blocking(|| open_model(flags)).await??;
    Ok(reprise_worker::launch(&model, devices, config, count).await?)
}

fn open_model(flags: ModelFlags) -> Result<Arc<Model>> {
    let read = |path: &Path| {
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        anyhow::ensure!(!text.trim().is_empty(), "the chat template {} is empty", path.display());
        Ok(text)
    };
    let chat_template = flags.chat_template_file.as_deref().map(read).transpose()?;
    let path = reprise_hub::resolve(&flags.model)?;
    let name = flags.alias.unwrap_or_else(|| match path == Path::new(&flags.model) {
        true => local_name(&path),
        false => flags.model,
    });
    let context_size = (flags.ctx_size > 0).then_some(flags.ctx_size as usize);
    let loading = Loading { quantization: flags.quantize, context_size };
    let model = Model::open(&path, loading, name, chat_template, flags.defaults.fields())?;
    reprise_router::check_request_defaults(model.request_defaults())
        .context("a default from the flags or the model's generation settings is not valid")?;
    Ok(model)
}

/// Clients have no business with the server's folders.
fn local_name(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or_default();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".gguf").to_owned()
}
