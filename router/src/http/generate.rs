//! The one handler behind every dialect.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;

use super::body::{self, Body};
use super::{App, RequestId, respond};
use crate::Config;
use crate::dialect::Dialect;
use crate::error::ApiError;
use crate::generation::{Generation, Job};
use crate::log::RequestLog;

pub async fn generate<D: Dialect>(
    State(app): State<App>,
    Extension(RequestId(id)): Extension<RequestId>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    let mut log = RequestLog::new(id.clone(), D::ROUTE, &headers, app.metrics.clone());
    let admission = app.drain.admit().inspect_err(|error| log.outcome = error.code)?;
    let Config { keep_alive_interval, patience, .. } = app.config;
    let (span, caller, gateway) = (log.span.clone(), body.caller.clone(), app.gateway.clone());
    log.tenant.clone_from(&caller.tenant.name);
    gateway.check_limits(&caller).inspect_err(|error| log.outcome = error.code)?;
    let prepared = body::read(app, body, move |pool, fields| {
        pool.check_room(caller.tenant.id).map_err(ApiError::unavailable)?;
        let _tokenizing = span.child("tokenize");
        let salt = fields.take::<String>("cache_salt", "a string")?;
        let (dialect, request) = D::read(fields)?;
        let mut job = Job::prepare(pool, id, caller, salt.as_deref(), request, patience)?;
        job.span = span;
        Ok((dialect, Arc::new(job)))
    });
    let (dialect, job) = prepared.await.inspect_err(|error| log.outcome = error.code)?;
    let meter = gateway.meter(&job).await.inspect_err(|error| log.outcome = error.code)?;
    log.accept(&job.model().name, &job.settings, job.choices());
    let generation = Generation::new(job.clone(), log, admission, meter);
    if job.settings.stream {
        let seconds = job.settings.keep_alive_interval.unwrap_or(keep_alive_interval);
        respond::streamed(dialect, job, generation, seconds).await
    } else {
        respond::plain(dialect, job, generation).await
    }
}
