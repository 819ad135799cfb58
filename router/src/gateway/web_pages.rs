//! The layer that keeps web pages from using a server that needs no key.
//!
//! Any page can have its visitor's browser post a form to this host, which CORS does not prevent. It can
//! also point a name of its own at this host, and then counts as the server's own origin (DNS rebinding).

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::Response;

use super::{Caller, Gateway};
use crate::error::ApiError;

pub async fn keep_out(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if request.extensions().get::<Caller>().is_some_and(|caller| caller.key_id().is_none()) {
        gateway.check_source(&request)?;
    }
    Ok(next.run(request).await)
}

impl Gateway {
    fn check_source(&self, request: &Request) -> Result<(), ApiError> {
        let header =
            |name| request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let host =
            request.uri().authority().map(|host| host.as_str().into()).or(header(HOST)).unwrap_or_default();
        let is_our_name = host.is_empty() || host.parse().is_ok_and(|host| cannot_be_rebound(&host));
        if !is_our_name && !self.is_open_to_all {
            let problem = format!("a server with no key answers to the name {host:?} only with --no-auth");
            return Err(ApiError::forbidden("host_not_allowed", problem));
        }
        // Browsers name the origin with every request that can change anything.
        let Some(origin) = header(ORIGIN) else { return Ok(()) };
        let is_our_page = is_our_name && origin.split_once("://").is_some_and(|(_, name)| name == host);
        if is_our_page || self.origins.iter().any(|allowed| allowed == "*" || *allowed == origin) {
            return Ok(());
        }
        let problem = format!("a server with no key takes requests from {origin:?} only with --cors-origins");
        Err(ApiError::forbidden("origin_not_allowed", problem))
    }
}

/// Whether it is an address, or a name that nobody can register in the public DNS.
fn cannot_be_rebound(host: &Authority) -> bool {
    let name = host.host().to_ascii_lowercase();
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || name.rsplit_once('.').is_none_or(|(_, top)| matches!(top, "localhost" | "internal"))
}
