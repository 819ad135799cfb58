//! A worker that is leaving gives its most recent chats to those that stay.

use std::time::Duration;

use reprise_control_plane::WorkerRecord;
use reprise_proto::{AdoptRequest, Client, Source};

use super::Tiers;
use crate::cache::Trail;

/// Enough for gigabytes, and little enough that a frozen peer leaves time to try the others.
const ADOPTION_LIMIT: Duration = Duration::from_secs(8);

struct Heir {
    client: Client,
    replica: u32,
    /// It has chats of its own, so it is given no more than half of what it can hold.
    room: u64,
}

/// Has `peers` pull `trails`, best first, from the replica that `source` names. Returns how many they took.
pub async fn hand_over(tiers: &Tiers, source: Source, trails: &[Trail], peers: &[WorkerRecord]) -> usize {
    let alike = peers.iter().filter(|peer| {
        peer.address != source.address
            && peer.model_id == tiers.model_id
            && peer.numerics_id == tiers.numerics_id
    });
    let mut heirs = Vec::new();
    for (peer, client) in alike.filter_map(|peer| Some((peer, (tiers.dialer)(&peer.address).ok()?))) {
        let replicas = (0..).zip(&peer.replicas);
        heirs.extend(replicas.map(|(replica, record)| Heir {
            client: client.clone(),
            replica,
            room: record.cache_capacity_tokens / 2,
        }));
    }
    let mut taken = 0;
    for trail in trails {
        heirs.sort_by_key(|heir| heir.room);
        while let Some(heir) = heirs.last_mut().filter(|heir| heir.room >= trail.tokens.len() as u64) {
            if heir.adopt(trail, &source).await.is_some() {
                taken += 1;
                break;
            }
            // It is leaving too, or gone.
            heirs.pop();
        }
    }
    taken
}

impl Heir {
    async fn adopt(&mut self, trail: &Trail, source: &Source) -> Option<()> {
        for &anchor in &trail.anchors {
            let request = AdoptRequest {
                replica: self.replica,
                namespace: trail.namespace.to_vec(),
                tokens: trail.tokens[..anchor].to_vec(),
                source: Some(Source { position: anchor as u32, ..source.clone() }),
            };
            tokio::time::timeout(ADOPTION_LIMIT, self.client.adopt(request)).await.ok()?.ok()?;
        }
        self.room -= trail.tokens.len() as u64;
        Some(())
    }
}
