//! The layer that finds out who is calling.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use reprise_control_plane::{Directory, KeyHash, Tenant};

use super::Gateway;
use super::authorize::Audience;
use super::caller::{Caller, Credential, Role};
use crate::error::ApiError;

/// Every request that it passes on has a [`Caller`], unless the route is for anyone.
pub async fn authenticate(
    State(gateway): State<Arc<Gateway>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if Audience::of(request.uri().path()) != Audience::Anyone {
        if gateway.check_ready().is_err() {
            gateway.await_directory(|_| true).await;
        }
        let caller = gateway.with_directory(|directory| gateway.identify(directory, request.headers()))??;
        request.extensions_mut().insert(caller);
    }
    Ok(next.run(request).await)
}

impl Gateway {
    fn identify(&self, directory: &Directory, headers: &HeaderMap) -> Result<Caller, ApiError> {
        if self.keys.is_empty() && !directory.has_had_tenants() {
            return Ok(Caller::built_in(Tenant::default_one(), Role::Admin, Credential::None));
        }
        let keys = [
            headers.get(AUTHORIZATION).and_then(bearer),
            headers.get("x-api-key").map(HeaderValue::as_bytes),
        ];
        let refusal = |code, message| ApiError::new(StatusCode::UNAUTHORIZED, code, message);
        if keys == [None, None] {
            return Err(refusal(
                "missing_api_key",
                "a key is needed, in `Authorization: Bearer` or `x-api-key`",
            ));
        }
        // Some clients fill both headers, one of them with a placeholder.
        let caller = keys.into_iter().flatten().find_map(|key| self.holder(directory, KeyHash::of(key)));
        caller.ok_or_else(|| refusal("invalid_api_key", "the key is unknown or has been revoked"))
    }

    /// Only hashes are compared, so the time that it takes tells nothing of a key.
    fn holder(&self, directory: &Directory, hash: KeyHash) -> Option<Caller> {
        if let Some(&role) = self.keys.get(&hash) {
            let tenant = if role == Role::Admin { Tenant::admin() } else { Tenant::default_one() };
            return Some(Caller::built_in(tenant, role, Credential::OfFlag(hash.id())));
        }
        let tenant = directory.holder(&hash)?.clone();
        let key = Credential::Stored(hash, self.directory.subscribe());
        Some(Caller { cache: directory.cache_of(&tenant), tenant, role: Role::Tenant, key })
    }
}

fn bearer(value: &HeaderValue) -> Option<&[u8]> {
    let (scheme, key) = value.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| key.trim_ascii())
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::body::Body;
    use reprise_control_plane::EmbeddedStore;
    use tower::ServiceExt;

    use super::*;
    use crate::Access;

    #[tokio::test(start_paused = true)]
    async fn nobody_is_served_until_the_keys_have_been_read() {
        let gateway = Gateway::new(Access::default(), Arc::new(EmbeddedStore::default()));
        let routes: Router = gateway.guard(Router::new().fallback(async || "served"));
        let status = async || {
            let request = Request::get("/v1/models").body(Body::empty()).unwrap();
            routes.clone().oneshot(request).await.unwrap().status()
        };
        assert_eq!(status().await, StatusCode::SERVICE_UNAVAILABLE);
        tokio::spawn(gateway.clone().run());
        assert_eq!(status().await, StatusCode::OK);
    }
}
