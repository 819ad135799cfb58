//! The states of recurrent layers, in f32.
//!
//! Each layer has the latest inputs of its convolution, then its heads. A head is made of panels of
//! sixteen channels, one per lane, each with all the values that those channels remember.

use memmap2::MmapMut;

use super::memory::{Divided, discard, reserve};
use super::simd::LANES;
use crate::backend::extended::Recurrence;
use crate::{PageId, Result};

pub struct States {
    layers: Vec<Recurrence>,
    state_bytes: usize,
    memory: MmapMut,
}

fn tail_length(sizes: Recurrence) -> usize {
    ((sizes.taps - 1) * sizes.convolved).next_multiple_of(LANES)
}

impl States {
    pub fn state_bytes(layers: &[Recurrence]) -> usize {
        let heads_length =
            |sizes: Recurrence| sizes.heads * sizes.head_size.next_multiple_of(LANES) * sizes.state_size;
        layers.iter().map(|&sizes| tail_length(sizes) + heads_length(sizes)).sum::<usize>() * size_of::<f32>()
    }

    pub fn reserve(layers: &[Recurrence], count: usize) -> Result<Self> {
        let state_bytes = Self::state_bytes(layers);
        Ok(Self { layers: layers.to_vec(), state_bytes, memory: reserve(count * state_bytes)? })
    }

    pub fn copy(&mut self, from: PageId, to: PageId) {
        let bytes = self.state_bytes;
        self.memory.copy_within(from.index() * bytes..(from.index() + 1) * bytes, to.index() * bytes);
    }

    pub fn discard(&mut self, state: PageId) -> Result<()> {
        discard(&mut self.memory, state.index() * self.state_bytes..(state.index() + 1) * self.state_bytes)
    }

    pub fn bytes_mut(&mut self, state: PageId) -> &mut [u8] {
        &mut self.memory[state.index() * self.state_bytes..][..self.state_bytes]
    }

    pub fn layer(&mut self, layer: usize) -> LayerStates<'_> {
        LayerStates {
            sizes: self.layers[layer],
            stride: self.state_bytes / size_of::<f32>(),
            offset: Self::state_bytes(&self.layers[..layer]) / size_of::<f32>(),
            memory: Divided::new(bytemuck::cast_slice_mut(&mut self.memory)),
        }
    }
}

/// One layer's part of every state, for tasks to divide among themselves.
pub struct LayerStates<'a> {
    pub sizes: Recurrence,
    stride: usize,
    offset: usize,
    memory: Divided<'a, f32>,
}

#[allow(clippy::mut_from_ref, reason = "as with `Divided`")]
impl LayerStates<'_> {
    /// The latest inputs, oldest first, of a block of `width` convolved channels from `first` on.
    ///
    /// # Safety
    /// Nothing else may be using these channels of this state.
    pub unsafe fn tail(&self, state: PageId, first: usize, width: usize) -> &mut [f32] {
        let kept = self.sizes.taps - 1;
        // SAFETY: by the caller's promise.
        unsafe { self.memory.part(state.index() * self.stride + self.offset + first * kept, width * kept) }
    }

    /// `count` panels of a head from its `first` on.
    ///
    /// # Safety
    /// Nothing else may be using these panels of this state.
    pub unsafe fn panels(
        &self,
        state: PageId,
        head: usize,
        first: usize,
        count: usize,
    ) -> &mut [[f32; LANES]] {
        let (panel, length) =
            (head * self.sizes.head_size.div_ceil(LANES) + first, self.sizes.state_size * LANES);
        let start = state.index() * self.stride + self.offset + tail_length(self.sizes) + panel * length;
        // SAFETY: by the caller's promise.
        unsafe { self.memory.part(start, count * length) }.as_chunks_mut().0
    }
}
