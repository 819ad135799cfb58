//! Pages and states leave and enter in the layout that they have in memory.

use super::Cpu;
use super::simd::Simd;
use crate::{CachePool, PageId, Result, Storage};

impl<S: Simd> Storage for Cpu<S> {
    fn read_item(&mut self, pool: CachePool, id: PageId, tokens: usize, out: &mut [u8]) -> Result<()> {
        match pool {
            CachePool::Pages => self.pages.read(id, tokens, out),
            CachePool::WindowPages => self.window_pages.read(id, tokens, out),
            CachePool::States => out.copy_from_slice(self.states.bytes_mut(id)),
        }
        Ok(())
    }

    fn write_item(&mut self, pool: CachePool, id: PageId, bytes: &[u8]) -> Result<()> {
        match pool {
            CachePool::Pages => self.pages.write(id, bytes),
            CachePool::WindowPages => self.window_pages.write(id, bytes),
            CachePool::States => self.states.bytes_mut(id).copy_from_slice(bytes),
        }
        Ok(())
    }
}
