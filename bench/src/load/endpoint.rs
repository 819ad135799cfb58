//! The server under test, as bytes in and bytes out.

use std::error::Error as _;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Certificate, Client, Url};
use serde_json::Value;

use super::Error;

/// Far above any list of models or page of metrics.
const MAX_WHOLE_BODY: usize = 64 << 20;
const MAX_MESSAGE_CHARS: usize = 300;

pub type Body = BoxStream<'static, Result<Vec<u8>, Failure>>;

pub trait Endpoint: Send + Sync + 'static {
    /// For reports, so without credentials.
    fn address(&self) -> String;

    /// A POST if there is JSON to send, and otherwise a GET.
    fn call(&self, path: &str, json: Option<Vec<u8>>) -> BoxFuture<'static, Result<Body, Failure>>;
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{kind}: {message}")]
pub struct Failure {
    /// One of a few, by which failures are counted.
    pub kind: String,
    pub message: String,
}

impl Failure {
    pub fn new(kind: impl Into<String>, message: &str) -> Self {
        let message = message.trim().chars().take(MAX_MESSAGE_CHARS).collect::<String>();
        Self { kind: kind.into(), message: message.replace(char::is_control, " ") }
    }

    /// `body` is most often OpenAI's error object.
    pub fn reported(kind: impl Into<String>, body: &[u8]) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let places = [&json["error"]["message"], &json["error"], &json["message"]];
        let whole = String::from_utf8_lossy(body);
        Self::new(kind, places.into_iter().find_map(Value::as_str).unwrap_or(&whole))
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
        Self::new("connection", &cause.unwrap_or(&error).to_string())
    }
}

pub async fn read_whole(mut body: Body) -> Result<Vec<u8>, Failure> {
    let mut whole = Vec::new();
    while let Some(bytes) = body.try_next().await? {
        whole.extend(bytes);
        if whole.len() > MAX_WHOLE_BODY {
            return Err(Failure::new("bad reply", "the body is over 64 MiB"));
        }
    }
    Ok(whole)
}

pub struct Http {
    client: Client,
    /// Opens a connection for each request.
    unpooled: Client,
    root: Url,
}

impl Http {
    /// `url` may end in `/v1`, as it does for OpenAI's clients. `authorities`, in DER form, replace the system's.
    pub fn new(url: &str, api_key: Option<&str>, authorities: Option<Vec<Vec<u8>>>) -> Result<Self, Error> {
        let root = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut root = root.ok_or_else(|| Error("--url must be like http://127.0.0.1:8080".into()))?;
        let path = root.path().trim_end_matches('/').trim_end_matches("/v1").to_owned();
        root.set_path(&path);

        let mut headers = HeaderMap::new();
        if let Some(key) = api_key {
            let value = HeaderValue::try_from(format!("Bearer {}", key.trim()));
            let mut value =
                value.map_err(|_| Error("--api-key has characters that a header cannot".into()))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        // It fails only if a provider is installed already.
        #[expect(deprecated, reason = "as in the hub's client: ring needs only a C compiler")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // Plain HTTP must work in an image that has no certificates.
        let authorities = authorities.or((root.scheme() == "http").then(Vec::new));
        let build = |idle_connections| {
            // A proxy or a redirect would be timed as if it were the server.
            let builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
            let builder = match &authorities {
                Some(only) => builder.tls_certs_only(only.iter().flat_map(|der| Certificate::from_der(der))),
                None => builder,
            };
            let builder = builder.tcp_nodelay(true).pool_max_idle_per_host(idle_connections);
            builder
                .default_headers(headers.clone())
                .build()
                .map_err(|error| Error(Failure::from(error).message))
        };
        Ok(Self { client: build(usize::MAX)?, unpooled: build(0)?, root })
    }
}

impl Endpoint for Http {
    fn address(&self) -> String {
        format!("{}{}", self.root.origin().ascii_serialization(), self.root.path().trim_end_matches('/'))
    }

    fn call(&self, path: &str, json: Option<Vec<u8>>) -> BoxFuture<'static, Result<Body, Failure>> {
        let mut url = self.root.clone();
        url.set_path(&format!("{}{path}", self.root.path().trim_end_matches('/')));
        let request = match json {
            Some(json) => self.client.post(url).header(CONTENT_TYPE, "application/json").body(json),
            None => self.client.get(url),
        };
        let unpooled = self.unpooled.clone();
        async move {
            let (client, request) = request.build_split();
            let request = request?;
            let copy = request.try_clone();
            let response = match (client.execute(request).await, copy) {
                // A server may close a kept connection just as it is used again. llama-server does so
                // after every stream.
                (Err(error), Some(copy)) if !error.is_connect() => unpooled.execute(copy).await?,
                (response, _) => response?,
            };
            let status = response.status();
            let body = response.bytes_stream().map(|bytes| Ok(bytes?.into())).boxed();
            if status.is_success() {
                return Ok(body);
            }
            let explanation = read_whole(body).await.unwrap_or_default();
            Err(Failure::reported(format!("HTTP {}", status.as_u16()), &explanation))
        }
        .boxed()
    }
}
