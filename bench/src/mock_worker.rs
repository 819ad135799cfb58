//! A worker that computes nothing and answers at a set pace, for measuring routers.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use reprise_control_plane::{HashedPrompt, Publisher, ReplicaRecord, WorkerRecord};
use reprise_proto::generate_event::Event;
use reprise_proto::worker_server::Worker;
use reprise_proto::{
    AdoptRequest, AdoptResponse, Advertisement, CacheEntry, DescribeRequest, FinishReason, Finished,
    GenerateEvent, GenerateRequest, Load, ModelCard, PROTOCOL_VERSION, Prefilled, PrefixHash, PullChunk,
    PullRequest, Token, WatchCacheRequest,
};
use reprise_text::{TextSpec, Tokenizer};
use tokio::sync::broadcast;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::{Request, Response, Status};

const NAME: &str = "mock";
const CONTEXT_SIZE: u32 = 1 << 20;
const SLOTS: u32 = 1024;
/// Past this, it forgets all that it has been sent.
const MAX_ENTRIES: usize = 1 << 17;
const USUAL_REPLY_TOKENS: u32 = 128;
const HEARTBEAT: Duration = Duration::from_secs(1);
const SAYING: &str = " one two three four five six seven eight nine ten";

pub struct MockWorker {
    card: ModelCard,
    saying: Arc<[u32]>,
    first_token: Duration,
    between_tokens: Duration,
    cache: Arc<Mutex<Cache>>,
}

/// It advertises the prompts that it has been sent, so that routers have the usual work to do.
struct Cache {
    entries: HashSet<CacheEntry>,
    publisher: Publisher,
    watchers: broadcast::Sender<Advertisement>,
}

impl MockWorker {
    /// `folder` needs only a model's tokenizer and chat template.
    pub fn new(
        folder: &Path,
        first_token: Duration,
        between_tokens: Duration,
    ) -> Result<Self, reprise_text::Error> {
        let spec = TextSpec::from_folder(folder)?;
        let (tokenizer, mut hasher) = (Tokenizer::new(&spec)?, DefaultHasher::new());
        let text_spec = serde_json::to_vec(&spec).expect("a text spec is plain data");
        text_spec.hash(&mut hasher);
        let card = ModelCard {
            name: NAME.into(),
            model_id: format!("{NAME}-{:x}", hasher.finish()),
            vocab_size: tokenizer.spellings().count() as u32,
            text_spec,
            request_defaults: b"{}".into(),
        };
        let cache = Cache {
            entries: HashSet::new(),
            publisher: Publisher::new(0),
            watchers: broadcast::Sender::new(1024),
        };
        let saying = tokenizer.encode_plain(SAYING)?.into();
        Ok(Self { card, saying, first_token, between_tokens, cache: Arc::new(Mutex::new(cache)) })
    }

    pub fn record(&self, address: String) -> WorkerRecord {
        WorkerRecord {
            name: format!("{NAME}-{address}"),
            incarnation: rand::random(),
            address,
            protocol_version: PROTOCOL_VERSION,
            model_name: self.card.name.clone(),
            model_id: self.card.model_id.clone(),
            numerics_id: NAME.into(),
            context_size: CONTEXT_SIZE,
            replicas: vec![ReplicaRecord { slots: SLOTS, cache_capacity_tokens: 64 * MAX_ENTRIES as u64 }],
        }
    }
}

impl Cache {
    /// Gives the tokens that it held already.
    fn take_in(&mut self, prompt: &HashedPrompt) -> u32 {
        let forgotten =
            if self.entries.len() > MAX_ENTRIES { self.entries.drain().collect() } else { Vec::new() };
        let (added, held): (Vec<_>, Vec<_>) =
            prompt.entries_after(0).into_iter().partition(|&entry| self.entries.insert(entry));
        self.publish(added, forgotten);
        held.last().map_or(0, |entry| entry.depth)
    }

    fn publish(&mut self, added: Vec<CacheEntry>, removed: Vec<CacheEntry>) {
        // It fails only when no router is watching.
        let _ = self.watchers.send(self.publisher.update(added, removed, Load::default()));
    }
}

fn lock(cache: &Mutex<Cache>) -> MutexGuard<'_, Cache> {
    cache.lock().expect("no holder of the lock panics")
}

type Answer<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

#[tonic::async_trait]
impl Worker for MockWorker {
    type GenerateStream = Stream<GenerateEvent>;
    type WatchCacheStream = Stream<Advertisement>;
    type PullStream = Stream<PullChunk>;

    async fn describe(&self, _: Request<DescribeRequest>) -> Answer<ModelCard> {
        Ok(Response::new(self.card.clone()))
    }

    async fn generate(&self, request: Request<GenerateRequest>) -> Answer<Self::GenerateStream> {
        let (first_due, request) = (Instant::now() + self.first_token, request.into_inner());
        let prompt =
            HashedPrompt::new(PrefixHash::root(&self.card.model_id, &request.namespace), request.prompt);
        let cached_tokens = lock(&self.cache).take_in(&prompt);
        let prompt_ms = self.first_token.as_secs_f64() * 1e3;
        let prefilled =
            Prefilled { cached_tokens, prompt_ms, matched_tokens: cached_tokens, ..Prefilled::default() };

        let (saying, between) = (self.saying.clone(), self.between_tokens);
        let count = request.max_tokens.unwrap_or(USUAL_REPLY_TOKENS).min(CONTEXT_SIZE);
        let tokens = (0..count).map(move |place| {
            let (id, elapsed) = (saying[place as usize % saying.len()], between * place);
            (elapsed, Event::Token(Token { id, elapsed_ms: elapsed.as_secs_f64() * 1e3, ..Token::default() }))
        });
        let finished = Event::Finished(Finished { reason: FinishReason::Length.into() });
        let events = [(Duration::ZERO, Event::Prefilled(prefilled))]
            .into_iter()
            .chain(tokens)
            .chain([(Duration::ZERO, finished)]);
        let events = stream::iter(events).then(move |(after, event)| async move {
            sleep_until(first_due + after).await;
            Ok(GenerateEvent { event: Some(event) })
        });
        Ok(Response::new(events.boxed()))
    }

    async fn watch_cache(&self, _: Request<WatchCacheRequest>) -> Answer<Self::WatchCacheStream> {
        let cache = lock(&self.cache);
        let later = stream::unfold(
            (cache.watchers.subscribe(), self.cache.clone()),
            async |(mut messages, cache)| {
                loop {
                    match timeout(HEARTBEAT, messages.recv()).await {
                        Ok(message) => return Some((message.ok()?, (messages, cache))),
                        Err(_) => lock(&cache).publish(Vec::new(), Vec::new()),
                    }
                }
            },
        );
        Ok(Response::new(stream::iter([cache.publisher.snapshot()]).chain(later).map(Ok).boxed()))
    }

    async fn pull(&self, _: Request<PullRequest>) -> Answer<Self::PullStream> {
        Err(Status::not_found("a mock holds no state"))
    }

    async fn adopt(&self, _: Request<AdoptRequest>) -> Answer<AdoptResponse> {
        Err(Status::unimplemented("a mock holds no state"))
    }
}
