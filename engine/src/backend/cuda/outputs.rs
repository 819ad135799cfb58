//! Narrows a step down to what sampling needs, and brings that to the host.

use super::gpu::{Buffer, Gpu, Kernel, Module};
use super::rows::Rows;
use super::tables::Tables;
use crate::{Result, Scored};

pub struct Outputs {
    keep_rows: Kernel,
    shortlist: Kernel,
    shortlists: Buffer,
    host_shortlists: Vec<Scored>,
    host_logits: Vec<f32>,
}

impl Outputs {
    pub fn new(module: &Module) -> Result<Self> {
        let (keep_rows, shortlist) = (module.kernel("keep_rows")?, module.kernel("shortlist")?);
        let (shortlists, host_shortlists, host_logits) = Default::default();
        Ok(Self { keep_rows, shortlist, shortlists, host_shortlists, host_logits })
    }

    pub fn keep(&self, gpu: &Gpu, tables: &Tables, rows: &mut Rows) -> Result<()> {
        let Tables { output_rows, outputs, .. } = tables;
        if std::mem::replace(&mut rows.count, *outputs) == *outputs {
            return Ok(());
        }
        let grid = [rows.width.div_ceil(self.keep_rows.threads), 1];
        // SAFETY: the output rows are among `rows`.
        unsafe { self.keep_rows.launch(gpu, grid, &[&rows.floats(), &rows.width, output_rows, outputs]) }
    }

    pub fn read(&mut self, gpu: &Gpu, rows: &Rows) -> Result<&[f32]> {
        self.host_logits.resize(rows.count * rows.width, 0.0);
        rows.buffer.read(gpu, 0, &mut self.host_logits)?;
        Ok(&self.host_logits)
    }

    /// `out` has a list for each row.
    pub fn read_top(&mut self, gpu: &Gpu, rows: &Rows, count: usize, out: &mut [Vec<Scored>]) -> Result<()> {
        let count = count.min(rows.width);
        let lists = self.shortlists.reserve::<Scored>(gpu, out.len() * count)?;
        // SAFETY: there is room for each row's list, which is no longer than the row.
        unsafe {
            self.shortlist.launch(gpu, [out.len(), 1], &[&rows.floats(), &rows.width, &count, &lists])
        }?;
        self.host_shortlists.resize(out.len() * count, Scored::default());
        self.shortlists.read(gpu, 0, &mut self.host_shortlists)?;
        for (row, out) in out.iter_mut().enumerate() {
            out.clear();
            out.extend(
                self.host_shortlists[row * count..][..count].iter().filter(|token| token.is_possible()),
            );
        }
        Ok(())
    }
}
