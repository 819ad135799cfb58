//! Spreads a matrix product over the threads, and finishes each tile while it is still in cache.

use super::matrix::Matrix;
use super::memory::Divided;
use super::simd::Simd;
use super::tile::{STRIP_PANELS, Tile};
use super::{Cpu, Rows};
use crate::backend::Norm;
use crate::backend::extended::{Activation, Mlp};

/// What becomes of the product.
#[derive(Clone, Copy)]
pub enum Finish<'a> {
    Set,
    Add,
    SquaredRelu,
    Gelu,
    /// Set to its SiLU times the product with this second matrix.
    Gate(&'a Matrix),
    GeluGate(&'a Matrix),
    /// The same for [`Activation::Clamped`].
    ClampedGate {
        up: &'a Matrix,
        steepness: f32,
        limit: f32,
    },
}

impl<'a> Finish<'a> {
    fn second_matrix(self) -> Option<&'a Matrix> {
        match self {
            Self::Gate(up) | Self::GeluGate(up) | Self::ClampedGate { up, .. } => Some(up),
            Self::Set | Self::Add | Self::SquaredRelu | Self::Gelu => None,
        }
    }

    /// What becomes of `first`, given the product with the second matrix if there is one.
    #[inline(always)]
    fn activate<S: Simd>(self, simd: S, first: S::F32, second: S::F32) -> S::F32 {
        match self {
            Self::Set | Self::Add => first,
            Self::SquaredRelu => simd.mul(simd.max(first, simd.splat(0.0)), first),
            Self::Gelu => simd.gelu(first),
            Self::GeluGate(_) => simd.mul(simd.gelu(first), second),
            Self::Gate(_) => simd.mul(simd.silu(first), second),
            Self::ClampedGate { steepness, limit, .. } => {
                let up = simd.max(simd.min(second, simd.splat(limit)), simd.splat(-limit));
                let gate = simd.swish(simd.min(first, simd.splat(limit)), steepness);
                simd.mul(gate, simd.add(up, simd.splat(1.0)))
            }
        }
    }
}

/// Weights, and what becomes of the product with them.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub weights: &'a Matrix,
    pub finish: Finish<'a>,
}

impl<'a> Product<'a> {
    /// What `mlp` makes of its input, before its `down`.
    pub fn expanding<S: Simd>(mlp: &'a Mlp<Cpu<S>>) -> Self {
        let up = &mlp.up;
        let (weights, finish) = match mlp.activation {
            Activation::SquaredRelu => (up, Finish::SquaredRelu),
            Activation::Gelu => (up, Finish::Gelu),
            Activation::GeluGated { ref gate } => (gate, Finish::GeluGate(up)),
            Activation::Gated { ref gate } => (gate, Finish::Gate(up)),
            Activation::Clamped { ref gate, steepness, limit } => {
                (gate, Finish::ClampedGate { up, steepness, limit })
            }
        };
        Self { weights, finish }
    }
}

impl<S: Simd> Cpu<S> {
    pub(super) fn multiply(
        &mut self,
        x: &Rows,
        norm: Option<&Norm<Self>>,
        product: Product<'_>,
        out: &mut Rows,
    ) {
        self.multiply_groups([x.count], |row| x.row(row), norm, |_| product, out);
    }

    /// Each group of rows has its own weights, all of one shape. However many there are, it takes two jobs.
    pub(super) fn multiply_groups<'a>(
        &mut self,
        group_sizes: impl IntoIterator<Item = usize>,
        row_at: impl Fn(usize) -> &'a [f32] + Sync,
        norm: Option<&Norm<Self>>,
        product_of: impl Fn(usize) -> Product<'a> + Sync,
        out: &mut Rows,
    ) {
        let shape = product_of(0).weights;
        self.inputs.arrange::<S>(shape.inputs, group_sizes);
        let products = self.inputs.bands.iter().map(|band| product_of(band.group));
        let matrices = products.flat_map(|it| it.finish.second_matrix().into_iter().chain([it.weights]));
        let forms = Matrix::input_forms(matrices);
        self.inputs.prepare(self.simd, &mut self.pool, row_at, norm, forms);
        out.reshape(self.inputs.rows(), shape.outputs);
        self.run_products(&product_of, out);
    }

    fn run_products<'a>(&mut self, product_of: &(dyn Fn(usize) -> Product<'a> + Sync), out: &mut Rows) {
        let Self { simd, ref mut pool, weights: ref arena, ref inputs, .. } = *self;
        let (width, strips) = (out.width, product_of(0).weights.strips());
        let out = Divided::new(out.values_mut());

        pool.run(inputs.bands.len() * strips, |task, _| {
            let (band, strip_index) = (&inputs.bands[task / strips], task % strips);
            let Product { weights, finish } = product_of(band.group);
            let strip = weights.strip(arena, strip_index);
            let (mut tile, mut second) = (Tile::default(), Tile::default());
            for first in band.rows.clone().step_by(S::TILE_ROWS) {
                let rows = S::TILE_ROWS.min(band.rows.end - first);
                strip.multiply(simd, inputs, first, rows, &mut tile);
                if let Some(up) = finish.second_matrix() {
                    up.strip(arena, strip_index).multiply(simd, inputs, first, rows, &mut second);
                }
                simd.enter(
                    #[inline(always)]
                    || {
                        for row in 0..rows {
                            // SAFETY: each task has its own band of rows and strip of columns.
                            let out = unsafe {
                                out.part((first + row) * width + strip.first_output, strip.outputs)
                            };
                            for panel in 0..STRIP_PANELS {
                                let (first, second) = (&mut tile.0[row][panel], &second.0[row][panel]);
                                *first =
                                    simd.to_array(finish.activate(simd, simd.load(first), simd.load(second)));
                            }
                            match finish {
                                Finish::Add => combine(out, tile.row(row), |old, new| old + new),
                                _ => combine(out, tile.row(row), |_, new| new),
                            }
                        }
                    },
                );
            }
        });
    }
}

/// A whole strip, as nearly all are, has a length that the compiler knows.
#[inline(always)]
fn combine(out: &mut [f32], strip: &[f32], rule: impl Fn(f32, f32) -> f32) {
    if out.len() == strip.len() {
        (0..strip.len()).for_each(|index| out[index] = rule(out[index], strip[index]));
    } else {
        out.iter_mut().zip(strip).for_each(|(out, new)| *out = rule(*out, *new));
    }
}
