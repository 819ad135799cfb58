//! The one handler behind every dialect.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::response::Response;

use super::body::{self, Body};
use super::{App, RequestId, respond};
use crate::dialect::Dialect;
use crate::error::ApiError;
use crate::generation::{Generation, Job};
use crate::log::RequestLog;

pub async fn generate<D: Dialect>(
    State(app): State<App>,
    Extension(RequestId(id)): Extension<RequestId>,
    body: Body,
) -> Result<Response, ApiError> {
    let (mut log, keep_alive_interval) =
        (RequestLog::new(id.clone(), D::ROUTE), app.config.keep_alive_interval);
    let prepared = body::read(app, body, |pool, fields| {
        let (dialect, request) = D::read(fields)?;
        Ok((dialect, Arc::new(Job::prepare(pool, id, request)?)))
    });
    let (dialect, job) = prepared.await.inspect_err(|error| log.outcome = error.code)?;
    let generation = Generation::new(job.clone(), log);
    if job.settings.stream {
        let seconds = job.settings.keep_alive_interval.unwrap_or(keep_alive_interval);
        respond::streamed(dialect, job, generation, seconds).await
    } else {
        respond::plain(dialect, job, generation).await
    }
}
