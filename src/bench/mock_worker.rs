//! `reprise bench mock-worker`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use reprise_bench::mock_worker::MockWorker;
use reprise_control_plane::{EtcdStore, Registration};
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tracing::info;

use super::time;
use crate::flags::EtcdFlags;
use crate::shutdown::Shutdown;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    etcd: EtcdFlags,
    /// A Hugging Face folder, of which only the tokenizer and the chat template are read
    #[arg(long, env = "REPRISE_BENCH_TOKENIZER", value_name = "FOLDER")]
    tokenizer: PathBuf,
    /// The time to each reply's first token
    #[arg(long, env = "REPRISE_BENCH_TTFT", value_name = "TIME", default_value = "100ms", value_parser = time)]
    ttft: Duration,
    /// The time from one token to the next
    #[arg(long, env = "REPRISE_BENCH_ITL", value_name = "TIME", default_value = "10ms", value_parser = time)]
    itl: Duration,
}

pub async fn run(Flags { etcd, tokenizer, ttft, itl }: Flags, shutdown: &Shutdown) -> Result<()> {
    let worker = MockWorker::new(&tokenizer, ttft, itl)?;
    // It has no TLS, so it stays on loopback.
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    let Some(store) = shutdown.unless_requested(EtcdStore::connect(etcd.config()?)).await.transpose()? else {
        return Ok(());
    };
    let registration = Registration::start(Arc::new(store), worker.record(address.clone())).await?;
    info!("registered as {address}");
    let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
    let serving = reprise_proto::server().serve_with_incoming(reprise_proto::service(worker), connections);
    shutdown.unless_requested(serving).await.transpose()?;
    registration.leave().await;
    Ok(())
}
