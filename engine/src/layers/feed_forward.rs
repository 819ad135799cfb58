//! The part of a layer that treats each token alone: one network, experts, or both side by side.

use super::{Activations, extended};
use crate::Result;
use crate::backend::extended::{Activation, Mlp, Routing};
use crate::backend::{Backend, Norm};

pub struct FeedForward<B: Backend> {
    pub norm: Norm<B>,
    pub dense: Option<Mlp<B>>,
    pub experts: Option<Experts<B>>,
}

pub struct Experts<B: Backend> {
    /// Of the residual stream.
    pub width: usize,
    pub router: B::Matrix,
    pub routing: Routing<B>,
    pub latent: Option<Latent<B>>,
    pub experts: Vec<Mlp<B>>,
}

/// The way into and out of a narrower space that the experts work in.
pub struct Latent<B: Backend> {
    pub enter: B::Matrix,
    pub leave: B::Matrix,
}

impl<B: Backend> FeedForward<B> {
    pub fn forward(&self, backend: &mut B, rows: &mut Activations<B>) -> Result<()> {
        let Activations { residual, scratch: [x, inner, scores, mixed, ..], .. } = rows;
        let norm = &self.norm;
        if let Some(Experts { width, router, routing, latent, experts }) = &self.experts {
            backend.project(residual, norm, router, scores)?;
            match latent {
                Some(latent) => backend.project(residual, norm, &latent.enter, x)?,
                None => extended(backend).normalize(residual, norm, &[*width], x)?,
            }
            extended(backend).mix_experts(x, scores, routing, experts, mixed)?;
        }
        if let Some(mlp) = &self.dense {
            match &mlp.activation {
                Activation::Gated { gate } => backend.project_gated(residual, norm, gate, &mlp.up, inner)?,
                _ => extended(backend).activate(residual, norm, mlp, inner)?,
            }
            backend.project_add(inner, &mlp.down, residual)?;
        }
        match self.experts.as_ref().map(|experts| &experts.latent) {
            Some(Some(latent)) => backend.project_add(mixed, &latent.leave, residual),
            Some(None) => extended(backend).add(mixed, residual),
            None => Ok(()),
        }
    }
}
