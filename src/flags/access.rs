//! Who may use a router.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;
use reprise_router::{Access, Role};

#[derive(Args)]
pub struct AccessFlags {
    /// A key for the built-in tenant `default`; separate several with commas
    #[arg(long, env = "REPRISE_API_KEY", hide_env_values = true, value_name = "KEY", value_delimiter = ',')]
    api_key: Vec<String>,
    /// A file of such keys, one to a line
    #[arg(long, env = "REPRISE_API_KEY_FILE", value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    #[command(flatten)]
    admin: AdminKeyFlags,
    /// A key for /metrics and nothing else
    #[arg(long, env = "REPRISE_SCRAPE_KEY", hide_env_values = true, value_name = "KEY")]
    scrape_key: Option<String>,
    /// A file of such keys, one to a line
    #[arg(long, env = "REPRISE_SCRAPE_KEY_FILE", value_name = "FILE")]
    scrape_key_file: Option<PathBuf>,
    /// Serve beyond loopback, and under any host name, although no key is set
    #[arg(long, env = "REPRISE_NO_AUTH", value_parser = BoolishValueParser::new())]
    no_auth: bool,
    /// Web origins whose pages may call the server, such as https://chat.example.com, or *
    #[arg(long, env = "REPRISE_CORS_ORIGINS", value_name = "ORIGIN", value_delimiter = ',', value_parser = origin)]
    cors_origins: Vec<String>,
}

#[derive(Args)]
pub struct AdminKeyFlags {
    /// The key for managing tenants, and for every other route
    #[arg(long, env = "REPRISE_ADMIN_KEY", hide_env_values = true, value_name = "KEY")]
    admin_key: Option<String>,
    /// A file of such keys, one to a line
    #[arg(long, env = "REPRISE_ADMIN_KEY_FILE", value_name = "FILE")]
    admin_key_file: Option<PathBuf>,
}

impl AccessFlags {
    pub fn access(&self, is_durable: bool) -> Result<Access> {
        let roles = [
            (read_keys("--api-key", &self.api_key, self.api_key_file.as_deref())?, Role::Tenant),
            (
                read_keys("--scrape-key", self.scrape_key.as_slice(), self.scrape_key_file.as_deref())?,
                Role::Scraper,
            ),
            (self.admin.keys()?, Role::Admin),
        ];
        let mut keys =
            Vec::from_iter(roles.iter().flat_map(|(keys, role)| keys.iter().map(|key| (key.clone(), *role))));
        keys.sort_by(|a, b| a.0.cmp(&b.0));
        if keys.array_windows().any(|[a, b]| a.0 == b.0 && a.1 != b.1) {
            bail!("--api-key, --scrape-key and --admin-key must differ from one another");
        }
        ensure!(keys.is_empty() || !self.no_auth, "--no-auth cannot be given together with a key");
        Ok(Access { keys, is_open_to_all: self.no_auth, origins: self.cors_origins.clone(), is_durable })
    }
}

impl AdminKeyFlags {
    pub fn keys(&self) -> Result<Vec<String>> {
        read_keys("--admin-key", self.admin_key.as_slice(), self.admin_key_file.as_deref())
    }
}

/// A key that is asked for and then missing is an error, since the server would otherwise be open.
fn read_keys(flag: &str, given: &[String], file: Option<&Path>) -> Result<Vec<String>> {
    let given = given.iter().map(|key| checked(key).with_context(|| format!("cannot use {flag}")));
    let mut keys = given.collect::<Result<Vec<_>>>()?;
    if let Some(path) = file {
        keys.extend(read_file(path).with_context(|| format!("cannot use {flag}-file {}", path.display()))?);
    }
    Ok(keys)
}

fn read_file(path: &Path) -> Result<Vec<String>> {
    let text = std::fs::read_to_string(path)?;
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim);
    let keys = lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(checked)
        .collect::<Result<Vec<_>>>()?;
    ensure!(!keys.is_empty(), "it holds no key");
    Ok(keys)
}

/// No message quotes the key.
fn checked(key: &str) -> Result<String> {
    let key = key.trim();
    ensure!(!key.is_empty(), "a key is empty");
    ensure!(key.bytes().all(|byte| byte.is_ascii_graphic()), "a key must be printable ASCII without spaces");
    Ok(key.into())
}

/// As a browser writes it.
fn origin(text: &str) -> Result<String, &'static str> {
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_host = |host: &str| {
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_graphic() && !b"/*".contains(&byte))
    };
    match origin.split_once("://") {
        Some(("http", host)) if is_host(host) => Ok(origin.trim_end_matches(":80").into()),
        Some(("https", host)) if is_host(host) => Ok(origin.trim_end_matches(":443").into()),
        Some((scheme, host)) if is_host(scheme) && is_host(host) => Ok(origin),
        None if origin == "*" => Ok(origin),
        _ => Err("it must be like https://chat.example.com, or *"),
    }
}
