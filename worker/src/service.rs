//! The gRPC service: checks requests, and hands them to a replica's thread.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, ready};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use reprise_control_plane::{ReplicaRecord, RetiredCaches, Store, WorkerRecord};
use reprise_proto::{
    AdoptRequest, AdoptResponse, Advertisement, DescribeRequest, GenerateEvent, GenerateRequest, LogitBias,
    MAX_TOP_LOGPROBS, ModelCard, PROTOCOL_VERSION, PullChunk, PullRequest, Source, WatchCacheRequest,
    worker_server,
};
use tokio::sync::watch;
use tokio_stream::wrappers::{BroadcastStream, ReceiverStream, WatchStream};
use tonic::{Request, Response, Status};

use crate::Model;
use crate::advertiser::Advertiser;
use crate::condition::{Condition, draining, monitor};
use crate::handle::ReplicaHandle;
use crate::record::{Record, Trace};
use crate::replica::Job;
use crate::reply::{Events, Reply, ReplySettings};
use crate::scheduler::Tenant;
use crate::tiers::Prefix;

/// The replicas of one model, as a gRPC service. Clones share them.
#[derive(Clone)]
pub struct Worker {
    model: Arc<Model>,
    replicas: Arc<[ReplicaHandle]>,
    advertiser: Arc<Advertiser>,
    condition: watch::Sender<Condition>,
    vocab_size: usize,
    context_size: usize,
}

impl Worker {
    pub(crate) fn new(
        model: Arc<Model>,
        replicas: Vec<ReplicaHandle>,
        advertiser: Arc<Advertiser>,
        stall_timeout: Duration,
    ) -> Self {
        let watchdogs = replicas.iter().map(|replica| replica.watchdog.clone()).collect();
        let condition = monitor(&advertiser, watchdogs, stall_timeout);
        let context_size =
            replicas.iter().map(|replica| replica.info.context_size).fold(usize::MAX, usize::min);
        Self {
            model,
            vocab_size: replicas[0].info.vocab_size,
            context_size,
            replicas: replicas.into(),
            advertiser,
            condition,
        }
    }

    /// What to register, for routers that reach this worker at `address`.
    pub fn record(&self, name: String, address: String) -> WorkerRecord {
        let replicas = self.replicas.iter().map(|ReplicaHandle { info, .. }| ReplicaRecord {
            slots: info.slots as u32,
            cache_capacity_tokens: info.cache_capacity_tokens as u64,
        });
        WorkerRecord {
            name,
            incarnation: rand::random(),
            address,
            protocol_version: PROTOCOL_VERSION,
            model_name: self.model.card.name.clone(),
            model_id: self.model.card.model_id.clone(),
            numerics_id: self.replicas[0].tiers.numerics_id.clone(),
            context_size: self.context_size as u32,
            replicas: replicas.collect(),
        }
    }

    pub fn condition(&self) -> watch::Receiver<Condition> {
        self.condition.subscribe()
    }

    /// Takes no more requests, gives those under way `deadline` to finish, and has routers move the rest.
    pub async fn drain(&self, deadline: Duration) {
        self.condition.send_modify(|condition| condition.draining = true);
        self.advertiser.heartbeat();
        join_all(self.replicas.iter().map(|replica| replica.drain(deadline))).await;
    }

    /// Has routers forget the worker.
    pub fn leave(&self) {
        self.condition.send_modify(|condition| condition.gone = true);
    }

    /// For a worker at `address` that is about to stop: flushes the disk tier, and has those of `peers`
    /// that compute the same bits pull its most recent chats. It must still be serving gRPC.
    pub async fn bequeath(&self, address: &str, peers: &[WorkerRecord]) {
        let replicas = (0..).zip(&*self.replicas);
        let source = |replica| Source { address: address.into(), replica, position: 0 };
        join_all(replicas.map(|(index, replica)| replica.bequeath(source(index), peers))).await;
    }

    /// Purges the state of each tenant that is removed, starting with those removed while it was away.
    pub async fn purge_removed_tenants(self, store: Arc<dyn Store>) {
        let mut retired = RetiredCaches::new(store);
        loop {
            let owners = retired.next().await;
            if !owners.is_empty() {
                join_all(self.replicas.iter().map(|replica| replica.tiers.purge(owners.clone()))).await;
            }
        }
    }

    fn check_open(&self) -> Result<(), Status> {
        if self.condition.borrow().draining { Err(draining()) } else { Ok(()) }
    }

    fn replica(&self, index: u32) -> Result<&ReplicaHandle, Status> {
        let missing = || Status::invalid_argument(format!("the worker has no replica {index}"));
        self.replicas.get(index as usize).ok_or_else(missing)
    }

    async fn start(&self, request: GenerateRequest, trace: Trace) -> Result<Events, Status> {
        self.check_open()?;
        let settings = self.check(&request).map_err(Status::invalid_argument)?;
        let tenant = Tenant { id: request.tenant, weight: request.weight };
        let replica = self.replica(request.replica)?;
        let (mut reply, events) = Reply::new(settings, replica.take_place()?);
        reply.matcher = self.model.compiler.matcher(&request).await?;
        let GenerateRequest { replica: index, namespace, prompt, skip_cache, source, .. } = request;

        tracing::debug!(id = %trace.request_id, replica = index, prompt = prompt.len(), "accepted");
        replica
            .submit(Job { tenant, namespace: namespace.into(), prompt, skip_cache, reply, trace }, source)
            .await?;
        Ok(events)
    }

