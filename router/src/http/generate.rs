//! The one handler behind every dialect.

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::StatusCode;
use axum::response::Response;
use tokio::task::spawn_blocking;

use super::{App, RequestId, respond};
use crate::dialect::Dialect;
use crate::error::ApiError;
use crate::generation::{Generation, Job};
use crate::log::RequestLog;
use crate::parse::Fields;

pub const MAX_BODY_BYTES: usize = 16 << 20;
/// Parsing and tokenizing take many times a body's size in memory, so large bodies take turns.
/// Small ones never wait behind them.
const LARGE_BODY_BYTES: usize = 256 << 10;
pub const LARGE_BODIES_AT_ONCE: usize = 2;

pub async fn generate<D: Dialect>(
    State(app): State<App>,
    Extension(RequestId(id)): Extension<RequestId>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, ApiError> {
    let mut log = RequestLog::new(id.clone(), D::ROUTE);
    let (dialect, stream, job) =
        prepare::<D>(app, id, body).await.inspect_err(|error| log.outcome = error.code)?;
    let head = job.head();
    let generation = Generation::new(job, log);
    if stream {
        respond::streamed(dialect, head, generation).await
    } else {
        respond::plain(dialect, head, generation).await
    }
}

/// Gives the dialect, whether to stream, and the work.
async fn prepare<D: Dialect>(
    app: App,
    id: String,
    body: Result<Bytes, BytesRejection>,
) -> Result<(D, bool, Job), ApiError> {
    let body = body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => ApiError::new(
            status,
            "body_too_large",
            format!("the body is over the limit of {MAX_BODY_BYTES} bytes"),
        ),
        _ => ApiError::invalid(rejection.body_text()),
    })?;
    let turn = if body.len() > LARGE_BODY_BYTES { app.large_bodies.acquire_owned().await.ok() } else { None };
    let work = move || {
        let _turn = turn;
        let (dialect, request) = D::read(&mut Fields::parse(&body)?)?;
        Ok((dialect, request.stream, Job::prepare(&app.cluster, id, request)?))
    };
    spawn_blocking(work).await.map_err(ApiError::internal)?
}
