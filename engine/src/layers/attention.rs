//! Attention, over the whole sequence or within a window.

use super::{Activations, extended};
use crate::backend::extended::Focus;
use crate::backend::{Backend, Heads, Norm};
use crate::{Batch, Pool, Result};

pub struct Attention<B: Backend> {
    pub norm: Norm<B>,
    pub qkv: B::Matrix,
    pub heads: Heads,
    pub focus: Option<Focus<B>>,
    pub output: B::Matrix,
}

impl<B: Backend> Attention<B> {
    pub fn pool(&self) -> Pool {
        self.focus.as_ref().map_or(Pool::Pages, Focus::pool)
    }

    pub fn forward(
        &self,
        backend: &mut B,
        layer: usize,
        batch: &Batch,
        rows: &mut Activations<B>,
    ) -> Result<()> {
        let Activations { residual, angles, scratch: [qkv, attended, ..], .. } = rows;
        backend.project(residual, &self.norm, &self.qkv, qkv)?;
        match &self.focus {
            Some(focus) => extended(backend).attend_focused(layer, focus, qkv, angles, batch, attended)?,
            None => backend.attend(layer, qkv, angles, batch, attended)?,
        }
        backend.project_add(attended, &self.output, residual)
    }
}
