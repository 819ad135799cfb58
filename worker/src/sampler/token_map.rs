//! A map from token ids whose every operation, clearing included, costs nothing for the tokens not in it.

#[derive(Default)]
pub struct TokenMap<T> {
    /// By id. Stale unless the entry there has that id.
    places: Vec<u32>,
    entries: Vec<(u32, T)>,
}

impl<T> TokenMap<T> {
    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn entries(&self) -> &[(u32, T)] {
        &self.entries
    }

    pub fn contains(&self, id: u32) -> bool {
        let place = self.places.get(id as usize);
        place.and_then(|&place| self.entries.get(place as usize)).is_some_and(|entry| entry.0 == id)
    }

    pub fn get_or_insert(&mut self, id: u32, value: T) -> &mut T {
        if !self.contains(id) {
            if self.places.len() <= id as usize {
                self.places.resize(id as usize + 1, 0);
            }
            self.places[id as usize] = self.entries.len() as u32;
            self.entries.push((id, value));
        }
        &mut self.entries[self.places[id as usize] as usize].1
    }
}
