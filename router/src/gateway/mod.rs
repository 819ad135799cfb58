//! Who may do what, and how much of it.
//!
//! Four layers stand before every route, each with one job. Limits and usage need a request's token
//! counts, so the generating handler asks for a [`Meter`] once it has them.

mod authenticate;
mod authorize;
mod caller;
mod cors;
mod meter;
mod web_pages;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::middleware::from_fn_with_state;
use jiff::civil::Date;
use jiff::tz::Offset;
use reprise_control_plane::{Accounts, Directory, KeyHash, Ledger, Registry, Store};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::error::ApiError;
pub use caller::{Caller, Role};
pub use meter::Meter;

/// What a router that is killed can lose of the usage.
const FLUSH_INTERVAL: Duration = Duration::from_secs(5);
/// How long a request, or a router that is stopping, waits for the store.
const STORE_PATIENCE: Duration = Duration::from_secs(2);

/// What the operator has set on this router. By default it needs no key, and is for this host alone.
#[derive(Clone, Default)]
pub struct Access {
    pub keys: Vec<(String, Role)>,
    /// Whether callers with no key are welcome under any host name, for as long as no key is set.
    pub is_open_to_all: bool,
    /// Web origins whose pages may call, or `*`.
    pub origins: Vec<String>,
    /// Whether the store outlasts the process. If not, no tenant can be added.
    pub is_durable: bool,
}

pub struct Gateway {
    /// Those of the flags.
    keys: HashMap<KeyHash, Role>,
    is_open_to_all: bool,
    origins: Vec<String>,
    is_durable: bool,
    /// `None` until the store has been read.
    directory: watch::Sender<Option<Directory>>,
    accounts: Accounts,
    pub ledger: Ledger,
    store: Arc<dyn Store>,
}

impl Gateway {
    pub fn new(access: Access, store: Arc<dyn Store>) -> Arc<Self> {
        let Access { keys, is_open_to_all, origins, is_durable } = access;
        Arc::new(Self {
            keys: keys.into_iter().map(|(key, role)| (KeyHash::of(key.as_bytes()), role)).collect(),
            is_open_to_all,
            origins,
            is_durable,
            directory: watch::Sender::new(None),
            accounts: Accounts::new(store.clone()),
            ledger: Ledger::new(store.clone()),
            store,
        })
    }

    /// Puts the layers before every route of `routes`. A request meets them from the last to the first.
    pub fn guard<S: Clone + Send + Sync + 'static>(self: &Arc<Self>, routes: Router<S>) -> Router<S> {
        routes
            .layer(from_fn_with_state(self.clone(), authorize::authorize))
            .layer(from_fn_with_state(self.clone(), web_pages::keep_out))
            .layer(from_fn_with_state(self.clone(), authenticate::authenticate))
            .layer(tower::util::option_layer(cors::layer(&self.origins)))
    }

    /// Follows the store and writes usage to it, for ever.
    pub async fn run(self: Arc<Self>) {
        let follow = Directory::follow(self.store.clone(), self.directory.clone());
        tokio::join!(follow, self.accounts.follow(), self.prune_accounts(), self.write_usage());
    }

    /// For a router that has finished its replies.
    pub async fn close(&self) {
        let (flushed, _late) = tokio::join!(
            timeout(STORE_PATIENCE, self.ledger.flush(today())),
            timeout(STORE_PATIENCE, self.accounts.close())
        );
        if !matches!(flushed, Ok(Ok(()))) {
            warn!("stopping with the latest usage unwritten: the store is out of reach");
        }
    }

    pub fn check_ready(&self) -> Result<(), ApiError> {
        self.with_directory(|_| ())
    }

    pub fn with_directory<T>(&self, read: impl FnOnce(&Directory) -> T) -> Result<T, ApiError> {
        let unread = || ApiError::unavailable("the list of keys has yet to be read");
        self.directory.borrow().as_ref().map(read).ok_or_else(unread)
    }

    /// Gives this router a moment to hear of a change, so that whoever made it can rely on it here.
    pub async fn await_directory(&self, shows: impl Fn(&Directory) -> bool) {
        let mut directory = self.directory.subscribe();
        let _late =
            timeout(STORE_PATIENCE, directory.wait_for(|view| view.as_ref().is_some_and(&shows))).await;
    }

    /// The way to change tenants and keys, where such changes can be kept and undone.
    pub fn registry(&self) -> Result<Registry, ApiError> {
        if !self.has(Role::Admin) {
            // The first tenant would close the server, with nobody able to administer it.
            return Err(ApiError::forbidden(
                "no_admin_key",
                "tenants need a server started with REPRISE_ADMIN_KEY",
            ));
        }
        if !self.is_durable {
            let problem =
                "tenants need a server started with --state-dir, or they would be lost when it stops";
            return Err(ApiError::forbidden("no_state_dir", problem));
        }
        Ok(Registry(self.store.clone()))
    }

    fn has(&self, role: Role) -> bool {
        self.keys.values().any(|&held| held == role)
    }

    async fn prune_accounts(&self) {
        let mut changes = self.directory.subscribe();
        while changes.changed().await.is_ok() {
            changes.borrow().iter().for_each(|directory| self.accounts.prune(directory));
        }
    }

    async fn write_usage(&self) {
        let mut failing = false;
        loop {
            sleep(FLUSH_INTERVAL).await;
            let flushed = self.ledger.flush(today()).await;
            if let (Err(error), false) = (&flushed, failing) {
                warn!(%error, "cannot write the usage; it is kept until that works again");
            }
            failing = flushed.is_err();
        }
    }
}

pub fn today() -> Date {
    Offset::UTC.to_datetime(jiff::Timestamp::now()).date()
}
