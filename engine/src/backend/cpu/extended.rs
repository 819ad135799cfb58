//! Hands each of the [`Extended`] operations to its kernel.

use super::linear::{Finish, Product};
use super::matrix::Matrix;
use super::memory::Divided;
use super::simd::Simd;
use super::states::States;
use super::{Cpu, Rows, activations, attention, convolution, delta, experts, inputs, scan};
use crate::backend::Norm;
use crate::backend::extended::{
    ActivationFunction, AttentionOptions, Convolution, DeltaRule, Extended, Mlp, Recurrence, Routing, Scan,
    ScanInputs,
};
use crate::{Batch, CachePool, PageId, Result};

const TASK_ROWS: usize = 8;

impl<S: Simd> Extended<Self> for Cpu<S> {
    fn add_bias(&mut self, matrix: &mut Matrix, bias: Vec<f32>) -> Result<()> {
        matrix.set_bias(bias);
        Ok(())
    }

    fn state_bytes(&self, layers: &[Recurrence]) -> usize {
        States::state_bytes(layers)
    }

    fn reserve_states(&mut self, layers: &[Recurrence], count: usize) -> Result<()> {
        self.states = States::reserve(layers, count)?;
        Ok(())
    }

    fn copy(&mut self, pool: CachePool, from: PageId, to: PageId, _tokens: usize) -> Result<()> {
        match pool {
            CachePool::Pages => self.pages.copy(from, to),
            CachePool::WindowPages => self.window_pages.copy(from, to),
            CachePool::States => self.states.copy(from, to),
        }
        Ok(())
    }

    fn discard(&mut self, pool: CachePool, id: PageId) -> Result<()> {
        match pool {
            CachePool::Pages => self.pages.discard(id),
            CachePool::WindowPages => self.window_pages.discard(id),
            CachePool::States => self.states.discard(id),
        }
    }

    fn normalize(&mut self, x: &Rows, norm: &Norm<Self>, widths: &[usize], out: &mut Rows) -> Result<()> {
        let (simd, out) = (self.simd, Divided::new(out.reshape(x.count, x.width)));
        self.pool.run_batched(x.count, TASK_ROWS, |row| {
            let mut start = 0;
            for &width in widths {
                // SAFETY: each task has its own rows.
                let out = unsafe { out.part(row * x.width + start, width) };
                simd.enter(
                    #[inline(always)]
                    || {
                        inputs::normalize(
                            simd,
                            &x.row(row)[start..][..width],
                            &norm.weight[start..],
                            norm.epsilon,
                            out,
                        )
                    },
                );
                start += width;
            }
            // SAFETY: as above.
            unsafe { out.part(row * x.width + start, x.width - start) }.copy_from_slice(&x.row(row)[start..]);
        });
        Ok(())
    }

    fn transform(&mut self, x: &Rows, weights: &Matrix, out: &mut Rows) -> Result<()> {
        self.multiply(x, None, Product { weights, finish: Finish::Set }, out);
        Ok(())
    }

    fn add(&mut self, x: &Rows, residual: &mut Rows) -> Result<()> {
        let residual = Divided::new(residual.values_mut());
        self.pool.run_batched(x.count, TASK_ROWS, |row| {
            // SAFETY: each task has its own rows.
            let sums = unsafe { residual.part(row * x.width, x.width) };
            sums.iter_mut().zip(x.row(row)).for_each(|(sum, value)| *sum += value);
        });
        Ok(())
    }

    fn apply_activation(&mut self, function: ActivationFunction, x: &mut Rows) -> Result<()> {
        activations::apply_activation(self.simd, &mut self.pool, function, x);
        Ok(())
    }

    fn gate(&mut self, function: ActivationFunction, gates: &Rows, first: usize, x: &mut Rows) -> Result<()> {
        activations::gate(self.simd, &mut self.pool, function, gates, first, x);
        Ok(())
    }

    fn activate(&mut self, x: &Rows, norm: &Norm<Self>, mlp: &Mlp<Self>, out: &mut Rows) -> Result<()> {
        self.multiply(x, Some(norm), Product::expanding(mlp), out);
        Ok(())
    }

    fn mix_experts(
        &mut self,
        x: &Rows,
        scores: &Rows,
        routing: &Routing<Self>,
        experts: &[Mlp<Self>],
        out: &mut Rows,
    ) -> Result<()> {
        experts::mix(self, x, scores, routing, experts, out);
        Ok(())
    }

    fn attend(
        &mut self,
        layer: usize,
        options: &AttentionOptions<Self>,
        qkv: &Rows,
        angles: &Rows,
        batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        let pages = if options.pool() == CachePool::Pages { &mut self.pages } else { &mut self.window_pages };
        let (window, sinks) = (options.window.unwrap_or(usize::MAX), options.sinks.as_deref());
        let layer = attention::Layer {
            index: layer,
            pool: options.pool(),
            window,
            sinks,
            sharpness: options.sharpness,
            stores: !options.borrows,
            qkv,
            angles,
            batch,
        };
        self.attention.run(self.simd, &mut self.pool, pages, &layer, out);
        Ok(())
    }

    fn convolve(
        &mut self,
        layer: usize,
        convolution: &Convolution<Self>,
        x: &Rows,
        batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        let (Convolution { weights, bias }, states) = (convolution, self.states.layer(layer));
        convolution::Convolution { weights, bias, x, batch, states }.run(self.simd, &mut self.pool, out);
        Ok(())
    }

    fn scan(
        &mut self,
        layer: usize,
        scan: &Scan<Self>,
        inputs: &ScanInputs<'_, Self>,
        batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        scan::run(self, layer, scan, inputs, batch, out);
        Ok(())
    }

    fn delta_scan(
        &mut self,
        layer: usize,
        rule: &DeltaRule<Self>,
        qkv: &Rows,
        controls: &Rows,
        batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        let (simd, states) = (self.simd, self.states.layer(layer));
        delta::Scan { simd, rule, qkv, controls, batch, states }.run(&mut self.pool, out);
        Ok(())
    }
}
