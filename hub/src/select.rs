//! Picks the files that make up a model, by one rule for the hub's listing and for the cache's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Deserialize;

use crate::Error;
use crate::name::ModelName;

const DEFAULT_QUANTIZATION: &str = "Q4_K_M";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const OPTIONAL: [&str; 5] = [
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
];

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// Calls `obtain` on those of `paths` that the model needs, and returns its folder or first GGUF file.
pub(crate) fn gather(
    name: &ModelName,
    paths: &[&str],
    obtain: impl Fn(&str) -> Result<PathBuf, Error>,
) -> Result<PathBuf, Error> {
    let lacks = |what: &str| Error::Lacks { repo: name.repo.to_owned(), what: what.to_owned() };
    let obtain = |path: &str| if paths.contains(&path) { obtain(path) } else { Err(lacks(path)) };
    if name.quantization.is_none() && (paths.contains(&INDEX) || paths.contains(&WEIGHTS)) {
        return gather_folder(paths, obtain);
    }
    let models: Vec<_> = paths.iter().filter_map(|path| Gguf::starting_at(path)).collect();
    if models.is_empty() {
        return Err(lacks(if name.quantization.is_some() {
            "GGUF model"
        } else {
            "safetensors or GGUF model"
        }));
    }
    let model = choose(name, &models)?;
    let first = obtain(model.first)?;
    model.later_parts().try_for_each(|part| obtain(&part).map(drop))?;
    Ok(first)
}

/// The weights come last: a snapshot that has them all has the small files too.
fn gather_folder(paths: &[&str], obtain: impl Fn(&str) -> Result<PathBuf, Error>) -> Result<PathBuf, Error> {
    let mut folder = obtain("config.json")?;
    folder.pop();
    obtain("tokenizer.json")?;
    OPTIONAL.iter().filter(|path| paths.contains(path)).try_for_each(|path| obtain(path).map(drop))?;
    let mut shards = BTreeSet::from([WEIGHTS.to_owned()]);
    if paths.contains(&INDEX) {
        let path = obtain(INDEX)?;
        let index = std::fs::read(&path).and_then(|json| Ok(serde_json::from_slice::<Index>(&json)?));
        shards = index.map_err(Error::at(&path))?.weight_map.into_values().collect();
    }
    shards.iter().try_for_each(|shard| obtain(shard).map(drop))?;
    Ok(folder)
}

fn choose<'a>(name: &ModelName, models: &[Gguf<'a>]) -> Result<Gguf<'a>, Error> {
    let wanted = name.quantization.unwrap_or(DEFAULT_QUANTIZATION);
    let label = wanted.to_lowercase();
    let label = label.strip_suffix(".gguf").unwrap_or(&label);
    if let Some(model) = models.iter().find(|model| model.stem.eq_ignore_ascii_case(label)) {
        return Ok(*model);
    }
    let matches: Vec<_> = models.iter().copied().filter(|model| model.is_labelled(label)).collect();
    let choices = match matches.as_slice() {
        // Some repositories hold one model both whole and split.
        [first, rest @ ..] if rest.iter().all(|other| other.stem == first.stem) => return Ok(*first),
        [] => models,
        several => several,
    };
    Err(Error::Choose {
        repo: name.repo.to_owned(),
        wanted: wanted.to_owned(),
        choices: choices.iter().map(|model| model.stem).collect::<Vec<_>>().join(", "),
    })
}

/// A model in one file, or in parts named `STEM-00001-of-00003.gguf`.
#[derive(Clone, Copy)]
struct Gguf<'a> {
    first: &'a str,
    stem: &'a str,
    parts: u32,
}

impl<'a> Gguf<'a> {
    /// `None` for later parts, vision projectors and other files.
    fn starting_at(first: &'a str) -> Option<Self> {
        let (whole, extension) = first.rsplit_once('.')?;
        if !extension.eq_ignore_ascii_case("gguf") || whole.to_lowercase().contains("mmproj") {
            return None;
        }
        let numbered = whole.rsplit_once("-of-").and_then(|(rest, parts)| {
            let (stem, part) = rest.rsplit_once('-')?;
            Some((stem, part.parse::<u32>().ok()?, parts.parse().ok()?))
        });
        let (stem, part, parts) = numbered.unwrap_or((whole, 1, 1));
        (part == 1).then_some(Self { first, stem, parts })
    }

    fn later_parts(self) -> impl Iterator<Item = String> {
        (2..=self.parts).map(move |part| format!("{}-{part:05}-of-{:05}.gguf", self.stem, self.parts))
    }

    /// A label stands alone: `f16` is not in `bf16`, nor `q6_k` in `q6_k_l`.
    fn is_labelled(&self, label: &str) -> bool {
        let stem = self.stem.to_lowercase();
        stem.match_indices(label).any(|(at, _)| {
            !stem[..at].ends_with(char::is_alphanumeric)
                && !stem[at + label.len()..].starts_with(|next: char| next.is_alphanumeric() || next == '_')
        })
    }
}
