//! The routes that lend out a model's tokenizer and chat template.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Value, json};

use super::App;
use super::body::{self, Body};
use crate::error::ApiError;
use crate::parse;

#[derive(Serialize)]
struct Tokens<T> {
    tokens: Vec<T>,
}

#[derive(Serialize)]
struct TokenWithPiece<'a> {
    id: u32,
    piece: Piece<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Piece<'a> {
    Text(&'a str),
    Bytes(&'a [u8]),
}

pub async fn tokenize(State(app): State<App>, body: Body) -> Result<Response, ApiError> {
    body::read(app, body, |pool, fields| {
        let tokenizer = &pool.model.tokenizer;
        let text = fields.require::<String>("content", "a string")?;
        let mut tokens = match fields.flag("parse_special")?.unwrap_or(true) {
            true => tokenizer.encode(&text, false),
            false => tokenizer.encode_plain(&text),
        }
        .map_err(ApiError::invalid)?;
        if fields.flag("add_special")?.unwrap_or(false) {
            tokenizer.add_bos(&mut tokens);
        }
        if !fields.flag("with_pieces")?.unwrap_or(false) {
            return Ok(Json(Tokens { tokens }).into_response());
        }
        let with_piece = |id| {
            let bytes = tokenizer.token_bytes(id);
            TokenWithPiece { id, piece: str::from_utf8(bytes).map_or(Piece::Bytes(bytes), Piece::Text) }
        };
        Ok(Json(Tokens { tokens: tokens.into_iter().map(with_piece).collect() }).into_response())
    })
    .await
}

pub async fn detokenize(State(app): State<App>, body: Body) -> Result<Response, ApiError> {
    body::read(app, body, |pool, fields| {
        let ids = fields.require::<Vec<i64>>("tokens", "a list of token ids")?;
        let tokens =
            ids.into_iter().map(|id| pool.model.token("tokens", id)).collect::<Result<Vec<_>, _>>()?;
        Ok(Json(json!({"content": pool.model.decode(&tokens)})).into_response())
    })
    .await
}

pub async fn apply_template(State(app): State<App>, body: Body) -> Result<Response, ApiError> {
    body::read(app, body, |pool, fields| {
        let mut chat = parse::chat(fields)?;
        chat.tools =
            fields.take::<Vec<Value>>("tools", "a list")?.filter(|tools| !tools.is_empty()).map(Value::Array);
        let prompt = pool.model.template()?.render(&chat).map_err(ApiError::invalid)?;
        Ok(Json(json!({"prompt": prompt})).into_response())
    })
    .await
}
