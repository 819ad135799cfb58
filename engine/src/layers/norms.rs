//! Norms that stand on their own, rather than in front of a product.

use crate::Result;
use crate::backend::{Backend, Norm};

/// Normalises runs of columns apart, and leaves any after them as they are.
pub struct RunNorm<B: Backend> {
    pub norm: Norm<B>,
    pub widths: Vec<usize>,
}

impl<B: Backend> RunNorm<B> {
    pub fn apply(&self, backend: &mut B, x: &B::Rows, out: &mut B::Rows) -> Result<()> {
        backend.normalize(x, &self.norm, &self.widths, out)
    }
}

/// norm(`x`) in `spare`, or `x` itself if there is no norm.
pub fn normalized<'a, B: Backend>(
    backend: &mut B,
    norm: &Option<RunNorm<B>>,
    x: &'a mut B::Rows,
    spare: &'a mut B::Rows,
) -> Result<&'a mut B::Rows> {
    match norm {
        Some(norm) => norm.apply(backend, x, spare).map(|()| spare),
        None => Ok(x),
    }
}

/// `residual` += norm(`weights` · `x`)
pub fn add_projected<B: Backend>(
    backend: &mut B,
    x: &B::Rows,
    weights: &B::Matrix,
    norm: &Option<RunNorm<B>>,
    [product, spare]: [&mut B::Rows; 2],
    residual: &mut B::Rows,
) -> Result<()> {
    let Some(norm) = norm else { return backend.project_add(x, weights, residual) };
    backend.transform(x, weights, product)?;
    norm.apply(backend, product, spare)?;
    backend.add(spare, residual)
}
