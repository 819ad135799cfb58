//! The pages of keys and values.
//!
//! Within a page each key head of each layer has its keys, in panels of sixteen tokens, the scales, and
//! its values, in panels of sixteen dimensions. Both are thus in the layout that the float tile multiplies.
//!
//! Each key and each value is i16 with a scale of its own. f16 would round the few large dimensions that
//! decide a result sixteen times more coarsely.

use memmap2::MmapMut;

use super::memory::{Divided, discard, reserve};
use super::simd::{LANES, Simd};
use super::tile::{FloatStrip, STRIP, STRIP_PANELS};
use crate::backend::Heads;
use crate::{PAGE_TOKENS, PageId, Result};

type Step = [i16; LANES];
/// Those of the keys of a page, or of its values.
type Scales = [f32; PAGE_TOKENS];

const SCALE_STEPS: usize = size_of::<Scales>() / size_of::<Step>();

/// Where one key head of one layer lies in every page.
#[derive(Clone, Copy)]
pub struct HeadSlot {
    page_steps: usize,
    offset: usize,
    size: usize,
}

impl HeadSlot {
    fn key_steps(size: usize) -> usize {
        PAGE_TOKENS / LANES * size + 2 * SCALE_STEPS
    }

    fn steps(size: usize) -> usize {
        Self::key_steps(size) + size.next_multiple_of(STRIP) / LANES * PAGE_TOKENS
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
        let mut clear = |start: usize, halves: usize| out[2 * start..][..2 * halves].fill(0);
        let slots =
            (0..self.layers.len()).flat_map(|layer| (0..self.heads(layer).keys).map(self.slots(layer)));
        for slot in slots.take_while(|_| tokens < PAGE_TOKENS) {
            for step in tokens / LANES * slot.size..PAGE_TOKENS / LANES * slot.size {
                let kept = tokens.saturating_sub(step / slot.size * LANES);
                clear((slot.keys_at(PageId(0)) + step) * LANES + kept, LANES - kept);
            }
            for scales in slot.scales_at(PageId(0)) {
                clear(scales * LANES + 2 * tokens, 2 * (PAGE_TOKENS - tokens));
            }
            for panel in 0..slot.size.div_ceil(LANES) {
                clear(
                    (slot.values_at(PageId(0)) + panel * PAGE_TOKENS + tokens) * LANES,
                    (PAGE_TOKENS - tokens) * LANES,
                );
            }
        }
    }

    pub fn write(&mut self, page: PageId, bytes: &[u8]) {
        self.memory[page.index() * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
    }

    /// The keys of the `strip`th [`STRIP`] tokens of a page.
    pub fn keys(&self, slot: HeadSlot, page: PageId, strip: usize) -> &FloatStrip<i16> {
        self.strip(slot.keys_at(page), STRIP_PANELS * slot.size, strip)
    }

    /// The scales of those tokens' keys, and of their values.
    #[inline(always)]
    pub fn scales(&self, slot: HeadSlot, page: PageId, strip: usize) -> [&[[f32; LANES]]; 2] {
        let [keys, values] = slot.scales_at(page);
        let scales = |at| bytemuck::cast_slice(self.strip(at, SCALE_STEPS * STRIP / PAGE_TOKENS, strip));
        [scales(keys), scales(values)]
    }

    /// The `strip`th [`STRIP`] dimensions of a page's values.
    pub fn values(&self, slot: HeadSlot, page: PageId, strip: usize) -> &FloatStrip<i16> {
        self.strip(slot.values_at(page), STRIP_PANELS * PAGE_TOKENS, strip)
    }

    pub fn writer(&mut self) -> PageWriter<'_> {
        PageWriter(Divided::new(bytemuck::cast_slice_mut(&mut self.memory)))
    }

    fn strip(&self, start: usize, steps: usize, index: usize) -> &FloatStrip<i16> {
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
        let key_at = (slot.keys_at(page) + token / LANES * slot.size) * LANES + token % LANES;
        let scales = [scale_for(simd, key), scale_for(simd, value)];
        for (at, scale) in slot.scales_at(page).into_iter().zip(scales) {
            // SAFETY: these two halves belong to `token`.
            unsafe { self.0.part(at * LANES + 2 * token, 2) }.copy_from_slice(bytemuck::cast_slice(&[scale]));
        }
        for (index, key) in key.chunks(LANES).enumerate() {
            for (dimension, code) in (index * LANES..).zip(&narrow(simd, key, scales[0])[..key.len()]) {
                // SAFETY: this lane of the panel belongs to `token`.
                unsafe { self.0.part(key_at + dimension * LANES, 1)[0] = *code };
            }
        }
        for (panel, value) in value.chunks(LANES).enumerate() {
            let value_at = (slot.values_at(page) + panel * PAGE_TOKENS + token) * LANES;
            // SAFETY: this step of the panel belongs to `token`.
            unsafe { self.0.part(value_at, LANES) }.copy_from_slice(&narrow(simd, value, scales[1]));
        }
    }
}

/// The floor keeps its inverse finite. The ceiling keeps a masked token's weight at zero rather than NaN.
#[inline(always)]
fn scale_for<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut largest = simd.splat(1e-30);
    for values in values.chunks(LANES) {
        let values = simd.load_padded(values);
        largest = simd.max(simd.max(values, simd.sub(simd.splat(0.0), values)), largest);
    }
    simd.max_lane(largest).min(f32::MAX) / f32::from(i16::MAX)
}

#[inline(always)]
fn narrow<S: Simd>(simd: S, values: &[f32], scale: f32) -> Step {
    let codes = simd.round(simd.mul(simd.load_padded(values), simd.splat(1.0 / scale)));
    simd.to_int_array(codes).map(|code| code as i16)
}
