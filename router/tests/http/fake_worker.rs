//! A worker that says what it is told to, and remembers what it was asked.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use reprise_control_plane::Publisher;
use reprise_proto::generate_event::Event;
use reprise_proto::worker_server::Worker;
use reprise_proto::{
    Advertisement, Candidate, DescribeRequest, FinishReason, Finished, GenerateEvent, GenerateRequest, Load,
    ModelCard, Prefilled, Token, WatchCacheRequest,
};
use reprise_text::{TextSpec, Tokenizer};
use tonic::{Code, Request, Response, Status};

pub const VOCAB_SIZE: u32 = 357;
pub const END_OF_TURN: u32 = 2;
pub const CACHED_TOKENS: u32 = 1;

static SPEC: LazyLock<TextSpec> = LazyLock::new(|| {
    TextSpec::from_folder(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/llama").as_ref()).unwrap()
});

pub fn encode(text: &str) -> Vec<u32> {
    static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(|| Tokenizer::new(&SPEC).unwrap());
    TOKENIZER.encode(text, false).unwrap()
}

#[derive(Clone, Copy)]
pub enum Script {
    /// Says this and ends its turn, unless the length limit comes first.
    Reply(&'static str),
    /// Says this, and then nothing more.
    Hang(&'static str),
    /// Says this, and then its stream ends with no finish.
    Die(&'static str),
    Refuse(Code),
}

#[derive(Clone)]
pub struct FakeWorker {
    pub model: &'static str,
    pub script: Script,
    pub seen: Arc<Seen>,
}

#[derive(Default)]
pub struct Seen {
    pub requests: Mutex<Vec<GenerateRequest>>,
    pub describes: AtomicUsize,
    pub watches: AtomicUsize,
    /// While set, no advertisement is sent.
    pub silent: AtomicBool,
    /// Ends the advertisements.
    pub gone: AtomicBool,
    /// Makes the next heartbeat skip a number.
    pub skip: AtomicBool,
    /// Other routers' requests, which it advertises as its load.
    pub waiting: AtomicU32,
    /// Each open reply holds a clone.
    replies: Arc<()>,
}

impl Seen {
    pub fn open_replies(&self) -> usize {
        Arc::strong_count(&self.replies) - 1
    }

    pub fn request_count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    pub fn last_request(&self) -> GenerateRequest {
        self.requests.lock().unwrap().last().unwrap().clone()
    }
}

/// A model's id is its name, and maybe `@` and a version.
pub fn model_name(id: &str) -> String {
    id.split('@').next().unwrap().into()
}

fn token(id: u32, position: usize, top_logprobs: Option<u32>) -> Event {
    let top = [Candidate { id, logprob: -0.5 }, Candidate { id: encode("~")[0], logprob: f32::NEG_INFINITY }];
    Event::Token(Token {
        id,
        elapsed_ms: 10.0 * position as f64,
        logprob: top_logprobs.map(|_| -0.5),
        top: top.into_iter().take(top_logprobs.unwrap_or(0) as usize).collect(),
        ends_reply: id == END_OF_TURN,
    })
}

#[tonic::async_trait]
impl Worker for FakeWorker {
    type GenerateStream = BoxStream<'static, Result<GenerateEvent, Status>>;
    type WatchCacheStream = BoxStream<'static, Result<Advertisement, Status>>;
    type PullStream = BoxStream<'static, Result<reprise_proto::PullChunk, Status>>;

    async fn pull(
        &self,
        _: Request<reprise_proto::PullRequest>,
    ) -> Result<Response<Self::PullStream>, Status> {
        unreachable!("only workers pull")
    }

    async fn adopt(
        &self,
        _: Request<reprise_proto::AdoptRequest>,
    ) -> Result<Response<reprise_proto::AdoptResponse>, Status> {
        unreachable!("only workers hand over")
    }

    async fn describe(&self, _: Request<DescribeRequest>) -> Result<Response<ModelCard>, Status> {
        self.seen.describes.fetch_add(1, SeqCst);
        Ok(Response::new(ModelCard {
            name: model_name(self.model),
            model_id: self.model.into(),
            vocab_size: VOCAB_SIZE,
            text_spec: serde_json::to_vec(&*SPEC).unwrap(),
            request_defaults: br#"{"temperature": 0.5, "top_k": 7, "top_p": 0.25, "min_p": 0}"#.into(),
        }))
    }

    async fn generate(
        &self,
        request: Request<GenerateRequest>,
    ) -> Result<Response<Self::GenerateStream>, Status> {
        let request = request.into_inner();
        self.seen.requests.lock().unwrap().push(request.clone());
        let (ids, finished) = match self.script {
            Script::Refuse(code) => return Err(Status::new(code, "scripted refusal")),
            Script::Hang(text) | Script::Die(text) => (encode(text), None),
            Script::Reply(text) => {
                let mut ids = [encode(text), vec![END_OF_TURN]].concat();
                ids.drain(..request.generated_tokens as usize);
                ids.truncate(request.max_tokens.unwrap_or(u32::MAX) as usize);
                let reason =
                    if ids.contains(&END_OF_TURN) { FinishReason::Stop } else { FinishReason::Length };
                (ids, Some(Event::Finished(Finished { reason: reason.into() })))
            }
        };
        let prefilled = Event::Prefilled(Prefilled {
            cached_tokens: CACHED_TOKENS,
            prompt_ms: 4.0,
            matched_tokens: CACHED_TOKENS,
            miss: None,
        });
        let tokens = ids.into_iter().enumerate().map(move |(at, id)| token(id, at, request.top_logprobs));
        let hang = stream::pending().take(usize::from(matches!(self.script, Script::Hang(_))));
        let open = self.seen.replies.clone();
        let events = stream::iter([prefilled].into_iter().chain(tokens).chain(finished)).chain(hang).map(
            move |event| {
                let _held = &open;
                Ok(GenerateEvent { event: Some(event) })
            },
        );
        Ok(Response::new(events.boxed()))
    }

    async fn watch_cache(
        &self,
        _: Request<WatchCacheRequest>,
    ) -> Result<Response<Self::WatchCacheStream>, Status> {
        self.seen.watches.fetch_add(1, SeqCst);
        let messages = stream::unfold((self.seen.clone(), true), async |(seen, first)| {
            tokio::time::sleep(Duration::from_millis(10)).await;
            while seen.silent.load(SeqCst) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            let mut publisher = Publisher::new(0);
            let load = Load { waiting: seen.waiting.load(SeqCst), ..Load::default() };
            let mut message =
                if first { publisher.snapshot() } else { publisher.update(vec![], vec![], load) };
            message.sequence += u64::from(!first && seen.skip.swap(false, SeqCst));
            (!seen.gone.load(SeqCst)).then_some((Ok(message), (seen, false)))
        });
        Ok(Response::new(messages.boxed()))
    }
}
