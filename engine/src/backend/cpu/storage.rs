//! Pages and states leave and enter in the layout that they have in memory.

use super::Cpu;
use super::simd::Simd;
use crate::{PageId, Pool, Result, Storage};

impl<S: Simd> Storage for Cpu<S> {
    fn read_item(&mut self, pool: Pool, id: PageId, tokens: usize, out: &mut [u8]) -> Result<()> {
        match pool {
            Pool::Pages => self.pages.read(id, tokens, out),
            Pool::WindowPages => self.window_pages.read(id, tokens, out),
            Pool::States => out.copy_from_slice(self.states.bytes_mut(id)),
        }
        Ok(())
    }

    fn write_item(&mut self, pool: Pool, id: PageId, bytes: &[u8]) -> Result<()> {
        match pool {
            Pool::Pages => self.pages.write(id, bytes),
            Pool::WindowPages => self.window_pages.write(id, bytes),
            Pool::States => self.states.bytes_mut(id).copy_from_slice(bytes),
        }
        Ok(())
    }
}
