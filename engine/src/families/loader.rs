//! What families load with: it checks each tensor's shape and notices tensors that nobody asked for.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::backend::{Backend, Norm};
use crate::files::Tensor;
use crate::layers::RunNorm;
use crate::{FileFormat, ModelFiles, Result};

pub struct Loader<'a, B> {
    pub files: &'a ModelFiles,
    /// As the files name it.
    pub family: &'a str,
    /// Of the matrices loaded so far, those weights that a token is multiplied with.
    pub active_weights: usize,
    /// For the settings that a folder leaves out: transformers saves a nested configuration without its defaults.
    pub defaults: Value,
    /// What a folder's norms are missing: some families train the difference from one. GGUF has added it.
    pub norm_offset: f32,
    backend: &'a mut B,
    progress: &'a dyn Fn(u64),
    unused: BTreeSet<&'a str>,
}

/// A matrix that is yet to be loaded, and its bias if it has one.
#[derive(Clone)]
pub struct Linear {
    pub weights: Tensor,
    pub bias: Option<Vec<f32>>,
}

impl Linear {
    /// `count` outputs, `step` apart, from `first` on.
    pub fn select(&self, first: usize, count: usize, step: usize) -> Self {
        let pick = |bias: &Vec<f32>| bias[first..].iter().step_by(step).take(count).copied().collect();
        Self { weights: self.weights.select_rows(first, count, step), bias: self.bias.as_ref().map(pick) }
    }

    /// Every other `run` outputs, from `first` on.
    pub fn alternate_runs(&self, first: usize, run: usize) -> Self {
        let pick = |bias: &Vec<f32>| bias[first..].chunks(run).step_by(2).flatten().copied().collect();
        Self { weights: self.weights.alternate_runs(first, run), bias: self.bias.as_ref().map(pick) }
    }
}

impl<'a, B: Backend> Loader<'a, B> {
    pub fn new(files: &'a ModelFiles, backend: &'a mut B, progress: &'a dyn Fn(u64)) -> Result<Self> {
        let family = files.required(match files.format() {
            FileFormat::HuggingFace => "model_type",
            FileFormat::Gguf => "general.architecture",
        })?;
        // Older checkpoints hold a copy of the rotary frequencies, which follow from the configuration.
        let weights = files.tensors().keys().filter(|name| !name.ends_with("rotary_emb.inv_freq"));
        Ok(Self {
            files,
            family,
            active_weights: 0,
            defaults: Value::Null,
            norm_offset: 0.0,
            backend,
            progress,
            unused: weights.map(String::as_str).collect(),
        })
    }

    /// For a family that magnifies rounding errors.
    pub fn require_f32(&mut self) {
        self.backend.require_f32();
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

    pub fn columns(&self, name: &str) -> Result<usize> {
        self.find(name).map(Tensor::columns)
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

    /// A small tensor of `count` values, in whichever shape a format gives them.
    pub fn any_shape(&mut self, name: &str, count: usize) -> Result<Tensor> {
        let found = self.find(name)?;
        let shape = if found.rows() * found.columns() == count { &found.shape[..] } else { &[count] };
        self.tensor(name, shape)
    }

    pub fn floats(&mut self, name: &str, count: usize) -> Result<Vec<f32>> {
        self.any_shape(name, count)?.read_floats()
    }

    pub fn optional_floats(&mut self, name: &str, count: usize) -> Result<Option<Vec<f32>>> {
        self.has(name).then(|| self.floats(name, count)).transpose()
    }

    pub fn floats_or(&mut self, name: &str, count: usize, default: f32) -> Result<Vec<f32>> {
        Ok(self.optional_floats(name, count)?.unwrap_or_else(|| vec![default; count]))
    }

    /// `name.weight`, with `name.bias` if there is one.
    pub fn linear(&mut self, name: &str, outputs: usize, inputs: usize) -> Result<Linear> {
        let weights = self.tensor(&format!("{name}.weight"), &[outputs, inputs])?;
        Ok(Linear { weights, bias: self.optional_floats(&format!("{name}.bias"), outputs)? })
    }

    pub fn matrix(&mut self, name: &str, outputs: usize, inputs: usize) -> Result<B::Matrix> {
        let linear = self.linear(name, outputs, inputs)?;
        self.stack(&[linear])
    }

    /// One matrix whose outputs are those of all `parts`, in order.
    pub fn stack(&mut self, parts: &[Linear]) -> Result<B::Matrix> {
        let tensors: Vec<_> = parts.iter().map(|part| part.weights.as_loaded()).collect();
        let mut matrix = self.backend.matrix(&tensors)?;
        if parts.iter().any(|part| part.bias.is_some()) {
            let bias = |part: &Linear| part.bias.clone().unwrap_or_else(|| vec![0.0; part.weights.rows()]);
            self.backend.add_bias(&mut matrix, parts.iter().flat_map(bias).collect())?;
        }
        (self.progress)(tensors.iter().map(|tensor| tensor.bytes() as u64).sum());
        self.active_weights += tensors.iter().map(|tensor| tensor.rows() * tensor.columns()).sum::<usize>();
        Ok(matrix)
    }

    pub fn vector(&mut self, values: Vec<f32>) -> Result<B::Vector> {
        self.backend.vector(values)
    }

    pub fn norm_weight(&mut self, name: &str, width: usize) -> Result<Vec<f32>> {
        let offset = self.pick(self.norm_offset, 0.0);
        Ok(self.floats(&format!("{name}.weight"), width)?.iter().map(|weight| weight + offset).collect())
    }

    pub fn norm(&mut self, name: &str, width: usize, epsilon: f32) -> Result<Norm<B>> {
        let weight = self.norm_weight(name, width)?;
        self.norm_of(weight, epsilon)
    }

    pub fn norm_of(&mut self, weight: Vec<f32>, epsilon: f32) -> Result<Norm<B>> {
        Ok(Norm { weight: self.vector(weight)?, bias: None, epsilon })
    }

    /// One that treats every `run` columns apart, as far as `weight` goes.
    pub fn run_norm(&mut self, weight: Vec<f32>, run: usize, epsilon: f32) -> Result<RunNorm<B>> {
        Ok(RunNorm { widths: vec![run; weight.len() / run], norm: self.norm_of(weight, epsilon)? })
    }

    /// For tensors that have no bearing on the next token.
    pub fn ignore(&mut self, prefix: &str) {
        self.unused.retain(|name| !name.starts_with(prefix));
    }

    /// A tensor left over is a part of the model that we would silently leave out.
    pub fn finish(self) -> Result<()> {
        self.unused.first().map_or(Ok(()), |name| {
            Err(self.files.malformed(format!("tensor {name:?} has no place in a {} model", self.family)))
        })
    }

    fn find(&self, name: &str) -> Result<&'a Tensor> {
        let missing = || self.files.malformed(format!("tensor {name:?} is missing"));
        self.files.tensors().get(name).ok_or_else(missing)
    }
}
