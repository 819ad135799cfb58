//! `reprise tenant`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use reprise_control_plane::Tenant;
use reprise_router::admin::{TenantOverview, Tenants};
use serde_json::{Map, Value};
use ureq::http::Method;

use super::{Remote, name, or_dash, print_json, print_table};

#[derive(Subcommand)]
pub enum TenantCommand {
    /// Add a tenant; it has no limits unless some are given
    Add(Settings),
    /// Change the settings that are given, and leave the others
    Update(Settings),
    /// Remove a tenant with its keys, and purge its cache; its usage is kept
    Remove {
        #[arg(value_parser = name)]
        name: String,
    },
    /// Show the tenants
    List {
        /// As JSON, with their keys' ids
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub struct Settings {
    #[arg(value_parser = name)]
    name: String,
    /// A number, or none
    #[arg(long, value_name = "N", value_parser = count_or_none)]
    requests_per_minute: Option<Value>,
    /// Of prompts and replies together: a number, or none
    #[arg(long, value_name = "N", value_parser = count_or_none)]
    tokens_per_minute: Option<Value>,
    /// Requests under way at once: a number, or none
    #[arg(long, value_name = "N", value_parser = count_or_none)]
    concurrency: Option<Value>,
    /// Its share of a busy cluster, against the weights of the others [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    weight: Option<u16>,
    /// The models that it may use, separated by commas, or all
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    models: Option<Vec<String>>,
    /// Share a cache with the other tenants of this group, or none
    #[arg(long, value_name = "NAME", value_parser = name)]
    cache_group: Option<String>,
}

impl Settings {
    /// Those that were given.
    fn fields(self) -> Map<String, Value> {
        let trimmed = |names: Vec<String>| Vec::from_iter(names.iter().map(|name| name.trim().to_owned()));
        let fields = [
            ("requests_per_minute", self.requests_per_minute),
            ("tokens_per_minute", self.tokens_per_minute),
            ("concurrency", self.concurrency),
            ("weight", self.weight.map(Value::from)),
            ("models", self.models.map(trimmed).map(|names| (names != ["all"]).then_some(names).into())),
            ("cache_group", self.cache_group.map(|group| (group != "none").then_some(group).into())),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }
}

fn count_or_none(text: &str) -> Result<Value, &'static str> {
    match text.parse::<u64>() {
        Ok(count @ 1..) => Ok(count.into()),
        _ if text == "none" => Ok(Value::Null),
        _ => Err("it must be a whole number from 1 up, or none"),
    }
}

impl TenantCommand {
    pub fn run(self, remote: &Remote) -> Result<()> {
        let path = |name: &str| format!("/admin/tenants/{name}");
        let (done, tenant): (_, Tenant) = match self {
            Self::Add(settings) => {
                let name = ("name".into(), settings.name.clone().into());
                let fields = settings.fields().into_iter().chain([name]).collect::<Map<_, _>>();
                ("added", remote.call(Method::POST, "/admin/tenants", Some(fields.into()))?)
            }
            Self::Update(settings) => {
                let (path, fields) = (path(&settings.name), settings.fields());
                ensure!(!fields.is_empty(), "give a setting to change, such as --requests-per-minute");
                ("updated", remote.call(Method::PATCH, &path, Some(fields.into()))?)
            }
            Self::Remove { name } => ("removed", remote.call(Method::DELETE, &path(&name), None)?),
            Self::List { json } => return list(remote.get("/admin/tenants")?, json),
        };
        eprintln!("{done} tenant {}", tenant.name);
        Ok(())
    }
}

fn list(tenants: Tenants, as_json: bool) -> Result<()> {
    if as_json {
        return print_json(&tenants);
    }
    let row = |TenantOverview { tenant: Tenant { name, terms, .. }, keys }| {
        [
            name,
            keys.len().to_string(),
            or_dash(terms.limits.requests_per_minute),
            or_dash(terms.limits.tokens_per_minute),
            or_dash(terms.limits.concurrency),
            terms.weight.to_string(),
            terms.models.map_or("all".into(), |models| models.join(",")),
            or_dash(terms.cache_group),
        ]
    };
    let head =
        ["TENANT", "KEYS", "REQUESTS/MIN", "TOKENS/MIN", "CONCURRENCY", "WEIGHT", "MODELS", "CACHE GROUP"];
    print_table(head, tenants.tenants.into_iter().map(row))
}
