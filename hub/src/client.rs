//! The hub's HTTP API. Names that will become paths are checked here, as they arrive.

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::Error;
use crate::settings::Settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest silence. A mirror may fetch a file before it starts to answer.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// A page lists a thousand files.
const MAX_PAGES: usize = 100;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

pub(crate) struct RemoteFile {
    pub size: u64,
    /// In hex: SHA-256 for a file in large file storage, else Git's SHA-1 of the blob.
    pub hash: String,
    pub is_large: bool,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct TreeEntry {
    r#type: String,
    path: String,
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

pub(crate) struct Client<'a> {
    agent: Agent,
    settings: &'a Settings,
    repo: &'a str,
}

/// For any HTTPS that reprise speaks as a client.
pub fn tls_config(roots: RootCerts) -> TlsConfig {
    #[expect(deprecated, reason = "ring has no post-quantum algorithms, but needs only a C compiler")]
    let tls = TlsConfig::builder()
        .root_certs(roots)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    tls.build()
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings, repo: &'a str) -> Self {
        let config = Agent::config_builder()
            .tls_config(tls_config(RootCerts::PlatformVerifier))
            .user_agent(concat!("reprise/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(READ_TIMEOUT));
        Self { agent: config.build().new_agent(), settings, repo }
    }

    pub fn latest_commit(&self) -> Result<String, Error> {
        let url = format!("{}/api/models/{}/revision/main", self.settings.endpoint, self.repo);
        let Revision { sha } = read_json(&url, self.get(&url, 0)?)?;
        if !is_hash(&sha) {
            return Err(Error::bad_answer(&url, format!("{sha:?} is not a commit")));
        }
        Ok(sha)
    }

    pub fn files(&self, commit: &str) -> Result<BTreeMap<String, RemoteFile>, Error> {
        let tree = format!("{}/api/models/{}/tree/{commit}", self.settings.endpoint, self.repo);
        let mut url = format!("{tree}?recursive=true");
        let mut files = BTreeMap::new();
        for _ in 0..MAX_PAGES {
            let response = self.get(&url, 0)?;
            // Only the query is taken from the link, so that the token stays with this host.
            let next = next_query(&response).map(|query| format!("{tree}?{query}"));
            let entries: Vec<TreeEntry> = read_json(&url, response)?;
            for entry in entries.into_iter().filter(|entry| entry.r#type == "file") {
                files.insert(entry.path.clone(), self.check(&url, entry)?);
            }
            let Some(next) = next else { return Ok(files) };
            url = next;
        }
        Err(Error::bad_answer(&tree, format!("the listing is past the limit of {MAX_PAGES} pages")))
    }

    fn check(&self, url: &str, entry: TreeEntry) -> Result<RemoteFile, Error> {
        let is_large = entry.lfs.is_some();
        let hash = entry.lfs.map_or(entry.oid, |large| large.oid);
        // The hub masks the hashes of files that this user may not download.
        if hash.starts_with('*') {
            return Err(Error::Gated(self.repo.to_owned()));
        }
        let stays_inside =
            Path::new(&entry.path).components().all(|part| matches!(part, Component::Normal(_)));
        if !stays_inside || !is_hash(&hash) {
            return Err(Error::bad_answer(url, format!("it lists {:?} with the hash {hash:?}", entry.path)));
        }
        Ok(RemoteFile { size: entry.size, hash, is_large })
    }

    pub fn file_url(&self, commit: &str, path: &str) -> String {
        format!(
            "{}/{}/resolve/{commit}/{}",
            self.settings.endpoint,
            self.repo,
            utf8_percent_encode(path, ESCAPED)
        )
    }

    /// Asks for the bytes from `offset` on. A server that can skip answers 206, any other 200.
    pub fn get(&self, url: &str, offset: u64) -> Result<Response<Body>, Error> {
        let mut request = self.agent.get(url);
        if let Some(token) = &self.settings.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        let response = request.call().map_err(|error| Error::unreachable(url, error))?;
        let is_gated = response.headers().get("x-error-code").is_some_and(|code| code == "GatedRepo");
        match response.status().as_u16() {
            200 | 206 => Ok(response),
            _ if is_gated => Err(Error::Gated(self.repo.to_owned())),
            // Without a token, the hub does not tell a private repository from a missing one.
            401 | 404 => Err(Error::NotFound(self.repo.to_owned())),
            _ => Err(Error::unreachable(url, format!("HTTP status {}", response.status()))),
        }
    }
}

/// A page that is no JSON comes from something between us and the hub, such as a captive portal.
fn read_json<T: DeserializeOwned>(url: &str, response: Response<Body>) -> Result<T, Error> {
    response.into_body().read_json().map_err(|error| Error::unreachable(url, error))
}

fn next_query(response: &Response<Body>) -> Option<&str> {
    let links = response.headers().get("link")?.to_str().ok()?;
    let next = links.split('<').find(|link| link.contains(r#"rel="next""#))?;
    Some(next.split_once('>')?.0.split_once('?')?.1)
}

fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}
