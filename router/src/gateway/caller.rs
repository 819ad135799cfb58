//! Who a request comes from, and what follows from that.

use std::sync::Arc;

use axum::http::StatusCode;
use reprise_control_plane::{Directory, Id, KeyHash, Tenant};
use reprise_proto::Owner;
use tokio::sync::watch;

use crate::error::ApiError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Admin,
    /// May read the metrics and nothing else.
    Scraper,
    Tenant,
}

#[derive(Clone)]
pub struct Caller {
    /// As it was when the request came.
    pub tenant: Arc<Tenant>,
    pub(super) role: Role,
    pub(super) key: Credential,
    pub(super) cache: Owner,
}

#[derive(Clone)]
pub(super) enum Credential {
    /// The server needs none.
    None,
    OfFlag(Id),
    Stored(KeyHash, watch::Receiver<Option<Directory>>),
}

impl Caller {
    pub(super) fn built_in(tenant: Tenant, role: Role, key: Credential) -> Self {
        Self { cache: tenant.private_cache(), tenant: Arc::new(tenant), role, key }
    }

    pub(super) fn key_id(&self) -> Option<Id> {
        match &self.key {
            Credential::None => None,
            Credential::OfFlag(id) => Some(*id),
            Credential::Stored(hash, _) => Some(hash.id()),
        }
    }

    /// Nothing in a request but the salt has a say in it.
    pub fn namespace(&self, salt: Option<&str>) -> Vec<u8> {
        self.cache.namespace(salt)
    }

    pub fn may_use(&self, model: &str) -> bool {
        self.tenant.terms.models.as_ref().is_none_or(|models| models.iter().any(|allowed| allowed == model))
    }

    /// The answer is the same whether or not there is such a model.
    pub fn check_model(&self, model: &str) -> Result<(), ApiError> {
        let Some(allowed) = self.tenant.terms.models.as_ref().filter(|_| !self.may_use(model)) else {
            return Ok(());
        };
        let problem = format!("tenant {:?} may not use {model:?}, only {allowed:?}", self.tenant.name);
        Err(ApiError::forbidden("model_not_allowed", problem))
    }

    /// Returns once the key has been revoked.
    pub async fn revoked(&mut self) -> ApiError {
        let Credential::Stored(hash, directory) = &mut self.key else { return std::future::pending().await };
        let _ =
            directory.wait_for(|view| view.as_ref().is_some_and(|view| view.holder(hash).is_none())).await;
        ApiError::new(StatusCode::UNAUTHORIZED, "invalid_api_key", "the key has been revoked")
    }
}
