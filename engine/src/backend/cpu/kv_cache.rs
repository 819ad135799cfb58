//! The KV cache: pages of keys and values.
//!
//! Within a page each key head of each layer has its keys, in strips of tokens, the scales, and
//! its values, in strips of dimensions. Both are thus in the layout that [`pairs`] multiplies.
//!
//! Each key and each value is i16 with a scale of its own. f16 would round the few large dimensions that
//! decide a result far more coarsely.

use memmap2::MmapMut;

use super::memory::{Divided, discard, reserve};
use super::pairs::{self, Step};
use super::simd::{LANES, Simd};
use super::tile::STRIP;
use crate::backend::Heads;
use crate::{PAGE_TOKENS, PageId, Result};

/// Those of the keys of a page, or of its values.
pub type Scales = [[f32; LANES]; PAGE_TOKENS / LANES];

const SCALE_STEPS: usize = size_of::<Scales>() / size_of::<Step>();
/// The i16 in a step.
const STEP_CODES: usize = 2 * STRIP;
const VALUE_STRIP_STEPS: usize = PAGE_TOKENS / 2;

/// Where one key head of one layer lies in every page.
#[derive(Clone, Copy)]
pub struct HeadSlot {
    page_steps: usize,
    offset: usize,
    size: usize,
}

impl HeadSlot {
    fn key_steps(size: usize) -> usize {
        PAGE_TOKENS / STRIP * size.div_ceil(2) + 2 * SCALE_STEPS
    }

    fn steps(size: usize) -> usize {
        Self::key_steps(size) + size.div_ceil(STRIP) * VALUE_STRIP_STEPS
    }

    fn keys_at(self, page: PageId) -> usize {
        page.index() * self.page_steps + self.offset
    }

    /// Of the keys, and of the values.
    fn scales_at(self, page: PageId) -> [usize; 2] {
        [self.values_at(page) - 2 * SCALE_STEPS, self.values_at(page) - SCALE_STEPS]
    }

    fn values_at(self, page: PageId) -> usize {
        self.keys_at(page) + Self::key_steps(self.size)
    }

    /// Where one dimension of a token's key is, counted in i16.
    #[inline(always)]
    fn key_code(self, page: PageId, token: usize, dimension: usize) -> usize {
        let step = self.keys_at(page) + token / STRIP * self.size.div_ceil(2) + dimension / 2;
        step * STEP_CODES + token % STRIP * 2 + dimension % 2
    }

    #[inline(always)]
    fn value_code(self, page: PageId, token: usize, dimension: usize) -> usize {
        let step = self.values_at(page) + dimension / STRIP * VALUE_STRIP_STEPS + token / 2;
        step * STEP_CODES + dimension % STRIP * 2 + token % 2
    }

    /// The first half of the scale of a token's key, and of its value's.
    fn scale_codes(self, page: PageId, token: usize) -> [usize; 2] {
        self.scales_at(page).map(|step| step * STEP_CODES + 2 * token)
    }
}

pub struct Pages {
    layers: Vec<(Heads, usize)>,
    page_steps: usize,
    memory: MmapMut,
}

impl Pages {
    pub fn page_bytes(layers: &[Heads]) -> usize {
        layers.iter().map(|heads| heads.keys * HeadSlot::steps(heads.size) * size_of::<Step>()).sum()
    }

    pub fn reserve(layers: &[Heads], count: usize) -> Result<Self> {
        let steps = |layers| Self::page_bytes(layers) / size_of::<Step>();
        Ok(Self {
            layers: layers
                .iter()
                .enumerate()
                .map(|(index, heads)| (*heads, steps(&layers[..index])))
                .collect(),
            page_steps: steps(layers),
            memory: reserve(count * Self::page_bytes(layers))?,
        })
    }

    pub fn heads(&self, layer: usize) -> Heads {
        self.layers[layer].0
    }

    /// A function from a key head of `layer` to its slot.
    pub fn slots(&self, layer: usize) -> impl Fn(usize) -> HeadSlot + use<> {
        let ((Heads { size, .. }, offset), page_steps) = (self.layers[layer], self.page_steps);
        move |head| HeadSlot { page_steps, offset: offset + head * HeadSlot::steps(size), size }
    }

