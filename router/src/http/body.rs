//! Reads a request's body, and finds the model that it is for.

use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use futures::TryStreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use super::App;
use crate::cluster::ReplicaPool;
use crate::error::ApiError;
use crate::gateway::Caller;
use crate::parse::Fields;

const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_UPLOAD_TIME: Duration = Duration::from_secs(120);
const LARGE_BODY_BYTES: usize = 256 << 10;
const LARGE_BODIES_AT_ONCE: usize = 2;
const ROOM_BYTES: usize = 512 << 20;

/// Parsing and tokenizing take many times a body's size in memory, so large bodies take turns, and only so
/// much of them may wait. Small ones never wait behind them.
#[derive(Clone)]
pub struct LargeBodies {
    turns: Arc<Semaphore>,
    room: Arc<Semaphore>,
}

impl Default for LargeBodies {
    fn default() -> Self {
        Self { turns: Semaphore::new(LARGE_BODIES_AT_ONCE).into(), room: Semaphore::new(ROOM_BYTES).into() }
    }
}

impl LargeBodies {
    async fn receive(&self, body: axum::body::Body) -> Result<(Vec<u8>, OwnedSemaphorePermit), ApiError> {
        let claim = |bytes: usize| {
            let room = self.room.clone().try_acquire_many_owned(bytes as u32);
            room.map_err(|_| ApiError::unavailable("too many large requests are waiting to be read"))
        };
        let mut bytes = Vec::with_capacity(MAX_BODY_BYTES.min(body.size_hint().lower() as usize));
        let (mut parts, mut room) = (body.into_data_stream(), claim(0)?);
        while let Some(part) = parts.try_next().await.map_err(ApiError::invalid)? {
            let length = bytes.len() + part.len();
            if length > MAX_BODY_BYTES {
                let message = format!("the body is over the limit of {MAX_BODY_BYTES} bytes");
                return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message));
            }
            room.merge(claim(length.saturating_sub(LARGE_BODY_BYTES) - room.num_permits())?);
            bytes.extend_from_slice(&part);
        }
        Ok((bytes, room))
    }
}

pub struct Body {
    pub caller: Caller,
    pub bytes: Result<Vec<u8>, ApiError>,
    room: Option<OwnedSemaphorePermit>,
}

impl FromRequest<App> for Body {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &App) -> Result<Self, ApiError> {
        let caller = request
            .extensions()
            .get()
            .cloned()
            .ok_or_else(|| ApiError::internal("the route has no caller"))?;
        let received = tokio::time::timeout(MAX_UPLOAD_TIME, app.large_bodies.receive(request.into_body()));
        let received = received.await.unwrap_or_else(|_| {
            let message = format!("the body did not arrive within {} s", MAX_UPLOAD_TIME.as_secs());
            Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "body_too_slow", message))
        });
        Ok(match received {
            Ok((bytes, room)) => Self { caller, bytes: Ok(bytes), room: Some(room) },
            Err(error) => Self { caller, bytes: Err(error), room: None },
        })
    }
}

/// Runs `work` off the async threads.
pub async fn read<T: Send + 'static>(
    app: App,
    body: Body,
    work: impl FnOnce(Arc<ReplicaPool>, &mut Fields) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let (caller, room, body, turns) = (body.caller, body.room, body.bytes?, app.large_bodies.turns);
    let turn = if body.len() > LARGE_BODY_BYTES { turns.acquire_owned().await.ok() } else { None };
    let work = move || {
        let _held = (room, turn);
        let mut fields = Fields::parse(&body)?;
        // Its memory is in cache, and the next stage can use it.
        drop(body);
        let name = fields.take::<String>("model", "a string")?.filter(|name| !name.is_empty());
        let pool = app.cluster.pool(name.as_deref(), &caller)?;
        let fields = &mut fields.over(pool.model.request_defaults.clone());
        work(pool, fields)
    };
    spawn_blocking(work).await.map_err(ApiError::internal)?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn large_bodies_are_refused_while_others_fill_the_room_and_small_ones_never() {
        let bodies =
            LargeBodies { room: Semaphore::new(3 * LARGE_BODY_BYTES).into(), ..LargeBodies::default() };
        let receive = |units| bodies.receive(vec![b' '; units * LARGE_BODY_BYTES].into());
        let waiting = receive(4).await.unwrap();
        assert_eq!(receive(2).await.unwrap_err().code, "unavailable");
        assert!(receive(1).await.is_ok());
        drop(waiting);
        assert!(receive(2).await.is_ok());
    }
}
