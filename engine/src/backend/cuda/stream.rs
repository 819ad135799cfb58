//! The one stream of a GPU. It holds launches back until a step ends or something else needs the stream, so
//! that a step whose commands are the same as an earlier one's, argument for argument, can run as one CUDA
//! graph.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaGraph, CudaStream, sys};

use super::blas::{Blas, Gemm};
use crate::Result;

/// Decoding needs a few for each size of batch, and each takes device memory.
const MAX_GRAPHS: usize = 64;

#[derive(PartialEq)]
enum Command {
    Launch { function: sys::CUfunction, grid: [usize; 2], threads: usize, arguments: Range<usize> },
    Gemm(Gemm),
}

#[derive(Default, PartialEq)]
struct Commands {
    list: Vec<Command>,
    /// Where in `bytes` each argument starts.
    arguments: Vec<usize>,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct History {
    /// The most recently used first.
    graphs: VecDeque<(Commands, CudaGraph)>,
    last_step: Commands,
}

pub struct Stream {
    held: RefCell<Commands>,
    history: RefCell<History>,
    blas: Blas,
    raw: Arc<CudaStream>,
    overlaps_kernels: bool,
}

impl Stream {
    pub fn new(context: &Arc<CudaContext>, overlaps_kernels: bool) -> Result<Self> {
        let (raw, (held, history)) = (context.new_stream()?, Default::default());
        Ok(Self { held, history, blas: Blas::new(&raw)?, raw, overlaps_kernels })
    }

    /// # Safety
    /// The kernel must be safe to run with these arguments until the stream is next flushed.
    pub unsafe fn launch<'a>(
        &self,
        function: sys::CUfunction,
        grid: [usize; 2],
        threads: usize,
        arguments: impl Iterator<Item = &'a [u8]>,
    ) {
        let held = &mut *self.held.borrow_mut();
        let first = held.arguments.len();
        for argument in arguments {
            held.arguments.push(held.bytes.len());
            held.bytes.extend(argument);
            held.bytes.resize(held.bytes.len().next_multiple_of(size_of::<u64>()), 0);
        }
        held.list.push(Command::Launch { function, grid, threads, arguments: first..held.arguments.len() });
    }

    /// # Safety
    /// As for [`Blas::multiply`], until the stream is next flushed.
    pub unsafe fn multiply(&self, gemm: Gemm) {
        self.held.borrow_mut().list.push(Command::Gemm(gemm));
    }

    /// The driver's stream, once it has been given all that was held back.
    pub fn flushed(&self) -> Result<&Arc<CudaStream>> {
        self.issue(&self.held.take()).map(|()| &self.raw)
    }

    pub fn synchronize(&self) -> Result<()> {
        Ok(self.flushed()?.synchronize()?)
    }

    /// Flushes the stream. Making a graph takes as long as a step, so only one that comes twice in a row gets
    /// one.
    pub fn end_step(&self) -> Result<()> {
        let (step, History { graphs, last_step }) = (self.held.take(), &mut *self.history.borrow_mut());
        let known = graphs.iter().position(|(commands, _)| *commands == step);
        let (step, graph) = match known.and_then(|index| graphs.remove(index)) {
            Some(known) => known,
            None if step == *last_step && !step.list.is_empty() => {
                let graph = self.capture(&step)?;
                (step, graph)
            }
            None => {
                *last_step = step;
                return self.issue(last_step);
            }
        };
        graph.launch()?;
        graphs.push_front((step, graph));
        graphs.truncate(MAX_GRAPHS);
        Ok(())
    }

    fn capture(&self, commands: &Commands) -> Result<CudaGraph> {
        self.raw.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        let (issued, graph) = (self.issue(commands), self.raw.end_capture(sys::CUgraphInstantiate_flags(0)));
        issued?;
        Ok(graph?.expect("commands were captured"))
    }

    fn issue(&self, commands: &Commands) -> Result<()> {
        self.raw.context().bind_to_thread()?;
        let pointer = |&start: &usize| commands.bytes[start..].as_ptr().cast::<c_void>().cast_mut();
        let mut pointers = Vec::from_iter(commands.arguments.iter().map(pointer));
        let mut overlap = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; _],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        commands.list.iter().try_for_each(|command| match command {
            Command::Launch { function, grid: [x, y], threads, arguments } => {
                let config = sys::CUlaunchConfig {
                    gridDimX: *x as u32,
                    gridDimY: *y as u32,
                    gridDimZ: 1,
                    blockDimX: *threads as u32,
                    blockDimY: 1,
                    blockDimZ: 1,
                    sharedMemBytes: 0,
                    hStream: self.raw.cu_stream(),
                    attrs: &raw mut overlap,
                    numAttrs: self.overlaps_kernels.into(),
                };
                let arguments = pointers[arguments.clone()].as_mut_ptr();
                // SAFETY: whoever launched it vouched for the arguments, which the driver copies before it
                // returns.
                Ok(unsafe { sys::cuLaunchKernelEx(&config, *function, arguments, std::ptr::null_mut()) }
                    .result()?)
            }
            // SAFETY: likewise.
            Command::Gemm(gemm) => unsafe { self.blas.multiply(gemm) },
        })
    }
}
