//! Whose cached state is whose. A namespace is its owner, followed by the hash of any salt.

/// A tenant, or a group of tenants that share a cache. Room is divided, and state purged, by owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Owner(pub u64);

impl Owner {
    /// One owner for each `name` and `generation`.
    pub fn derive(name: &str, generation: u64) -> Self {
        Self::of(&blake3::derive_key("reprise cache owner", format!("{generation} {name}").as_bytes()))
    }

    pub fn of(namespace: &[u8]) -> Self {
        let mut bytes = [0; 8];
        bytes.iter_mut().zip(namespace).for_each(|(own, byte)| *own = *byte);
        Self(u64::from_le_bytes(bytes))
    }

    /// No salt reaches into another owner's namespaces, since the owner's part has a fixed length.
    pub fn namespace(self, salt: Option<&str>) -> Vec<u8> {
        let salt = salt.map(|salt| blake3::derive_key("reprise cache salt", salt.as_bytes()));
        self.0.to_le_bytes().into_iter().chain(salt.into_iter().flatten()).collect()
    }
}
