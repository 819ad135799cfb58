//! The routes that describe the server. None of them shows anything of a request.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::Response;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::App;
use crate::cluster::ReplicaPool;
use crate::error::ApiError;
use crate::gateway::Caller;
use crate::overview::Overview;

#[derive(Deserialize)]
pub struct Parameters {
    model: Option<String>,
    fail_on_no_slot: Option<String>,
}

pub async fn health(State(app): State<App>) -> Result<Json<Value>, ApiError> {
    app.drain.check_ready()?;
    app.gateway.check_ready()?;
    if app.cluster.serving().is_empty() {
        return Err(ApiError::unavailable("no worker is ready"));
    }
    Ok(Json(json!({"status": "ok"})))
}

pub async fn live(State(app): State<App>) -> Result<Json<Value>, ApiError> {
    if (app.config.is_stuck)() {
        return Err(ApiError::unavailable("the engine is stuck"));
    }
    Ok(Json(json!({"status": "ok"})))
}

pub async fn overview(State(app): State<App>) -> Json<Overview> {
    Json(app.cluster.overview())
}

pub async fn metrics(State(app): State<App>) -> Response {
    app.metrics.report()
}

pub async fn models(State(app): State<App>, Extension(caller): Extension<Caller>) -> Json<Value> {
    let models = app.cluster.serving().into_iter().filter(|(name, _)| caller.may_use(name)).map(|(name, pool)| {
        json!({
            "id": name,
            "object": "model",
            "created": pool.model.created,
            "owned_by": "reprise",
            "meta": {"n_ctx": pool.context_size(), "n_vocab": pool.model.vocab_size, "replicas": pool.replica_count()},
        })
    });
    Json(json!({"object": "list", "data": Vec::from_iter(models)}))
}

pub async fn props(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    query: Result<Query<Parameters>, QueryRejection>,
) -> Result<Json<Value>, ApiError> {
    let (pool, _) = read(&app, &caller, query)?;
    let model = &pool.model;
    Ok(Json(json!({
        "default_generation_settings": {"params": model.default_settings, "n_ctx": pool.context_size()},
        "total_slots": pool.targets().iter().map(|target| target.slots()).sum::<u32>(),
        "model_alias": model.name,
        // Clients show it as the model's name, and have no business with the server's folders.
        "model_path": model.name,
        "modalities": {"vision": false, "audio": false},
        "endpoint_slots": true,
        "endpoint_props": false,
        "chat_template": model.template_source,
        "bos_token": model.bos_token,
        "eos_token": model.eos_token,
        "build_info": concat!("reprise ", env!("CARGO_PKG_VERSION")),
        "is_sleeping": false,
    })))
}

/// A slot owns nothing, so all there is to tell is how many of each replica's are taken.
pub async fn slots(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    query: Result<Query<Parameters>, QueryRejection>,
) -> Result<Json<Value>, ApiError> {
    let (pool, parameters) = read(&app, &caller, query)?;
    let mut slots = Vec::new();
    for target in pool.targets() {
        let running = target.load().running;
        for slot in 0..target.slots() {
            slots.push(json!({
                "id": slots.len(),
                "n_ctx": target.worker.context_size,
                "speculative": false,
                "is_processing": slot < running,
                "worker": target.worker.name,
                "replica": target.replica,
            }));
        }
    }
    if parameters.fail_on_no_slot.is_some() && slots.iter().all(|slot| slot["is_processing"] == true) {
        return Err(ApiError::unavailable("no slot is free"));
    }
    Ok(Json(slots.into()))
}

fn read(
    app: &App,
    caller: &Caller,
    query: Result<Query<Parameters>, QueryRejection>,
) -> Result<(Arc<ReplicaPool>, Parameters), ApiError> {
    let Query(parameters) = query.map_err(ApiError::invalid)?;
    Ok((app.cluster.pool(parameters.model.as_deref(), caller)?, parameters))
}
