//! Where etcd is, and how to prove who we are.

use std::path::{Path, PathBuf};

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};

use crate::Error;

/// Files are read for each new connection, so they can be rotated without a restart.
#[derive(Default)]
pub struct EtcdConfig {
    pub endpoints: Vec<String>,
    pub tls: Option<Tls>,
    pub user: Option<(String, Password)>,
}

/// PEM files.
pub struct Tls {
    pub authority: PathBuf,
    /// Our certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub enum Password {
    Given(String),
    InFile(PathBuf),
}

impl EtcdConfig {
    /// With neither TLS nor a user.
    pub fn plain(endpoints: impl IntoIterator<Item = String>) -> Self {
        Self { endpoints: endpoints.into_iter().collect(), ..Self::default() }
    }

    pub(super) fn credentials(&self) -> Result<ConnectOptions, Error> {
        let mut options = ConnectOptions::new();
        if let Some(Tls { authority, identity }) = &self.tls {
            let authority = Certificate::from_pem(read_pem(authority, "CERTIFICATE")?);
            let mut tls = TlsOptions::new().ca_certificate(authority);
            if let Some((certificate, key)) = identity {
                let (certificate, key) =
                    (read_pem(certificate, "CERTIFICATE")?, read_pem(key, "PRIVATE KEY")?);
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            options = options.with_tls(tls);
        }
        Ok(match &self.user {
            Some((name, Password::Given(password))) => options.with_user(name, password),
            Some((name, Password::InFile(path))) => {
                options.with_user(name, read(path)?.trim_end_matches(['\r', '\n']))
            }
            None => options,
        })
    }
}

fn read(path: &Path) -> Result<String, Error> {
    let text = std::fs::read_to_string(path).map_err(|error| unusable(path, error.to_string()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn read_pem(path: &Path, label: &str) -> Result<String, Error> {
    let text = read(path)?;
    match text.contains(&format!("{label}-----")) {
        true => Ok(text),
        false => Err(unusable(path, format!("it holds no {} in PEM form", label.to_lowercase()))),
    }
}

fn unusable(path: &Path, cause: String) -> Error {
    Error::Etcd(format!("cannot use {}: {cause}", path.display()))
}
