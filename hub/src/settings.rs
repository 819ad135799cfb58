//! The environment variables of Hugging Face's tools.

use std::path::PathBuf;

use crate::Error;

pub(crate) struct Settings {
    pub cache: PathBuf,
    pub endpoint: String,
    pub token: Option<String>,
    pub offline: bool,
}

impl Settings {
    pub fn read(environment: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let text = |variable| environment(variable).filter(|value| !value.is_empty());
        let user_home = text("HOME").map(PathBuf::from).or_else(std::env::home_dir);
        // Service files and container manifests leave a `~` for the program to expand.
        let path = |variable| {
            let path = PathBuf::from(text(variable)?);
            Some(if let Ok(rest) = path.strip_prefix("~") { user_home.as_ref()?.join(rest) } else { path })
        };
        let home = path("HF_HOME")
            .or_else(|| Some(path("XDG_CACHE_HOME")?.join("huggingface")))
            .or_else(|| Some(user_home.as_ref()?.join(".cache/huggingface")));
        let in_home = |name| home.as_ref().map(|home| home.join(name));
        let token = text("HF_TOKEN")
            .or_else(|| std::fs::read_to_string(path("HF_TOKEN_PATH").or_else(|| in_home("token"))?).ok());
        let endpoint = text("HF_ENDPOINT");
        Ok(Self {
            cache: path("HF_HUB_CACHE").or_else(|| in_home("hub")).ok_or(Error::NoHome)?,
            endpoint: endpoint
                .as_deref()
                .unwrap_or("https://huggingface.co")
                .trim_end_matches('/')
                .to_owned(),
            token: token
                .map(|token| token.trim_start_matches('\u{feff}').trim().to_owned())
                .filter(|token| !token.is_empty()),
            offline: text("HF_HUB_OFFLINE")
                .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str())),
        })
    }
}
