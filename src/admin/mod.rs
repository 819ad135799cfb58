//! The commands that call a running router.

mod key;
mod tenant;
mod usage;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tabwriter::TabWriter;
use ureq::http::{Method, Request, StatusCode};
use ureq::tls::{Certificate, RootCerts};

use crate::flags::{AdminKeyFlags, TrustFlags};
pub use key::KeyCommand;
pub use tenant::TenantCommand;
pub use usage::UsageFlags;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
#[command(mut_args = |flag: clap::Arg| if matches!(flag.get_id().as_str(), "url" | "ca_file" | "admin_key" | "admin_key_file") { flag.global(true) } else { flag })]
pub struct Remote {
    /// The router's address
    #[arg(long, env = "REPRISE_URL", default_value = "http://127.0.0.1:8080")]
    url: String,
    #[command(flatten)]
    admin: AdminKeyFlags,
    #[command(flatten)]
    trust: TrustFlags,
}

impl Remote {
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, None)
    }

    fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<Value>) -> Result<T> {
        let url = format!("{}{path}", self.url.trim_end_matches('/'));
        let failure = format!("cannot {} {url}", method.as_str().to_lowercase());
        let mut request =
            Request::builder().method(method).uri(&url).header("content-type", "application/json");
        let key = self.admin.keys()?.into_iter().next();
        if let Some(key) = &key {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let roots = self.trust.authorities()?.map_or(RootCerts::PlatformVerifier, |authorities| {
            authorities.iter().map(|der| Certificate::from_der(der).to_owned()).into()
        });
        let config = ureq::Agent::config_builder().tls_config(reprise_hub::tls_config(roots));
        let agent = config.timeout_global(Some(TIMEOUT)).http_status_as_error(false).build().new_agent();
        let response = match body {
            Some(body) => agent.run(request.body(body.to_string()).context(failure.clone())?),
            None => agent.run(request.body(()).context(failure.clone())?),
        };
        let (head, body) = response.context(failure.clone())?.into_parts();
        let body = body.into_with_config().limit(u64::MAX);
        match head.status {
            status if status.is_success() => body.read_json().context(failure),
            StatusCode::UNAUTHORIZED if key.is_none() => {
                Err(anyhow!("the server needs a key: set REPRISE_ADMIN_KEY"))
            }
            StatusCode::UNAUTHORIZED => Err(anyhow!("the server does not know the key in REPRISE_ADMIN_KEY")),
            status => Err(match body.read_json::<Value>().unwrap_or_default()["error"]["message"].as_str() {
                Some(message) => anyhow!(printable(message)),
                None => anyhow!("{failure}: {status}"),
            }),
        }
    }
}

fn print_table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Result<()> {
    let mut out = TabWriter::new(io::stdout());
    for row in [head.map(String::from)].into_iter().chain(rows) {
        writeln!(out, "{}", row.map(|cell| printable(&cell)).join("\t"))?;
    }
    Ok(out.flush()?)
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A name that passes can go into a URL as it is.
fn name(text: &str) -> Result<String, String> {
    reprise_control_plane::check_name(text).map(|()| text.into()).map_err(|problem| format!("it {problem}"))
}
