//! Reads a request's body, and finds the model that it is for.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use tokio::task::spawn_blocking;

use super::App;
use crate::cluster::Pool;
use crate::error::ApiError;
use crate::gateway::Caller;
use crate::parse::Fields;

pub const MAX_BODY_BYTES: usize = 16 << 20;
/// Parsing and tokenizing take many times a body's size in memory, so large bodies take turns.
/// Small ones never wait behind them.
const LARGE_BODY_BYTES: usize = 256 << 10;
pub const LARGE_BODIES_AT_ONCE: usize = 2;

pub struct Body {
    pub caller: Caller,
    pub bytes: Result<Bytes, ApiError>,
}

impl FromRequest<App> for Body {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &App) -> Result<Self, ApiError> {
        let caller = request
            .extensions()
            .get()
            .cloned()
            .ok_or_else(|| ApiError::internal("the route has no caller"))?;
        Ok(Self { caller, bytes: Bytes::from_request(request, app).await.map_err(unreadable) })
    }
}

fn unreadable(rejection: BytesRejection) -> ApiError {
    match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => ApiError::new(
            status,
            "body_too_large",
            format!("the body is over the limit of {MAX_BODY_BYTES} bytes"),
        ),
        _ => ApiError::invalid(rejection.body_text()),
    }
}

/// Runs `work` off the async threads.
pub async fn read<T: Send + 'static>(
    app: App,
    body: Body,
    work: impl FnOnce(Arc<Pool>, &mut Fields) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let (caller, body) = (body.caller, body.bytes?);
    let turn = if body.len() > LARGE_BODY_BYTES { app.large_bodies.acquire_owned().await.ok() } else { None };
    let work = move || {
        let _turn = turn;
        let mut fields = Fields::parse(&body)?;
        let name = fields.take::<String>("model", "a string")?.filter(|name| !name.is_empty());
        let pool = app.cluster.pool(name.as_deref(), &caller)?;
        let fields = &mut fields.over(pool.model.request_defaults.clone());
        work(pool, fields)
    };
    spawn_blocking(work).await.map_err(ApiError::internal)?
}
