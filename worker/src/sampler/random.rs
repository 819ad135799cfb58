//! Random numbers that are a function of their place in a reply, and the same in every build.

use reprise_proto::Sampling;

pub enum Purpose {
    Token,
    Xtc,
}

/// In [0, 1). `position` counts the tokens generated so far.
pub fn uniform(settings: &Sampling, position: usize, purpose: Purpose) -> f64 {
    let key = [settings.seed, settings.choice.into(), position as u64, purpose as u64];
    let hash = blake3::hash(key.map(u64::to_le_bytes).as_flattened());
    let bits = u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a BLAKE3 hash has 32 bytes"));
    (bits >> 11) as f64 / (1u64 << 53) as f64
}
