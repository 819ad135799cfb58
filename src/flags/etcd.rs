//! How to reach etcd.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use reprise_control_plane::{EtcdConfig, Password, Tls};

/// It has no flag, since any user of the host can read a command line.
const PASSWORD_VARIABLE: &str = "REPRISE_ETCD_PASSWORD";

#[derive(Args)]
pub struct EtcdFlags {
    /// etcd's client URL; separate those of several members with commas
    #[arg(long, env = "REPRISE_ETCD", value_name = "URL", required = true, value_delimiter = ',')]
    etcd: Vec<String>,
    /// The authority that signed etcd's certificate, in PEM form
    #[arg(long, env = "REPRISE_ETCD_CA_FILE", value_name = "FILE")]
    etcd_ca_file: Option<PathBuf>,
    /// A client certificate to show etcd, in PEM form
    #[arg(long, env = "REPRISE_ETCD_CERT_FILE", value_name = "FILE", requires_all = ["etcd_key_file", "etcd_ca_file"])]
    etcd_cert_file: Option<PathBuf>,
    /// That certificate's private key, in PEM form
    #[arg(long, env = "REPRISE_ETCD_KEY_FILE", value_name = "FILE", requires = "etcd_cert_file")]
    etcd_key_file: Option<PathBuf>,
    /// The etcd user to log in as, with the password in REPRISE_ETCD_PASSWORD or a file
    #[arg(long, env = "REPRISE_ETCD_USER", value_name = "NAME")]
    etcd_user: Option<String>,
    /// A file that holds that user's password
    #[arg(long, env = "REPRISE_ETCD_PASSWORD_FILE", value_name = "FILE")]
    etcd_password_file: Option<PathBuf>,
}

impl EtcdFlags {
    pub fn config(self) -> Result<EtcdConfig> {
        let given = || std::env::var(PASSWORD_VARIABLE).ok().filter(|password| !password.is_empty());
        let password = self.etcd_password_file.map(Password::InFile).or_else(|| given().map(Password::Given));
        let user = match (self.etcd_user, password) {
            (Some(_), None) => bail!("--etcd-user needs {PASSWORD_VARIABLE} or --etcd-password-file"),
            (None, Some(_)) => bail!("a password for etcd needs --etcd-user"),
            (user, password) => user.zip(password),
        };
        let identity = self.etcd_cert_file.zip(self.etcd_key_file);
        let tls = self.etcd_ca_file.map(|authority| Tls { authority, identity });
        Ok(EtcdConfig { endpoints: self.etcd.iter().map(|url| url.trim().to_owned()).collect(), tls, user })
    }
}
