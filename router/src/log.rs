//! One log line for each request, however it ends. It holds none of the request's text.

use std::time::Instant;

use tracing::info;

use crate::reply::Work;

/// Writes its line when dropped.
pub struct RequestLog {
    request_id: String,
    route: &'static str,
    started: Instant,
    /// A finish reason or an error's code.
    pub outcome: &'static str,
    pub work: Work,
}

impl RequestLog {
    pub fn new(request_id: String, route: &'static str) -> Self {
        Self { request_id, route, started: Instant::now(), outcome: "cancelled", work: Work::default() }
    }
}

impl Drop for RequestLog {
    fn drop(&mut self) {
        info!(
            id = %self.request_id,
            route = %self.route,
            outcome = %self.outcome,
            worker = ?self.work.worker,
            replica = self.work.replica,
            prompt = self.work.prompt_tokens,
            expected = self.work.expected_tokens,
            matched = self.work.matched_tokens,
            resumed = self.work.cached_tokens,
            miss = self.work.miss_reason(),
            generated = self.work.generated_tokens,
            moves = Some(self.work.moves).filter(|&moves| moves > 0),
            ms = self.started.elapsed().as_millis(),
            "request"
        );
    }
}
