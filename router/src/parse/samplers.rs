//! The order of the samplers.

use serde_json::Value;

use super::Fields;
use crate::error::ApiError;
use crate::sampling::Sampler;

const MAX_SAMPLERS: usize = 32;

/// In the default order, each with its letter and its names in llama-server, less dashes and underscores.
const SAMPLERS: [(Sampler, char, &[&str]); 9] = [
    (Sampler::Penalties, 'e', &["penalties"]),
    (Sampler::Dry, 'd', &["dry"]),
    (Sampler::TopNSigma, 's', &["topnsigma"]),
    (Sampler::TopK, 'k', &["topk"]),
    (Sampler::TypP, 'y', &["typp", "typ"]),
    (Sampler::TopP, 'p', &["topp", "nucleus"]),
    (Sampler::MinP, 'm', &["minp"]),
    (Sampler::Xtc, 'x', &["xtc"]),
    (Sampler::Temperature, 't', &["temperature", "temp"]),
];

/// Unknown names and letters are ignored.
pub fn order(fields: &mut Fields) -> Result<Vec<Sampler>, ApiError> {
    let order: Vec<_> = match fields.get("samplers") {
        Some(Value::String(letters)) => letters.chars().filter_map(lettered).collect(),
        _ => match fields.take::<Vec<String>>("samplers", "a list of names or a string of letters")? {
            Some(names) => names.iter().filter_map(|name| named(name)).collect(),
            None => SAMPLERS.map(|(sampler, ..)| sampler).into(),
        },
    };
    match order.len() {
        ..=MAX_SAMPLERS => Ok(order),
        count => {
            Err(ApiError::field("samplers", format!("has {count} samplers; the limit is {MAX_SAMPLERS}")))
        }
    }
}

fn lettered(letter: char) -> Option<Sampler> {
    SAMPLERS.iter().find(|(_, known, _)| *known == letter).map(|entry| entry.0)
}

fn named(name: &str) -> Option<Sampler> {
    let name = name.trim().to_lowercase().replace(['-', '_'], "");
    SAMPLERS.iter().find(|(.., names)| names.contains(&name.as_str())).map(|entry| entry.0)
}
