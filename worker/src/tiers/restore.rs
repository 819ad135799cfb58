//! Bringing a position into memory from an offload tier or from a peer, when that beats evaluating it.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use reprise_proto::{Figures, PullRequest, Source};
use reprise_telemetry::KeyValue;
use tonic::Status;
use tracing::debug;

use super::export::{Bytes, Prefix, read_tier};
use super::{Level, OffloadTier, Tiers};
use crate::cache::{CacheChunk, Footprint, Namespace};
use crate::record::Trace;
use crate::replica::{Job, Replica};

/// A disk or a peer that is silent for this long is given up on.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
enum Origin {
    Local(Arc<OffloadTier>),
    Peer(Source),
}

impl Origin {
    fn name(&self) -> &str {
        match self {
            Self::Local(tier) => tier.level().name(),
            Self::Peer(source) => &source.address,
        }
    }

    fn is_host(&self) -> bool {
        matches!(self, Self::Local(tier) if tier.level() == Level::Host)
    }

    fn count(&self, figures: &mut Figures, bytes: usize) {
        match self {
            Self::Local(_) if self.is_host() => figures.bytes_from_host += bytes as u64,
            Self::Local(_) => figures.bytes_from_disk += bytes as u64,
            Self::Peer(_) => figures.bytes_from_peers += bytes as u64,
        }
    }
}

/// A position that could be had from somewhere.
#[derive(Clone)]
struct Offer {
    origin: Origin,
    position: usize,
}

impl Tiers {
    /// Submits `job`, after restoring what is worth restoring of its prompt.
    pub async fn submit(self, job: Job, source: Option<Source>) -> Result<(), Status> {
        let reusable = if job.skip_cache { &[] } else { &job.prompt[..job.prompt.len() - 1] };
        let offers = self.offers(&job.namespace, reusable, source).await;
        // Asking and submitting in one call spares most requests a second wait for the end of a step.
        let footprint = self.footprint;
        let tempting = offers.clone();
        let held_back = self.mailbox.call(move |replica| {
            if tempting
                .iter()
                .any(|offer| consider(offer, footprint, replica, &job.namespace, &job.prompt).is_some())
            {
                return Some(job);
            }
            replica.submit(job);
            None
        });
        let Some(job) = held_back.await? else { return Ok(()) };
        self.restore_best(&job.namespace, &job.prompt, offers, &job.trace, || job.reply.is_cancelled()).await;
        self.mailbox.post(|replica| replica.submit(job)).await
    }

    /// Pulls the end of `tokens` from a worker that is about to leave.
    pub async fn adopt(self, namespace: Namespace, tokens: Vec<u32>, source: Source) {
        let offer = Offer { origin: Origin::Peer(source), position: tokens.len() };
        self.restore_best(&namespace, &tokens, vec![offer], &Trace::default(), || false).await;
    }

    /// Deepest first, and the nearer of two that are as deep.
    async fn offers(&self, namespace: &Namespace, tokens: &[u32], source: Option<Source>) -> Vec<Offer> {
        let offloaded = self.offloaded(namespace, tokens).await.into_iter();
        let mut offers =
            Vec::from_iter(offloaded.map(|(tier, position)| Offer { origin: Origin::Local(tier), position }));
        offers.extend(
            source.map(|source| Offer { position: source.position as usize, origin: Origin::Peer(source) }),
        );
        offers.retain(|offer| (1..=tokens.len()).contains(&offer.position));
        offers.sort_by_key(|offer| std::cmp::Reverse(offer.position));
        offers
    }

    async fn restore_best(
        &self,
        namespace: &Namespace,
        tokens: &[u32],
        offers: Vec<Offer>,
        Trace { request_id: id, span }: &Trace,
        is_cancelled: impl Fn() -> bool,
    ) {
        let _turn = self.restores.acquire().await;
        for offer in offers {
            let prefix = Prefix { namespace: namespace.clone(), tokens: tokens[..offer.position].into() };
            let span = span.child("restore");
            span.describe(|| [KeyValue::new("reprise.origin", offer.origin.name().to_owned())]);
            match self.restore(&prefix, &offer, &is_cancelled).await {
                Ok(()) => debug!(%id, origin = offer.origin.name(), position = offer.position, "restored"),
                Err(status) => {
                    span.fail(format_args!("{:?}", status.code()));
                    debug!(%id, origin = offer.origin.name(), cause = status.message(), "cannot restore");
                    let _ = self
                        .mailbox
                        .call(move |replica| replica.cache().abandon(&prefix.namespace, &prefix.tokens))
                        .await;
                }
            }
        }
    }

    async fn restore(
        &self,
        prefix: &Prefix,
        offer: &Offer,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<(), Status> {
        let (footprint, probe, asked) = (self.footprint, prefix.clone(), offer.clone());
        let wanted = self
            .mailbox
            .call(move |replica| consider(&asked, footprint, replica, &probe.namespace, &probe.tokens));
        let Some((first_page, cache_chunks)) = wanted.await? else { return Ok(()) };
        let mut stream = match &offer.origin {
            Origin::Local(tier) => read_tier(tier.clone(), prefix, &cache_chunks),
            Origin::Peer(source) => in_time(self.pull(source, prefix, first_page)).await??,
        };
        let mut bytes = Vec::new();
        for cache_chunk in cache_chunks {
            let length = footprint.transfer_bytes(&cache_chunk.items);
            while bytes.len() < length {
                let more = in_time(stream.try_next())
                    .await??
                    .ok_or_else(|| Status::data_loss("the transfer was cut short"))?;
                if bytes.is_empty() { bytes = more } else { bytes.extend(more) }
            }
            if is_cancelled() {
                return Err(Status::cancelled("the request was cancelled"));
            }
            let (prefix, origin, rest) = (prefix.clone(), offer.origin.clone(), bytes.split_off(length));
            let own = std::mem::replace(&mut bytes, rest);
            self.mailbox
                .call(move |replica| {
                    replica.note(|figures| origin.count(figures, length));
                    replica.write(&prefix.namespace, &prefix.tokens, &cache_chunk, &own)
                })
                .await??;
        }
        Ok(())
    }

    async fn pull(&self, source: &Source, prefix: &Prefix, first_page: usize) -> Result<Bytes, Status> {
        let request = PullRequest {
            model_id: self.model_id.clone(),
            numerics_id: self.numerics_id.clone(),
            replica: source.replica,
            namespace: prefix.namespace.to_vec(),
            tokens: prefix.tokens.to_vec(),
            first_page: first_page as u32,
        };
        let chunks = (self.dialer)(&source.address)?.pull(request).await?.into_inner();
        Ok(chunks.map_ok(|chunk| chunk.data).boxed())
    }
}

/// The first page and the chunks to fetch, if it is worth it.
fn consider(
    offer: &Offer,
    footprint: Footprint,
    replica: &mut Replica,
    namespace: &Namespace,
    tokens: &[u32],
) -> Option<(usize, Vec<CacheChunk>)> {
    let local = replica.cache().find(namespace, &tokens[..offer.position]).resumption;
    let speeds = if offer.origin.is_host() { replica.speeds.within_host() } else { replica.speeds };
    let first_page = footprint.first_page_to_fetch(local, offer.position, speeds)?;
    Some((first_page, footprint.cache_chunks(first_page, offer.position)))
}

async fn in_time<T>(future: impl Future<Output = T>) -> Result<T, Status> {
    tokio::time::timeout(SILENCE_LIMIT, future)
        .await
        .map_err(|_| Status::deadline_exceeded("the source has gone silent"))
}
