//! Tells hub names from paths.

pub(crate) struct ModelName<'a> {
    pub repo: &'a str,
    pub quantization: Option<&'a str>,
}

impl<'a> ModelName<'a> {
    pub fn parse(model: &'a str) -> Option<Self> {
        let (repo, quantization) =
            model.split_once(':').map_or((model, None), |(repo, rest)| (repo, Some(rest)));
        let (owner, name) = repo.split_once('/')?;
        let is_file =
            [".gguf", ".safetensors"].iter().any(|extension| name.to_lowercase().ends_with(extension));
        (is_name(owner) && is_name(name) && !is_file).then_some(Self { repo, quantization })
    }
}

/// The hub's rule. A double dash separates the parts of a folder name in the cache.
fn is_name(part: &str) -> bool {
    !part.is_empty()
        && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
        && !part.starts_with(['.', '-'])
        && !part.contains("--")
        && !part.contains("..")
}
