//! Reading the chunks of a position, from memory or from an offload tier.

use std::sync::Arc;

use futures::TryStreamExt;
use futures::stream::{self, BoxStream, StreamExt};
use reprise_proto::PullChunk;
use tonic::Status;

use super::{OffloadTier, Tiers, on};
use crate::cache::{CacheChunk, Item, Namespace};

const CHUNK_BYTES: usize = 1 << 20;

/// A position: the end of some tokens.
#[derive(Clone)]
pub struct Prefix {
    pub namespace: Namespace,
    pub tokens: Arc<[u32]>,
}

/// The bytes of items end to end, cut anywhere.
pub type Bytes = BoxStream<'static, Result<Vec<u8>, Status>>;

impl Tiers {
    /// For a peer. Each chunk is read only when the one before has been taken.
    pub async fn export(
        &self,
        prefix: Prefix,
        first_page: usize,
    ) -> Result<BoxStream<'static, Result<PullChunk, Status>>, Status> {
        let turn = self.exports.clone().acquire_owned().await;
        let (tiers, probe) = (self.clone(), prefix.clone());
        let cache_chunks = self.footprint.cache_chunks(first_page, prefix.tokens.len());
        let in_memory =
            self.mailbox.call(move |replica| replica.cache().locate(&probe.namespace, &probe.tokens, &[]));
        let bytes = match in_memory.await? {
            Some(_) => stream::iter(cache_chunks)
                .then(move |cache_chunk| tiers.clone().read_memory(prefix.clone(), cache_chunk.items))
                .boxed(),
            None => {
                let mut offload_tiers = self.offloaded(&prefix.namespace, &prefix.tokens).await.into_iter();
                let (tier, _) = offload_tiers
                    .find(|&(_, position)| position == prefix.tokens.len())
                    .ok_or_else(not_cached)?;
                read_tier(tier, &prefix, &cache_chunks)
            }
        };
        let chunks = bytes.map_ok(move |bytes| {
            let _held_by_the_stream = &turn;
            let starts = (0..bytes.len()).step_by(CHUNK_BYTES);
            let chunk = move |start: usize| PullChunk {
                data: bytes[start..bytes.len().min(start + CHUNK_BYTES)].to_vec(),
            };
            stream::iter(starts.map(chunk).map(Ok))
        });
        Ok(chunks.try_flatten().boxed())
    }

    pub(super) async fn read_memory(self, prefix: Prefix, items: Vec<Item>) -> Result<Vec<u8>, Status> {
        // Allocated here, so that the replica's thread only copies.
        let mut bytes = vec![0; self.footprint.transfer_bytes(&items)];
        let read = self.mailbox.call(move |replica| {
            replica.read(&prefix.namespace, &prefix.tokens, &items, &mut bytes).map(|()| bytes)
        });
        read.await?
    }
}

pub(super) fn read_tier(tier: Arc<OffloadTier>, prefix: &Prefix, cache_chunks: &[CacheChunk]) -> Bytes {
    let files = tier.files(&prefix.namespace, &prefix.tokens, cache_chunks);
    let read = move |files: Vec<_>| {
        let tier = tier.clone();
        async move { on(&tier, move |tier| tier.read(&files).ok()).await.flatten().ok_or_else(not_cached) }
    };
    stream::iter(files).map(read).buffered(2).boxed()
}

pub fn not_cached() -> Status {
    Status::not_found("the position is no longer cached")
}
