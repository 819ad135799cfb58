//! Sends a generation to the client, whole or as server-sent events.
//!
//! When the client hangs up, the server drops the handler or the body, and the generation with it.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::HeaderValue;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::dialect::Dialect;
use crate::error::ApiError;
use crate::generation::{Generation, Job};
use crate::reply::{Output, Piece};

const MIN_KEEP_ALIVE_SECONDS: f64 = 0.01;
const MAX_KEEP_ALIVE_SECONDS: f64 = 86_400.0;
/// In a reply that is not streamed. Each takes about a kilobyte while the JSON is being made.
const MAX_LOGPROBS: usize = 1_000_000;

pub async fn plain<D: Dialect>(
    mut dialect: D,
    job: Arc<Job>,
    mut generation: Generation,
) -> Result<Response, ApiError> {
    let mut replies = Vec::from_iter((0..job.choices()).map(|_| (Piece::default(), None)));
    let logprobs_per_token = job.settings.top_logprobs.map_or(0, |alternatives| 1 + alternatives as usize);
    while let Some((index, output)) = generation.next().await.transpose()? {
        match output {
            Output::Dispatched(_) | Output::Progress(_) => {}
            Output::Piece(piece) => replies[index].0.append(piece),
            Output::End(ending) => replies[index].1 = Some(ending),
        }
        if generation.work().generated_tokens * logprobs_per_token > MAX_LOGPROBS {
            let problem = format!("must be true for a reply of more than {MAX_LOGPROBS} log probabilities");
            return Err(generation.fail(ApiError::field("stream", problem)));
        }
    }
    let replies = replies.into_iter().map(|(reply, ending)| (reply, ending.expect("every choice has ended")));
    let (replies, work) = (Vec::from_iter(replies), generation.work().clone());
    // With log probabilities, a long reply is megabytes of JSON.
    let write =
        move || from_worker(&work.worker, (warning(&dialect), Json(dialect.whole(&job, &replies, &work))));
    spawn_blocking(write).await.map_err(ApiError::internal)
}

pub async fn streamed<D: Dialect>(
    dialect: D,
    job: Arc<Job>,
    mut generation: Generation,
    keep_alive_seconds: f64,
) -> Result<Response, ApiError> {
    let interval = (keep_alive_seconds > 0.0).then(|| {
        Duration::from_secs_f64(keep_alive_seconds.clamp(MIN_KEEP_ALIVE_SECONDS, MAX_KEEP_ALIVE_SECONDS))
    });

    // The head waits for the first output, so that a refusal is a status and not an event. It waits
    // no longer than a keep-alive would.
    let mut worker = None;
    let first = async {
        loop {
            match generation.next().await.transpose()? {
                Some((_, Output::Dispatched(name))) => worker = Some(name),
                other => return Ok::<_, ApiError>(other),
            }
        }
    };
    let first = timeout(interval.unwrap_or(Duration::MAX), first).await.unwrap_or(Ok(None))?;

    let warning = warning(&dialect);
    let mut writer = Writer { dialect, job, generation };
    let mut opening = writer.dialect.open(&writer.job, writer.generation.work());
    opening.extend(first.into_iter().flat_map(|(index, output)| writer.events(index, output)));
    let rest = stream::unfold(Some(writer), async |writer| Some(writer?.next().await));
    let body = Sse::new(stream::iter(opening).chain(rest.flat_map(stream::iter)).map(Ok::<_, !>));
    let body = match interval {
        Some(interval) => body.keep_alive(D::keep_alive().interval(interval)).into_response(),
        None => body.into_response(),
    };
    let response = ([("x-accel-buffering", "no")], warning, body);
    Ok(match worker {
        Some(worker) => from_worker(&worker, response),
        None => response.into_response(),
    })
}

struct Writer<D> {
    dialect: D,
    job: Arc<Job>,
    generation: Generation,
}

impl<D: Dialect> Writer<D> {
    /// The next events, and the writer unless they are the last.
    async fn next(mut self) -> (Vec<Event>, Option<Self>) {
        match self.generation.next().await {
            Some(Ok((index, output))) => (self.events(index, output), Some(self)),
            Some(Err(error)) => (vec![self.dialect.fail(&self.job, &error)], None),
            None => (self.dialect.close(&self.job, self.generation.work()), None),
        }
    }

    fn events(&mut self, index: usize, output: Output) -> Vec<Event> {
        match output {
            Output::Dispatched(_) => Vec::new(),
            Output::Progress(progress) => Vec::from_iter(self.dialect.progress(&self.job, index, &progress)),
            Output::Piece(piece) => self.dialect.piece(&self.job, index, &piece),
            Output::End(ending) => self.dialect.end(&self.job, index, &ending),
        }
    }
}

fn warning(dialect: &impl Dialect) -> Option<[(&'static str, String); 1]> {
    dialect.warning().map(|warning| [("x-reprise-warning", warning)])
}

fn from_worker(name: &str, response: impl IntoResponse) -> Response {
    let name =
        HeaderValue::from_str(&name.replace(char::is_control, " ")).expect("only controls are invalid");
    ([("x-reprise-worker", name)], response).into_response()
}