    pub fn copy(&mut self, from: PageId, to: PageId) {
        let bytes = self.page_steps * size_of::<Step>();
        self.memory.copy_within(from.index() * bytes..(from.index() + 1) * bytes, to.index() * bytes);
    }

    pub fn discard(&mut self, page: PageId) -> Result<()> {
        let bytes = self.page_steps * size_of::<Step>();
        discard(&mut self.memory, page.index() * bytes..(page.index() + 1) * bytes)
    }

    pub fn read(&self, page: PageId, tokens: usize, out: &mut [u8]) {
        out.copy_from_slice(&self.memory[page.index() * out.len()..][..out.len()]);
        let mut clear = |at: usize, codes: usize| out[2 * at..][..2 * codes].fill(0);
        for slot in
            (0..self.layers.len()).flat_map(|layer| (0..self.heads(layer).keys).map(self.slots(layer)))
        {
            for token in tokens..PAGE_TOKENS {
                slot.scale_codes(PageId(0), token).into_iter().for_each(|at| clear(at, 2));
                for dimension in 0..slot.size {
                    clear(slot.key_code(PageId(0), token, dimension), 1);
                    clear(slot.value_code(PageId(0), token, dimension), 1);
                }
            }
        }
    }

    pub fn write(&mut self, page: PageId, bytes: &[u8]) {
        self.memory[page.index() * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
    }

    /// The keys of the `strip`th [`STRIP`] tokens of a page.
    #[inline(always)]
    pub fn keys(&self, slot: HeadSlot, page: PageId, strip: usize) -> &[Step] {
        self.strip(slot.keys_at(page), slot.size.div_ceil(2), strip)
    }

    /// Of a page's keys, and of its values.
    #[inline(always)]
    pub fn scales(&self, slot: HeadSlot, page: PageId) -> &[Scales; 2] {
        bytemuck::from_bytes(bytemuck::cast_slice(self.strip(slot.scales_at(page)[0], 2 * SCALE_STEPS, 0)))
    }

    /// The `strip`th [`STRIP`] dimensions of a page's values.
    #[inline(always)]
    pub fn values(&self, slot: HeadSlot, page: PageId, strip: usize) -> &[Step] {
        self.strip(slot.values_at(page), VALUE_STRIP_STEPS, strip)
    }

    pub fn writer(&mut self) -> PageWriter<'_> {
        PageWriter(Divided::new(bytemuck::cast_slice_mut(&mut self.memory)))
    }

    #[inline(always)]
    fn strip(&self, start: usize, steps: usize, index: usize) -> &[Step] {
        &bytemuck::cast_slice(&self.memory)[start + index * steps..][..steps]
    }
}

pub struct PageWriter<'a>(Divided<'a, i16>);

impl PageWriter<'_> {
    /// Stores the key and value of the `token`th token of a page.
    ///
    /// # Safety
    /// No other thread may be storing the same token of the same slot and page.
    #[inline(always)]
    pub unsafe fn store<S: Simd>(
        &self,
        simd: S,
        slot: HeadSlot,
        page: PageId,
        token: usize,
        key: &[f32],
        value: &[f32],
    ) {
        let scales = [pairs::scale_by_length(simd, key), pairs::scale_by_largest(simd, value)];
        for (at, scale) in slot.scale_codes(page, token).into_iter().zip(scales) {
            // SAFETY: these two halves belong to `token`.
            unsafe { self.0.part(at, 2) }.copy_from_slice(bytemuck::cast_slice(&[scale]));
        }
        for (first, (key, value)) in (0..).step_by(LANES).zip(key.chunks(LANES).zip(value.chunks(LANES))) {
            let codes = [pairs::narrow(simd, key, scales[0]), pairs::narrow(simd, value, scales[1])];
            for lane in 0..key.len().min(LANES) {
                // SAFETY: these two codes belong to `token`.
                unsafe {
                    self.0.part(slot.key_code(page, token, first + lane), 1)[0] = codes[0][lane];
                    self.0.part(slot.value_code(page, token, first + lane), 1)[0] = codes[1][lane];
                }
            }
        }
    }
}
