//! The layer that keeps each role to its routes.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;

use super::{Caller, Gateway, Role};
use crate::error::ApiError;

/// Whom a route is for. The admin may use them all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Anyone,
    Tenants,
    Scrapers,
    Admin,
}

impl Audience {
    /// A route that is not named here needs a key.
    pub fn of(path: &str) -> Self {
        match path {
            "/" | "/health" | "/health/live" | "/v1/health" => Self::Anyone,
            _ if path.starts_with("/assets/") => Self::Anyone,
            "/metrics" => Self::Scrapers,
            "/status" | "/admin" => Self::Admin,
            _ if path.starts_with("/admin/") => Self::Admin,
            _ => Self::Tenants,
        }
    }
}

pub async fn authorize(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (path, role) = (request.uri().path(), request.extensions().get::<Caller>().map(|caller| caller.role));
    let needed = match (Audience::of(path), role) {
        (Audience::Anyone, _)
        | (_, Some(Role::Admin))
        | (Audience::Tenants, Some(Role::Tenant))
        | (Audience::Scrapers, Some(Role::Scraper)) => return Ok(next.run(request).await),
        (Audience::Tenants, _) => "a tenant's key",
        (Audience::Scrapers, _) => "the scrape key or the admin key",
        (Audience::Admin, _) if gateway.has(Role::Admin) => "the admin key",
        (Audience::Admin, _) => "the admin key, and the server was started without REPRISE_ADMIN_KEY",
    };
    Err(ApiError::forbidden("forbidden", format!("{path} needs {needed}")))
}
