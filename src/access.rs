//! Refuses to start a router that anyone on the network could use by accident.

use anyhow::{Result, ensure};
use reprise_control_plane::{Directory, Store};
use reprise_router::Access;
use reprise_tls::Listener;

pub async fn check_exposure(access: &Access, listener: &Listener, store: &dyn Store) -> Result<()> {
    let address = listener.local_addr()?.ip();
    let is_covered = address.to_canonical().is_loopback() || access.is_open_to_all || !access.keys.is_empty();
    ensure!(
        is_covered || Directory::read(store).await?.has_had_tenants(),
        "listening on {address} would let anyone on the network in: \
         set --api-key or REPRISE_ADMIN_KEY, or give --no-auth"
    );
    Ok(())
}
