//! Gives a backend made-up inputs, the same on every backend, and notes what it makes of them.

use half::f16;

use crate::backend::candle::{self, Candle};
use crate::backend::cuda::Cuda;
use crate::backend::cuda::rows::{Precision, Rows};
use crate::backend::{Backend, Norm};
use crate::{Batch, Result};

/// Moves any rows to and from the host, which a forward pass never needs.
pub trait Transfer: Backend {
    fn upload(&mut self, values: &[f32], width: usize) -> Result<Self::Rows>;

    /// The values, and their width.
    fn download(&mut self, rows: &Self::Rows) -> Result<(Vec<f32>, usize)>;
}

impl Transfer for Candle {
    fn upload(&mut self, values: &[f32], width: usize) -> Result<candle::Rows> {
        Ok(candle::Rows(self.vector(values.to_vec())?.reshape(((), width))?))
    }

    fn download(&mut self, rows: &candle::Rows) -> Result<(Vec<f32>, usize)> {
        Ok((self.read(rows)?.to_vec(), rows.0.dim(1)?))
    }
}

impl Transfer for Cuda {
    fn upload(&mut self, values: &[f32], width: usize) -> Result<Rows> {
        let mut rows = Rows::default();
        rows.reshape(&self.gpu, values.len() / width, width)?;
        rows.buffer.write(&self.gpu, 0, values).map(|()| rows)
    }

    fn download(&mut self, rows: &Rows) -> Result<(Vec<f32>, usize)> {
        if rows.precision == Precision::F32 {
            return Ok((self.read(rows)?.to_vec(), rows.width));
        }
        let (mut halves, mut scales) = (vec![f16::ZERO; rows.count * rows.stride()], vec![1f32; rows.count]);
        rows.buffer.read(&self.gpu, 0, &mut halves)?;
        if rows.precision == Precision::ScaledF16 {
            rows.buffer.read(&self.gpu, size_of_val(&halves[..]), &mut scales)?;
        }
        let values = halves.chunks(rows.stride()).zip(scales);
        let values =
            values.flat_map(|(row, scale)| row[..rows.width].iter().map(move |half| half.to_f32() * scale));
        Ok((values.collect(), rows.width))
    }
}

pub struct Outcome {
    pub what: String,
    pub values: Vec<f32>,
    pub width: usize,
}

pub struct Probe<'a, B> {
    pub backend: &'a mut B,
    pub outcomes: Vec<Outcome>,
    random: blake3::OutputReader,
}

impl<'a, B: Transfer> Probe<'a, B> {
    pub fn new(backend: &'a mut B) -> Self {
        Self { backend, outcomes: Vec::new(), random: blake3::Hasher::new().finalize_xof() }
    }

    /// Evenly spread between the two bounds.
    pub fn values(&mut self, count: usize, [low, high]: [f32; 2]) -> Vec<f32> {
        let mut bits = vec![0u16; count];
        self.random.fill(bytemuck::cast_slice_mut(&mut bits));
        bits.into_iter().map(|bits| low + (high - low) * f32::from(bits) / 65536.0).collect()
    }

    pub fn vector(&mut self, count: usize, bounds: [f32; 2]) -> Result<B::Vector> {
        let values = self.values(count, bounds);
        self.backend.vector(values)
    }

    pub fn norm(&mut self, width: usize, has_bias: bool) -> Result<Norm<B>> {
        let bias = has_bias.then(|| self.vector(width, [-1.0, 1.0])).transpose()?;
        Ok(Norm { weight: self.vector(width, [0.5, 1.5])?, bias, epsilon: 1e-5 })
    }

    /// The rows take turns with `magnitudes`.
    pub fn rows(&mut self, count: usize, width: usize, magnitudes: &[f32]) -> Result<B::Rows> {
        let magnitudes = magnitudes.iter().cycle().take(count);
        let values = Vec::from_iter(magnitudes.flat_map(|&most| self.values(width, [-most, most])));
        self.backend.upload(&values, width)
    }

    /// Runs `operation` as a step, and notes what it leaves in `out`.
    pub fn note(
        &mut self,
        what: &str,
        batch: &Batch,
        out: &mut B::Rows,
        operation: impl FnOnce(&mut B, &mut B::Rows) -> Result<()>,
    ) -> Result<()> {
        self.backend.step(batch, |backend| operation(backend, out))?;
        let (values, width) = self.backend.download(out)?;
        self.outcomes.push(Outcome {
            what: format!("{what}, {} tokens", batch.tokens().len()),
            values,
            width,
        });
        Ok(())
    }
}
