//! Memory for weights and pages, and a way for tasks to write to parts of one buffer.

use std::marker::PhantomData;
use std::ops::Range;

use memmap2::{MmapMut, MmapOptions, UncheckedAdvice};

use crate::{Error, Result};

/// Zeroed memory that is committed only as it is touched, in huge pages where the system has them.
pub fn reserve(bytes: usize) -> Result<MmapMut> {
    let failed = |cause| Error::System { action: format!("reserve {bytes} bytes of memory"), cause };
    let memory = MmapOptions::new().len(bytes).no_reserve_swap().map_anon().map_err(failed)?;
    #[cfg(target_os = "linux")]
    let _optional = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

/// Gives back the system's pages that lie wholly within `bytes`.
pub fn discard(memory: &mut MmapMut, bytes: Range<usize>) -> Result<()> {
    let unit = rustix::param::page_size();
    let start = bytes.start.next_multiple_of(unit);
    let length = bytes.end.saturating_sub(start) / unit * unit;
    // SAFETY: the contents change, but nothing else borrows them.
    unsafe { memory.unchecked_advise_range(UncheckedAdvice::DontNeed, start.min(memory.len()), length) }
        .map_err(|cause| Error::System { action: "give memory back".into(), cause })
}

/// Packs matrices end to end, so that small ones share huge pages too.
#[derive(Default)]
pub struct Arena {
    regions: Vec<MmapMut>,
    used: usize,
}

pub struct Allocation {
    region: usize,
    bytes: Range<usize>,
}

impl Arena {
    const REGION_BYTES: usize = 1 << 30;
    const ALIGNMENT: usize = 64;

    pub fn allocate(&mut self, bytes: usize) -> Result<(Allocation, &mut [u8])> {
        if self.regions.last().is_none_or(|region| self.used + bytes > region.len()) {
            self.regions.push(reserve(bytes.max(Self::REGION_BYTES))?);
            self.used = 0;
        }
        let (region, range) = (self.regions.len() - 1, self.used..self.used + bytes);
        self.used = range.end.next_multiple_of(Self::ALIGNMENT);
        Ok((Allocation { region, bytes: range.clone() }, &mut self.regions[region][range]))
    }

    pub fn get(&self, allocation: &Allocation) -> &[u8] {
        &self.regions[allocation.region][allocation.bytes.clone()]
    }
}

/// The first `length` items of a buffer that only ever grows, so that steps soon stop allocating.
pub fn grow<T: Clone + Default>(buffer: &mut Vec<T>, length: usize) -> &mut [T] {
    if buffer.len() < length {
        buffer.resize(length, T::default());
    }
    &mut buffer[..length]
}

/// A mutable slice that the tasks of one job divide among themselves.
pub struct Divided<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: sharing it only lets threads take `&mut` to parts, which `part` requires to be disjoint.
unsafe impl<T: Send> Sync for Divided<'_, T> {}

impl<'a, T> Divided<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), length: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No two parts that are in use at the same time may overlap.
    #[allow(clippy::mut_from_ref, reason = "the purpose of this type")]
    #[inline(always)]
    pub unsafe fn part(&self, start: usize, length: usize) -> &mut [T] {
        assert!(start <= self.length && length <= self.length - start);
        // SAFETY: in bounds as just checked, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), length) }
    }
}
