//! The one forward pass.

use super::{Activations, Layer, Mixer, Model};
use crate::backend::Backend;
use crate::backend::extended::ActivationFunction;
use crate::{Batch, CachePool, Result};

/// For each pool, the layers so far that have stored something in it.
type Stored = [usize; CachePool::ALL.len()];

impl<B: Backend> Model<B> {
    /// Updates the batch's pages and states and leaves the logits of its output rows.
    ///
    /// Past the last mixer that stores anything, a row matters only for its own logits, so the other rows are
    /// dropped. Any attention after that runs as a step of its own, on `last_tokens`.
    pub fn forward(
        &self,
        backend: &mut B,
        batch: &Batch,
        last_tokens: &mut Batch,
        rows: &mut Activations<B>,
    ) -> Result<()> {
        let last_storing = self.layers.iter().rposition(Layer::stores).unwrap_or(0);
        let (body, tail) = self.layers.split_at(last_storing + 1);
        let tail_attends = tail.iter().any(|layer| layer.mixer.is_some());
        let (has_outputs, mut stored) = (batch.output_rows().next().is_some(), Stored::default());

        backend.step(batch, |backend| {
            self.embed(backend, batch, rows)?;
            self.rope_angles(backend, batch, rows)?;
            for (index, layer) in body.iter().enumerate() {
                layer.mix(backend, &mut stored, batch, rows)?;
                if index == last_storing {
                    if !has_outputs {
                        return Ok(());
                    }
                    backend.keep_output_rows(batch, &mut rows.residual)?;
                    if self.layer_inputs.is_some() {
                        backend.keep_output_rows(batch, &mut rows.layer_inputs)?;
                    }
                }
                layer.apply_feed_forward(backend, rows)?;
            }
            if tail_attends { Ok(()) } else { self.finish(backend, tail, &mut stored, batch, rows) }
        })?;
        if tail_attends && has_outputs {
            last_tokens.set_to_last_tokens(batch);
            backend.step(last_tokens, |backend| {
                self.rope_angles(backend, last_tokens, rows)?;
                self.finish(backend, tail, &mut stored, last_tokens, rows)
            })?;
        }
        Ok(())
    }

    fn embed(&self, backend: &mut B, batch: &Batch, rows: &mut Activations<B>) -> Result<()> {
        backend.embed(&self.embedding, batch, &mut rows.residual)?;
        scale(backend, self.embedding_scale, &mut rows.residual)?;
        self.layer_inputs.iter().try_for_each(|inputs| inputs.forward(backend, batch, rows))
    }

    fn rope_angles(&self, backend: &mut B, batch: &Batch, rows: &mut Activations<B>) -> Result<()> {
        self.ropes.iter().zip(&mut rows.angles).try_for_each(|(rope, angles)| {
            backend.angles(&rope.frequencies, batch, angles)?;
            scale(backend, rope.magnitude, angles)
        })
    }

    fn finish(
        &self,
        backend: &mut B,
        layers: &[Layer<B>],
        stored: &mut Stored,
        batch: &Batch,
        rows: &mut Activations<B>,
    ) -> Result<()> {
        for layer in layers {
            layer.mix(backend, stored, batch, rows)?;
            layer.apply_feed_forward(backend, rows)?;
        }
        let output = self.output.as_ref().unwrap_or(&self.embedding);
        backend.project(&rows.residual, &self.output_norm, output, &mut rows.logits)?;
        self.logit_cap
            .map_or(Ok(()), |cap| backend.apply_activation(ActivationFunction::Capped(cap), &mut rows.logits))
    }
}

impl<B: Backend> Layer<B> {
    fn stores(&self) -> bool {
        self.mixer
            .as_ref()
            .is_some_and(|mixer| !matches!(mixer, Mixer::Attention(part) if part.options.borrows))
    }

    fn mix(
        &self,
        backend: &mut B,
        stored: &mut Stored,
        batch: &Batch,
        rows: &mut Activations<B>,
    ) -> Result<()> {
        // A layer that borrows keys and values has the number of the latest that stored some.
        let mut number_in = |pool: CachePool| {
            stored[pool as usize] += usize::from(self.stores());
            stored[pool as usize] - 1
        };
        match &self.mixer {
            Some(Mixer::Attention(part)) => {
                part.forward(backend, number_in(part.options.pool()), batch, rows)
            }
            Some(Mixer::Mamba(part)) => part.forward(backend, number_in(CachePool::States), batch, rows),
            Some(Mixer::DeltaNet(part)) => part.forward(backend, number_in(CachePool::States), batch, rows),
            None => Ok(()),
        }
    }

    /// All that treats each token alone.
    fn apply_feed_forward(&self, backend: &mut B, rows: &mut Activations<B>) -> Result<()> {
        if let Some(feed_forward) = &self.feed_forward {
            feed_forward.forward(backend, rows)?;
        }
        if let Some(injection) = &self.injection {
            injection.forward(backend, rows)?;
        }
        scale(backend, self.scale, &mut rows.residual)
    }
}

fn scale<B: Backend>(backend: &mut B, factor: f32, x: &mut B::Rows) -> Result<()> {
    if factor == 1.0 { Ok(()) } else { backend.apply_activation(ActivationFunction::Scaled(factor), x) }
}
