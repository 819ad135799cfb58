//! The operations beyond dense transformers.

use super::elements::Activator;
use super::linear::Finish;
use super::matrix::Matrix;
use super::recurrent::{self, Advance, Recurrent};
use super::rows::{Rows, Vector};
use super::{Cuda, RESERVED};
use crate::backend::Norm;
use crate::backend::extended::{
    ActivationFunction, AttentionOptions, Convolution, DeltaRule, Extended, Mlp, Recurrence, Routing, Scan,
    ScanInputs,
};
use crate::{Batch, CachePool, PageId, Result};

impl Cuda {
    fn advance(&self, layer: usize) -> Advance<'_> {
        self.recurrent.as_ref().expect(RESERVED).advance(&self.gpu, layer, &self.kv_cache, &self.tables)
    }
}

impl Extended<Self> for Cuda {
    fn add_bias(&mut self, matrix: &mut Matrix, bias: Vec<f32>) -> Result<()> {
        Vector::new(&self.gpu, &bias).map(|bias| matrix.set_bias(bias))
    }

    fn state_bytes(&self, layers: &[Recurrence]) -> usize {
        recurrent::state_bytes(layers)
    }

    fn reserve_states(&mut self, layers: &[Recurrence], count: usize) -> Result<()> {
        self.recurrent = Some(Recurrent::new(&self.gpu, layers)?);
        self.kv_cache.reserve(&self.gpu, CachePool::States, recurrent::state_bytes(layers), count)
    }

    fn copy(&mut self, pool: CachePool, from: PageId, to: PageId, _tokens: usize) -> Result<()> {
        self.kv_cache.copy(&self.gpu, pool, from, to)
    }

    fn discard(&mut self, pool: CachePool, id: PageId) -> Result<()> {
        self.kv_cache.discard(&self.gpu, pool, id)
    }

    fn normalize(&mut self, x: &Rows, norm: &Norm<Self>, widths: &[usize], out: &mut Rows) -> Result<()> {
        self.norms.runs(&self.gpu, x, norm, widths, out)
    }

    fn transform(&mut self, x: &Rows, weights: &Matrix, out: &mut Rows) -> Result<()> {
        self.linear.multiply(&self.gpu, weights, x, Finish::Set, out)
    }

    fn add(&mut self, x: &Rows, residual: &mut Rows) -> Result<()> {
        self.elements.add(&self.gpu, x, residual);
        Ok(())
    }

    fn apply_activation(&mut self, function: ActivationFunction, x: &mut Rows) -> Result<()> {
        self.elements.apply_activation(&self.gpu, function, x);
        Ok(())
    }

    fn gate(&mut self, function: ActivationFunction, gates: &Rows, first: usize, x: &mut Rows) -> Result<()> {
        self.elements.gate(&self.gpu, function, gates, first, x);
        Ok(())
    }

    fn activate(&mut self, x: &Rows, norm: &Norm<Self>, mlp: &Mlp<Self>, out: &mut Rows) -> Result<()> {
        let x = self.rounding.normalize(&self.gpu, x, norm, &mut self.normalized)?;
        self.linear.activate(&self.gpu, Activator::and_gate(&mlp.activation), &mlp.up, x, out)
    }

    fn mix_experts(
        &mut self,
        x: &Rows,
        scores: &Rows,
        routing: &Routing<Self>,
        experts: &[Mlp<Self>],
        out: &mut Rows,
    ) -> Result<()> {
        self.experts.mix(&self.gpu, [x, scores], routing, experts, out)
    }

    fn attend(
        &mut self,
        layer: usize,
        options: &AttentionOptions<Self>,
        qkv: &Rows,
        angles: &Rows,
        _batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        let attention = self.attention[options.pool() as usize].as_mut().expect(RESERVED);
        attention.run((&self.gpu, &self.kv_cache, &self.tables), layer, options, [qkv, angles], out)
    }

    fn convolve(
        &mut self,
        layer: usize,
        convolution: &Convolution<Self>,
        x: &Rows,
        _batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        self.advance(layer).convolve(convolution, x, out)
    }

    fn scan(
        &mut self,
        layer: usize,
        scan: &Scan<Self>,
        inputs: &ScanInputs<'_, Self>,
        _batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        self.advance(layer).scan(scan, inputs, out)
    }

    fn delta_scan(
        &mut self,
        layer: usize,
        rule: &DeltaRule<Self>,
        qkv: &Rows,
        controls: &Rows,
        _batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        self.advance(layer).delta_scan(rule, qkv, controls, out)
    }
}