    /// Routers check all this too, but the engine's safety must not rest on them.
    fn check(&self, request: &GenerateRequest) -> Result<ReplySettings, String> {
        let (prompt, context, vocabulary) = (request.prompt.len(), self.context_size, self.vocab_size);
        if !(1..context).contains(&prompt) {
            return Err(format!("the prompt has {prompt} tokens; it needs from 1 to {}", context - 1));
        }
        let earlier_tokens = request.generated_tokens as usize;
        if earlier_tokens >= prompt {
            return Err(format!("{earlier_tokens} of only {prompt} tokens are said to be the reply"));
        }
        let mut sampling = request.sampling.clone().ok_or("the request has no sampling settings")?;
        let mut tokens = request.prompt.iter().chain(sampling.logit_bias.iter().map(|entry| &entry.token));
        if let Some(token) = tokens.find(|&&token| token as usize >= vocabulary) {
            return Err(format!("token id {token} is out of range: the vocabulary has {vocabulary} tokens"));
        }
        if let Some(count) = request.top_logprobs.filter(|&count| count > MAX_TOP_LOGPROBS) {
            return Err(format!("{count} top logprobs were asked for; the limit is {MAX_TOP_LOGPROBS}"));
        }
        if request.ignore_eos && request.grammar.is_none() {
            let known = self.model.end_tokens.iter().filter(|&&token| (token as usize) < vocabulary);
            sampling.logit_bias.extend(known.map(|&token| LogitBias { token, bias: f32::NEG_INFINITY }));
        }
        Ok(ReplySettings {
            sampling,
            earlier_tokens,
            max_tokens: (context - prompt).min(request.max_tokens.unwrap_or(u32::MAX) as usize),
            top_logprobs: request.top_logprobs.map(|count| count as usize),
            logprobs_after_stages: request.logprobs_after_stages,
            report_progress: request.report_progress,
            model: self.model.clone(),
        })
    }
}

#[tonic::async_trait]
impl worker_server::Worker for Worker {
    type GenerateStream = BoxStream<'static, Result<GenerateEvent, Status>>;
    type PullStream = BoxStream<'static, Result<PullChunk, Status>>;
    type WatchCacheStream = BoxStream<'static, Result<Advertisement, Status>>;

    async fn describe(&self, _: Request<DescribeRequest>) -> Result<Response<ModelCard>, Status> {
        Ok(Response::new(ModelCard { vocab_size: self.vocab_size as u32, ..self.model.card.clone() }))
    }

    async fn generate(
        &self,
        request: Request<GenerateRequest>,
    ) -> Result<Response<Self::GenerateStream>, Status> {
        let mut record = Record::new(&request);
        let started = self.start(request.into_inner(), record.trace.clone()).await;
        let events = ReceiverStream::new(started.inspect_err(|status| record.refuse(status))?);
        Ok(Response::new(events.inspect(move |event| record.observe(event)).boxed()))
    }

    async fn pull(&self, request: Request<PullRequest>) -> Result<Response<Self::PullStream>, Status> {
        let PullRequest { model_id, numerics_id, replica, namespace, tokens, first_page } =
            request.into_inner();
        let tiers = &self.replica(replica)?.tiers;
        if (&model_id, &numerics_id) != (&tiers.model_id, &tiers.numerics_id) {
            return Err(Status::failed_precondition("the replica has another model, or computes other bits"));
        }
        if tokens.is_empty() {
            return Err(Status::invalid_argument("there are no tokens to pull"));
        }
        let prefix = Prefix { namespace: namespace.into(), tokens: tokens.into() };
        tiers.export(prefix, first_page as usize).await.map(Response::new)
    }

    async fn adopt(&self, request: Request<AdoptRequest>) -> Result<Response<AdoptResponse>, Status> {
        self.check_open()?;
        let AdoptRequest { replica, namespace, tokens, source } = request.into_inner();
        let source = source.ok_or_else(|| Status::invalid_argument("there is no source to pull from"))?;
        let adopted =
            tokio::spawn(self.replica(replica)?.tiers.clone().adopt(namespace.into(), tokens, source));
        adopted.await.map_err(|panic| Status::internal(panic.to_string()))?;
        Ok(Response::new(AdoptResponse {}))
    }

    async fn watch_cache(
        &self,
        request: Request<WatchCacheRequest>,
    ) -> Result<Response<Self::WatchCacheStream>, Status> {
        if request.into_inner().model_id != self.model.card.model_id {
            return Err(Status::failed_precondition("another model is served at its address now"));
        }
        let condition = self.condition();
        condition.borrow().absence().map_or(Ok(()), Err)?;
        let (snapshots, later) = self.advertiser.subscribe();
        let later = BroadcastStream::new(later)
            .map(|message| message.map_err(|lag| Status::data_loss(lag.to_string())));
        let absence =
            WatchStream::new(self.condition()).filter_map(|condition| ready(condition.absence().map(Err)));
        let messages = stream::iter(snapshots).map(Ok).chain(stream::select(later, absence));
        let marked = move |message| Advertisement { draining: condition.borrow().draining, ..message };
        Ok(Response::new(messages.map_ok(marked).boxed()))
    }
}
