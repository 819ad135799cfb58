//! Reads a request's body, and finds the model that it is for.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::http::StatusCode;
use tokio::task::spawn_blocking;

use super::App;
use crate::cluster::Pool;
use crate::error::ApiError;
use crate::parse::Fields;

pub const MAX_BODY_BYTES: usize = 16 << 20;
/// Parsing and tokenizing take many times a body's size in memory, so large bodies take turns.
/// Small ones never wait behind them.
const LARGE_BODY_BYTES: usize = 256 << 10;
pub const LARGE_BODIES_AT_ONCE: usize = 2;

pub type Body = Result<Bytes, BytesRejection>;

/// Runs `work` off the async threads.
pub async fn read<T: Send + 'static>(
    app: App,
    body: Body,
    work: impl FnOnce(Arc<Pool>, &mut Fields) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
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
        let mut fields = Fields::parse(&body)?;
        let name = fields.take::<String>("model", "a string")?.filter(|name| !name.is_empty());
        let pool = app.cluster.pool(name.as_deref())?;
        let fields = &mut fields.over(pool.model.request_defaults.clone());
        work(pool, fields)
    };
    spawn_blocking(work).await.map_err(ApiError::internal)?
}
