//! The admin API: tenants, keys and usage.

mod terms;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{delete, get, patch, post};
use axum::{Json, Router};
use jiff::civil::Date;
use reprise_control_plane::{Directory, Id, RegistryError, Subject, Tenant, Terms};
use serde::Deserialize;
use tracing::info;

use super::App;
use super::body::Body;
use crate::admin::{KeyOverview, NewKey, TenantOverview, Tenants, Usage, UsageOverview};
use crate::error::ApiError;
use crate::gateway::today;
use crate::parse::Fields;

const MAX_LABEL_BYTES: usize = 200;

type Name = Result<Path<String>, PathRejection>;
type Reply<T> = Result<Json<T>, ApiError>;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/admin/tenants", get(list).post(add))
        .route("/admin/tenants/{name}", patch(update).delete(remove))
        .route("/admin/keys", post(create_key))
        .route("/admin/keys/{id}", delete(revoke_key))
        .route("/admin/usage", get(usage))
}

async fn list(State(app): State<App>) -> Reply<Tenants> {
    app.gateway.with_directory(|directory| {
        let overview = |tenant: &Tenant| TenantOverview { tenant: tenant.clone(), keys: Vec::new() };
        let mut tenants = Vec::from_iter(directory.tenants().map(|tenant| overview(tenant)));
        for key in directory.keys() {
            let place = tenants.partition_point(|overview| overview.tenant.name < key.tenant);
            tenants[place].keys.push(key.clone().into());
        }
        Json(Tenants { tenants })
    })
}

async fn add(State(app): State<App>, body: Body) -> Reply<Tenant> {
    let (registry, mut fields) = (app.gateway.registry()?, Fields::parse(&body.bytes?)?);
    let name = fields.require("name", "a string")?;
    let tenant = registry.add(name, terms::amend(Terms::default(), &fields.into_given())?).await?;
    info!(tenant = tenant.name, "added a tenant");
    published(&app, tenant).await
}

async fn update(State(app): State<App>, name: Name, body: Body) -> Reply<Tenant> {
    let (registry, changes) = (app.gateway.registry()?, Fields::parse(&body.bytes?)?.into_given());
    let tenant =
        registry.update(&name.map_err(ApiError::invalid)?, |old| terms::amend(old, &changes)).await?;
    info!(tenant = tenant.name, "updated a tenant");
    published(&app, tenant).await
}

async fn published(app: &App, tenant: Tenant) -> Reply<Tenant> {
    app.gateway.await_directory(|view| view.tenant(&tenant.name).is_some_and(|seen| **seen == tenant)).await;
    Ok(Json(tenant))
}

async fn remove(State(app): State<App>, name: Name) -> Reply<Tenant> {
    let tenant = app.gateway.registry()?.remove(&name.map_err(ApiError::invalid)?).await?;
    info!(tenant = tenant.name, "removed a tenant");
    app.gateway.await_directory(|view| view.current(&tenant.name, tenant.id).is_none()).await;
    Ok(Json(tenant))
}

async fn create_key(State(app): State<App>, body: Body) -> Reply<NewKey> {
    let (registry, mut fields) = (app.gateway.registry()?, Fields::parse(&body.bytes?)?);
    let tenant = fields.require::<String>("tenant", "a string")?;
    let label = fields.take::<String>("label", "a string")?;
    if label.as_ref().is_some_and(|label| label.len() > MAX_LABEL_BYTES) {
        return Err(ApiError::field("label", format!("is over the limit of {MAX_LABEL_BYTES} bytes")));
    }
    let (key, record) = registry.create_key(&tenant, label).await?;
    let overview = KeyOverview::from(record);
    info!(tenant, key = %overview.id, "created a key");
    app.gateway.await_directory(|view| view.key(overview.id).is_some()).await;
    Ok(Json(NewKey { key, overview }))
}

async fn revoke_key(State(app): State<App>, id: Name) -> Reply<KeyOverview> {
    let id: Id = id.map_err(ApiError::invalid)?.parse().map_err(ApiError::invalid)?;
    let key = app.gateway.registry()?.revoke_key(id).await?;
    info!(tenant = key.tenant, key = %id, "revoked a key");
    app.gateway.await_directory(|view| view.key(id).is_none()).await;
    Ok(Json(key.into()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Filter {
    tenant: Option<String>,
    from: Option<Date>,
    to: Option<Date>,
}

async fn usage(State(app): State<App>, filter: Result<Query<Filter>, QueryRejection>) -> Reply<Usage> {
    let Query(Filter { tenant, from, to }) = filter.map_err(ApiError::invalid)?;
    let (from, to) = (from.unwrap_or(Date::ZERO), to.unwrap_or_else(today));
    let mut rows = app.gateway.ledger.report(from, to).await.map_err(RegistryError::from)?;
    rows.retain(|row| tenant.as_ref().is_none_or(|tenant| *tenant == row.subject.tenant));
    app.gateway.with_directory(|directory| {
        let usage =
            rows.into_iter().map(|row| UsageOverview { removed: is_removed(&row.subject, directory), row });
        Json(Usage { usage: usage.collect() })
    })
}

fn is_removed(Subject { tenant, tenant_id, .. }: &Subject, directory: &Directory) -> bool {
    !Tenant::is_built_in(tenant) && directory.current(tenant, *tenant_id).is_none()
}

impl From<RegistryError> for ApiError {
    fn from(error: RegistryError) -> Self {
        match error {
            RegistryError::BadName(_) => Self::invalid(error),
            RegistryError::NameTaken(_) => Self::new(StatusCode::CONFLICT, "tenant_exists", error),
            RegistryError::NoSuchTenant(_) => Self::new(StatusCode::NOT_FOUND, "tenant_not_found", error),
            RegistryError::NoSuchKey(_) => Self::new(StatusCode::NOT_FOUND, "key_not_found", error),
            RegistryError::Store(_) => Self::unavailable(error),
        }
    }
}
