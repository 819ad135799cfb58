//! The load generator: plays a scenario against an OpenAI-compatible server, and times the replies.

mod arrivals;
mod drive;
pub(crate) mod endpoint;
mod exchange;
mod metrics;
mod plan;
mod probe;
mod progress;
mod scenario;
mod sse;
mod sweep;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

pub use self::endpoint::{Endpoint, Http};
pub use self::plan::{Arrivals, Kind, Limits, Pace, Plan, Sizes, Span};
use self::probe::Server;
use self::scenario::Source;
use self::sweep::Sweep;
use crate::report::{Report, Run, Settings};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Ready once no more requests are to be sent.
type Stop<'a> = Shared<BoxFuture<'a, ()>>;

/// After `stop`, the requests in progress finish and the report covers what was sent.
pub async fn run(
    endpoint: impl Endpoint,
    plan: &Plan,
    stop: impl Future<Output = ()> + Send,
) -> Result<Report, Error> {
    let stop = stop.boxed().shared();
    let source = Source::open(plan)?;
    let server = tokio::select! {
        server = Server::probe(Arc::new(endpoint), plan) => Arc::new(server?),
        () = stop.clone() => return Err(Error("stopped before the server had answered".into())),
    };
    let scenario = source.describe(plan, server.ruler)?;
    let measure = async |pace| -> Result<Run, Error> {
        let workload = source.workload(plan, server.ruler)?;
        Ok(drive::drive(&server, workload, plan, pace, stop.clone()).await)
    };
    let pace = plan.pace.unwrap_or(source.usual_pace());
    let (run, sweep) = match pace {
        Pace::Rate(first) if plan.sweep => {
            let mut sweep = Sweep::new(first, plan.attainment);
            while let Some(rate) = sweep.next_rate() {
                let run = measure(Pace::Rate(rate)).await?;
                let is_cut_short = stop.clone().now_or_never().is_some();
                // Part of a step says nothing about its rate, but is better than no report.
                if !is_cut_short || sweep.is_empty() {
                    sweep.record(rate, run);
                }
                if is_cut_short {
                    break;
                }
            }
            let (run, sweep) = sweep.finish();
            (run, Some(sweep))
        }
        pace => (measure(pace).await?, None),
    };
    let settings = Settings {
        url: server.endpoint.address(),
        model: server.model.clone(),
        scenario,
        load: if sweep.is_some() { "a sweep of rates".into() } else { pace.to_string() },
        limits: plan.limits.describe(),
        seed: plan.seed,
    };
    Ok(Report::new(settings, run, sweep))
}
