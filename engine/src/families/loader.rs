//! What families load with: it checks each tensor's shape and notices tensors that nobody asked for.

use std::collections::BTreeSet;

use crate::backend::{Backend, Norm};
use crate::files::Tensor;
use crate::{FileFormat, ModelFiles, Result};

pub struct Loader<'a, B> {
    pub files: &'a ModelFiles,
    /// In matrices, so far.
    pub weights_loaded: usize,
    backend: &'a mut B,
    progress: &'a dyn Fn(u64),
    unused: BTreeSet<&'a str>,
}

impl<'a, B: Backend> Loader<'a, B> {
    pub fn new(files: &'a ModelFiles, backend: &'a mut B, progress: &'a dyn Fn(u64)) -> Self {
        // Older checkpoints hold a copy of the rotary frequencies, which follow from the configuration.
        let weights = files.tensors().keys().filter(|name| !name.ends_with("rotary_emb.inv_freq"));
        Self { files, weights_loaded: 0, backend, progress, unused: weights.map(String::as_str).collect() }
    }

    /// Whichever of the two goes with the format of the files.
    pub fn pick<T>(&self, hugging_face: T, gguf: T) -> T {
        match self.files.format() {
            FileFormat::HuggingFace => hugging_face,
            FileFormat::Gguf => gguf,
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.files.tensors().contains_key(name)
    }

    /// The number of rows of a tensor, for sizes that the configuration need not state.
    pub fn rows(&self, name: &str) -> Result<usize> {
        self.find(name).map(Tensor::rows)
    }

    pub fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.find(name)?;
        if tensor.shape != shape {
            let found = &tensor.shape;
            let reason = format!("tensor {name:?} has shape {found:?} but the configuration needs {shape:?}");
            return Err(self.files.malformed(reason));
        }
        self.unused.remove(name);
        Ok(tensor.clone())
    }

    pub fn matrix(&mut self, name: &str, outputs: usize, inputs: usize) -> Result<B::Matrix> {
        let tensor = self.tensor(name, &[outputs, inputs])?;
        self.stack(&[tensor])
    }

    /// One matrix whose outputs are those of all `parts`, in order.
    pub fn stack(&mut self, parts: &[Tensor]) -> Result<B::Matrix> {
        let matrix = self.backend.matrix(parts)?;
        (self.progress)(parts.iter().map(|part| part.bytes() as u64).sum());
        self.weights_loaded += parts.iter().map(|part| part.rows() * part.columns()).sum::<usize>();
        Ok(matrix)
    }

    pub fn vector(&mut self, values: Vec<f32>) -> Result<B::Vector> {
        self.backend.vector(values)
    }

    pub fn norm(&mut self, name: &str, width: usize, epsilon: f32) -> Result<Norm<B>> {
        let weight = self.tensor(name, &[width])?.read_floats()?;
        Ok(Norm { weight: self.vector(weight)?, epsilon })
    }

    /// A tensor left over is a part of the model that we would silently leave out.
    pub fn finish(self, family: &str) -> Result<()> {
        self.unused.first().map_or(Ok(()), |name| {
            Err(self.files.malformed(format!("tensor {name:?} has no place in a {family} model")))
        })
    }

    fn find(&self, name: &str) -> Result<&'a Tensor> {
        let missing = || self.files.malformed(format!("tensor {name:?} is missing"));
        self.files.tensors().get(name).ok_or_else(missing)
    }
}
