//! Decode steps as CUDA graphs: one launch in place of nine for each layer.
//!
//! Steps that decode the same number of sequences differ only in their tables, which stay in one place.

use std::collections::HashMap;

use cudarc::driver::CudaGraph;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

use super::Cuda;
use crate::{Batch, Result};

/// Bounds the graphs kept. Larger steps take so long that their launches hide behind them.
const MAX_SEQUENCES: usize = 128;

#[derive(Default)]
pub struct Graphs {
    /// By number of sequences. `None` after one plain run, which lets buffers grow: a graph cannot.
    recorded: HashMap<usize, Option<CudaGraph>>,
    /// The GPU's count when these were recorded.
    allocations: u64,
}

/// Runs `pass`, or replays what it did for a batch of the same shape.
pub fn run(cuda: &mut Cuda, batch: &Batch, pass: impl FnOnce(&mut Cuda) -> Result<()>) -> Result<()> {
    let sequences = batch.tokens().len();
    if cuda.tables.outputs < sequences || sequences > MAX_SEQUENCES {
        return pass(cuda);
    }
    if std::mem::replace(&mut cuda.graphs.allocations, cuda.gpu.allocations()) != cuda.gpu.allocations() {
        cuda.graphs.recorded.values_mut().for_each(|graph| *graph = None);
    }
    let graph = match cuda.graphs.recorded.get(&sequences) {
        Some(Some(graph)) => return Ok(graph.launch()?),
        Some(None) => Some(record_and_launch(cuda, pass)?),
        None => pass(cuda).map(|()| None)?,
    };
    cuda.graphs.recorded.insert(sequences, graph);
    Ok(())
}

fn record_and_launch(cuda: &mut Cuda, pass: impl FnOnce(&mut Cuda) -> Result<()>) -> Result<CudaGraph> {
    cuda.gpu.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let outcome = pass(cuda);
    let graph = cuda.gpu.stream.end_capture(CUgraphInstantiate_flags(0));
    outcome?;
    let graph = graph?.expect("a capture that succeeds gives a graph");
    graph.launch()?;
    Ok(graph)
}
