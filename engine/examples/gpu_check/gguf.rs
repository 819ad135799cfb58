//! Writes the header of a GGUF file.

/// A value of the metadata.
pub trait Value {
    const TYPE: u32;

    fn put(&self, out: &mut Vec<u8>);
}

impl Value for usize {
    const TYPE: u32 = 10;

    fn put(&self, out: &mut Vec<u8>) {
        out.extend((*self as u64).to_le_bytes());
    }
}

impl Value for &str {
    const TYPE: u32 = 8;

    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        out.extend(self.as_bytes());
    }
}

impl<T: Value> Value for Vec<T> {
    const TYPE: u32 = 9;

    fn put(&self, out: &mut Vec<u8>) {
        out.extend(T::TYPE.to_le_bytes());
        self.len().put(out);
        self.iter().for_each(|item| item.put(out));
    }
}

#[derive(Default)]
pub struct Header {
    settings: Vec<Vec<u8>>,
    tensors: Vec<Vec<u8>>,
}

impl Header {
    pub fn set<T: Value>(&mut self, key: &str, value: T) {
        let out = self.settings.push_mut(Vec::new());
        key.put(out);
        out.extend(T::TYPE.to_le_bytes());
        value.put(out);
    }

    pub fn add_tensor(&mut self, name: &str, shape: &[usize], type_code: u32, offset: usize) {
        let out = self.tensors.push_mut(Vec::new());
        name.put(out);
        out.extend((shape.len() as u32).to_le_bytes());
        shape.iter().for_each(|size| size.put(out));
        out.extend(type_code.to_le_bytes());
        offset.put(out);
    }

    pub fn finish(self) -> Vec<u8> {
        let mut out = b"GGUF\x03\0\0\0".to_vec();
        self.tensors.len().put(&mut out);
        self.settings.len().put(&mut out);
        out.extend(self.settings.into_iter().chain(self.tensors).flatten());
        out.resize(out.len().next_multiple_of(32), 0);
        out
    }
}
