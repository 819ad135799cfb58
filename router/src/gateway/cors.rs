//! The layer that lets the pages of chosen origins read replies.

use std::time::Duration;

use axum::http::{HeaderName, HeaderValue};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

const EXPOSED: [&str; 5] =
    ["retry-after", "x-request-id", "x-reprise-warning", "x-reprise-worker", "x-should-retry"];
const PREFLIGHT_LIFE: Duration = Duration::from_secs(600);

/// `None` if there are no origins. Cookies mean nothing here, so credentials are never allowed.
pub fn layer(origins: &[String]) -> Option<CorsLayer> {
    let allowed = match origins {
        [] => return None,
        _ if origins.iter().any(|origin| origin == "*") => AllowOrigin::any(),
        _ => AllowOrigin::list(origins.iter().filter_map(|origin| HeaderValue::from_str(origin).ok())),
    };
    let layer = CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(EXPOSED.map(HeaderName::from_static))
        .max_age(PREFLIGHT_LIFE);
    Some(layer)
}
