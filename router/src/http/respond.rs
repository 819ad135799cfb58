//! Sends a generation to the client, whole or as server-sent events.
//!
//! When the client hangs up, the server drops the handler or the body, and the generation with it.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::http::HeaderValue;
use axum::response::sse::{KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use crate::dialect::{Dialect, event};
use crate::error::ApiError;
use crate::generation::{Generation, Output};
use crate::reply::{Head, Piece};

/// Under the shortest idle limits that proxies are run with.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(3);

pub async fn plain<D: Dialect>(
    mut dialect: D,
    head: Head,
    mut generation: Generation,
) -> Result<Response, ApiError> {
    let mut reply = Piece::default();
    let ending = loop {
        match generation.next().await.expect("a generation ends with an ending or an error")? {
            Output::Dispatched(_) => {}
            Output::Piece(piece) => reply.append(piece),
            Output::End(ending) => break ending,
        }
    };
    // With log probabilities, a long reply is megabytes of JSON.
    let write = move || from_worker(&ending.work.worker, Json(dialect.whole(&head, &reply, &ending)));
    spawn_blocking(write).await.map_err(ApiError::internal)
}

pub async fn streamed<D: Dialect>(
    mut dialect: D,
    head: Head,
    generation: Generation,
) -> Result<Response, ApiError> {
    let next = async |mut generation: Generation| Some((generation.next().await?, generation));
    let mut outputs = stream::unfold(generation, next).boxed();

    // The head waits for the first token, so that a refusal is a status and not an event. It waits
    // no longer than a keep-alive would.
    let deadline = Instant::now() + KEEP_ALIVE_INTERVAL;
    let mut worker = None;
    let first = loop {
        match timeout_at(deadline, outputs.next()).await.unwrap_or(None).transpose()? {
            Some(Output::Dispatched(name)) => worker = Some(name),
            other => break other,
        }
    };

    let opening = dialect.open(&head);
    let events = stream::iter(first.map(Ok)).chain(outputs).flat_map(move |output| {
        stream::iter(match output {
            Ok(Output::Dispatched(_)) => Vec::new(),
            Ok(Output::Piece(piece)) => dialect.piece(&head, &piece),
            Ok(Output::End(ending)) => dialect.close(&head, &ending),
            Err(error) => vec![event(&error.to_json())],
        })
    });
    let events = stream::iter(opening).chain(events).map(Ok::<_, Infallible>);
    let body = Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE_INTERVAL));
    let response = ([("x-accel-buffering", "no")], body);
    Ok(match worker {
        Some(worker) => from_worker(&worker, response),
        None => response.into_response(),
    })
}

fn from_worker(name: &str, response: impl IntoResponse) -> Response {
    let name =
        HeaderValue::from_str(&name.replace(char::is_control, " ")).expect("only controls are invalid");
    ([("x-reprise-worker", name)], response).into_response()
}
