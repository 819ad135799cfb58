//! Charges a request to its tenant's limits and usage as it runs.

use std::num::NonZeroU64;
use std::sync::Arc;

use reprise_control_plane::{Account, Counts, Exceeded, Limit, Reservation, Subject, Tally, Tenant};

use super::{Caller, Gateway, today};
use crate::error::ApiError;
use crate::generation::Job;
use crate::reply::Work;

/// The most that is reserved for a choice's reply. Agents ask for far more than they go on to use.
const REPLY_ESTIMATE: u64 = 256;

/// However the request ends, what it was last charged stands, and the rest of its reservation returns.
pub struct Meter {
    tally: Tally,
    /// `None` for a built-in tenant, which has no limits.
    reservation: Option<Reservation>,
}

impl Meter {
    /// Replaces any earlier charge.
    pub fn charge(&mut self, work: &Work) {
        let [prompt_tokens, cached_tokens, completion_tokens] =
            [work.prompt_tokens, work.cached_tokens, work.generated_tokens].map(|tokens| tokens as u64);
        self.tally.set(Counts { requests: 1, prompt_tokens, cached_tokens, completion_tokens });
        self.reservation.iter_mut().for_each(|held| held.set_used(Some(prompt_tokens + completion_tokens)));
    }

    pub fn waive(&mut self) {
        self.tally.set(Counts::default());
        self.reservation.iter_mut().for_each(|held| held.set_used(None));
    }
}

impl Gateway {
    /// Refuses a tenant that is over a limit already, before any time goes into its request.
    pub fn check_limits(&self, Caller { tenant, .. }: &Caller) -> Result<(), ApiError> {
        self.account(tenant)?.map_or(Ok(()), |account| account.check()).map_err(|over| refusal(tenant, over))
    }

    pub async fn meter(&self, job: &Job) -> Result<Meter, ApiError> {
        let tenant = &*job.caller.tenant;
        let reservation = match self.account(tenant)? {
            Some(account) => {
                Some(account.reserve(estimate(job)?).await.map_err(|over| refusal(tenant, over))?)
            }
            None => None,
        };
        let subject = Subject {
            day: today(),
            tenant: tenant.name.clone(),
            tenant_id: tenant.id,
            key: job.caller.key_id(),
            model: job.model().name.clone(),
        };
        Ok(Meter { tally: self.ledger.tally(subject), reservation })
    }

    fn account(&self, tenant: &Tenant) -> Result<Option<Arc<Account>>, ApiError> {
        self.with_directory(|directory| self.accounts.of(tenant, directory))
    }
}

fn estimate(job: &Job) -> Result<u64, ApiError> {
    let limit = job.caller.tenant.terms.limits.tokens_per_minute.map_or(u64::MAX, NonZeroU64::get);
    let prompt = job.prompt_tokens() as u64;
    if prompt > limit {
        let problem =
            format!("the prompt has {prompt} tokens, more than the limit of {limit} tokens a minute");
        return Err(ApiError::rate_limited(problem, None));
    }
    let reply = job.settings.max_tokens.map_or(REPLY_ESTIMATE, |most| REPLY_ESTIMATE.min(most.into()));
    Ok(limit.min(prompt + reply * job.choices() as u64))
}

fn refusal(tenant: &Tenant, Exceeded { limit, retry_after }: Exceeded) -> ApiError {
    let limit = match limit {
        Limit::RequestsPerMinute(count) => format!("{count} requests a minute"),
        Limit::TokensPerMinute(count) => format!("{count} tokens a minute"),
        Limit::Concurrency(count) => format!("{count} requests at once"),
    };
    ApiError::rate_limited(format!("tenant {:?} is at its limit of {limit}", tenant.name), Some(retry_after))
}
