//! `reprise key`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::Subcommand;
use reprise_control_plane::{Id, KeyHash};
use reprise_router::admin::{KeyOverview, NewKey, Tenants};
use serde_json::json;
use ureq::http::Method;

use super::{Remote, name, or_dash, print_json, print_table};

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Make a key for a tenant and print it; it cannot be shown again
    Create {
        #[arg(value_parser = name)]
        tenant: String,
        /// What the key is for, to be shown in lists
        #[arg(long)]
        label: Option<String>,
    },
    /// Refuse a key from now on, and end its replies
    Revoke {
        /// The key, or its id from `key list`
        key: String,
    },
    /// Show the ids of the keys
    List {
        /// Only those of this tenant
        tenant: Option<String>,
        /// As JSON
        #[arg(long)]
        json: bool,
    },
}

impl KeyCommand {
    pub fn run(self, remote: &Remote) -> Result<()> {
        match self {
            Self::Create { tenant, label } => {
                let body = json!({"tenant": tenant, "label": label});
                let NewKey { key, .. } = remote.call(Method::POST, "/admin/keys", Some(body))?;
                Ok(writeln!(io::stdout(), "{key}")?)
            }
            Self::Revoke { key } => {
                // The key itself stays out of the URL, which proxies log.
                let id: Id = key.trim().parse().unwrap_or_else(|_| KeyHash::of(key.trim().as_bytes()).id());
                let KeyOverview { tenant, .. } =
                    remote.call(Method::DELETE, &format!("/admin/keys/{id}"), None)?;
                eprintln!("revoked key {id} of tenant {tenant}");
                Ok(())
            }
            Self::List { tenant, json } => list(remote.get("/admin/tenants")?, tenant, json),
        }
    }
}

fn list(Tenants { mut tenants }: Tenants, only: Option<String>, as_json: bool) -> Result<()> {
    if let Some(name) = only {
        tenants.retain(|overview| overview.tenant.name == name);
        ensure!(!tenants.is_empty(), "there is no tenant {name:?}");
    }
    let keys = Vec::from_iter(tenants.into_iter().flat_map(|tenant| tenant.keys));
    if as_json {
        return print_json(&json!({"keys": keys}));
    }
    let row =
        |key: KeyOverview| [key.id.to_string(), key.tenant, key.created.to_string(), or_dash(key.label)];
    print_table(["ID", "TENANT", "CREATED", "LABEL"], keys.into_iter().map(row))
}
