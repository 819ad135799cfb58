//! The part of a layer that treats each token alone: one network, experts, or both side by side.

use super::Activations;
use super::norms::{RunNorm, add_projected};
use crate::Result;
use crate::backend::extended::{ActivationFunction, Mlp, Routing};
use crate::backend::{Backend, Norm};

pub struct FeedForward<B: Backend> {
    pub norm: Norm<B>,
    pub dense: Option<Mlp<B>>,
    pub experts: Option<Experts<B>>,
    pub join: Join<B>,
}

/// How the results of the network and of the experts are added to the residual stream.
pub enum Join<B: Backend> {
    /// Each as it is, but for any norm of the network's.
    Apart(Option<RunNorm<B>>),
    /// The network's is multiplied by the sigmoid of the input's product with this single row.
    Gated(B::Matrix),
    /// Each is normalised, and so is their sum.
    Normalized { dense: RunNorm<B>, experts: RunNorm<B>, sum: RunNorm<B> },
}

pub struct Experts<B: Backend> {
    /// Of the residual stream.
    pub width: usize,
    /// The router's and the experts', unless they share the network's.
    pub norms: Option<[Norm<B>; 2]>,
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
    pub fn new(norm: Norm<B>, dense: Option<Mlp<B>>, experts: Option<Experts<B>>) -> Self {
        Self { norm, dense, experts, join: Join::Apart(None) }
    }

    pub fn forward(&self, backend: &mut B, rows: &mut Activations<B>) -> Result<()> {
        let Activations { residual, scratch: [x, inner, scores, mixed, ..], .. } = rows;
        let norm = &self.norm;
        if let Some(Experts { width, norms, router, routing, latent, experts }) = &self.experts {
            let [router_norm, norm] = norms.as_ref().map_or([norm; 2], <[_; 2]>::each_ref);
            backend.project(residual, router_norm, router, scores)?;
            match latent {
                Some(latent) => backend.project(residual, norm, &latent.enter, x)?,
                None => backend.normalize(residual, norm, &[*width], x)?,
            }
            backend.mix_experts(x, scores, routing, experts, mixed)?;
        }
        if let Some(mlp) = &self.dense {
            backend.activate(residual, norm, mlp, inner)?;
            match &self.join {
                Join::Apart(norm) => add_projected(backend, inner, &mlp.down, norm, [x, scores], residual)?,
                Join::Gated(gate) => {
                    backend.project(residual, norm, gate, scores)?;
                    backend.transform(inner, &mlp.down, x)?;
                    backend.gate(ActivationFunction::Sigmoid, scores, 0, x)?;
                    backend.add(x, residual)?;
                }
                Join::Normalized { dense, experts, sum } => {
                    experts.apply(backend, mixed, x)?;
                    backend.transform(inner, &mlp.down, mixed)?;
                    dense.apply(backend, mixed, inner)?;
                    backend.add(inner, x)?;
                    sum.apply(backend, x, mixed)?;
                }
            }
        }
        match self.experts.as_ref().map(|experts| &experts.latent) {
            Some(Some(latent)) => backend.project_add(mixed, &latent.leave, residual),
            Some(None) => backend.add(mixed, residual),
            None => Ok(()),
        }
    }
}
