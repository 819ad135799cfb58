//! The routes that lend out a model's tokenizer and chat template.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use reprise_text::Chat;
use serde::Serialize;
use serde_json::json;

use super::App;
use super::body::{self, Body};
use crate::dialect::{Dialect, Messages};
use crate::error::ApiError;
use crate::model::Model;
use crate::parse;
use crate::prompt::Prompt;
use crate::request::Request;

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
        let chat = fitted(parse::chat_request(fields, None)?, &pool.model)?;
        let prompt = pool.model.template()?.render(&chat).map_err(ApiError::invalid)?;
        Ok(Json(json!({"prompt": prompt})).into_response())
    })
    .await
}

pub async fn count_tokens(State(app): State<App>, body: Body) -> Result<Response, ApiError> {
    body::read(app, body, |pool, fields| {
        let chat = fitted(Messages::read(fields)?.1, &pool.model)?;
        let tokens =
            pool.model.template()?.encode(&pool.model.tokenizer, &chat).map_err(ApiError::invalid)?;
        Ok(Json(json!({"input_tokens": tokens.len()})).into_response())
    })
    .await
}

fn fitted(request: Request, model: &Model) -> Result<Chat, ApiError> {
    match model.fit(request)?.prompts.pop() {
        Some(Prompt::Chat(chat)) => Ok(chat),
        _ => Err(ApiError::internal("the request is not a chat")),
    }
}
