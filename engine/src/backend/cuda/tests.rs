//! What only the backend's insides can show. The rest is in `engine/tests/engine/gpu.rs`.

use std::cell::RefCell;
use std::collections::BTreeSet;

use rayon::prelude::*;

use super::layout::Format;
use super::program::Program;
use super::{attention, recurrent};
use crate::backend::Heads;
use crate::files::DType::{self, *};
use crate::{Batch, CachePool, Error, ModelFiles, PageId};

pub const QUANTIZED: [DType; 13] =
    [Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, MXFP4];

thread_local! {
    static LAUNCHED: RefCell<BTreeSet<String>> = RefCell::default();
    static BROKEN: RefCell<String> = RefCell::default();
}

/// Asked before each launch. A broken kernel does nothing.
pub fn is_broken(kernel: &str) -> bool {
    LAUNCHED.with_borrow_mut(|launched| launched.insert(kernel.into()));
    BROKEN.with_borrow(|broken| broken == kernel)
}

/// It needs the real NVRTC, and no GPU.
#[test]
#[ignore = "`.ci/cuda` runs it"]
fn every_kernel_compiles_for_every_architecture_without_spills() {
    let heads = [(32, 8, 128), (9, 3, 64), (6, 2, 24), (32, 32, 100), (16, 8, 256), (16, 2, 512)];
    let heads = heads.map(|(queries, keys, size)| attention::program(Heads { queries, keys, size }));
    let formats = QUANTIZED.into_iter().chain([F16]).map(|dtype| Format::of(dtype).program());
    let programs = Vec::from_iter(
        formats.chain(heads).chain([16, 128].map(recurrent::program)).chain([Program::rows()]),
    );
    let spills = programs.par_iter().flat_map_iter(|program| {
        [80, 86, 89, 90, 120].into_iter().flat_map(move |architecture| {
            let log = program.compile(architecture).unwrap().log;
            let kernels = Vec::from_iter(log.split("Function properties for ").skip(1));
            assert!(!kernels.is_empty(), "{log}");
            let spilling = kernels.iter().filter(|report| !report.contains(" 0 bytes spill stores"));
            let described = spilling.map(|report| Vec::from_iter(report.lines().take(2)).join(":"));
            Vec::from_iter(described.map(|report| format!("{} on sm_{architecture}, {report}", program.name)))
        })
    });
    let spills: Vec<_> = spills.collect();
    assert!(spills.is_empty(), "{}", spills.join("\n"));
}

#[test]
fn a_model_is_refused_if_any_kernel_that_it_uses_is_broken() {
    if super::count().is_err() {
        return reprise_testing::skip("there is no GPU; .ci/cuda runs this on the emulator");
    }
    let mut tried = BTreeSet::new();
    for model in ["llama", "gpt-oss-gguf/mxfp4.gguf", "jamba", "nemotron-h", "qwen3-5"] {
        let files = ModelFiles::open(reprise_testing::fixture(model)).unwrap();
        let mut engine = super::load(0, &files, &|_| ()).unwrap();
        CachePool::ALL.into_iter().try_for_each(|pool| engine.reserve(pool, 8)).unwrap();
        LAUNCHED.take();
        let mut position = 0;
        for length in [130, 20, 9, 1] {
            let mut batch = Batch::default();
            batch.push(&vec![7; length], position, (0..).map(PageId), 1);
            batch.set_window_pages(0, (0..).map(PageId));
            batch.set_state(PageId(0));
            engine.start(&batch).unwrap();
            engine.select(&[crate::Selection { row: 0, top: Some(2), mask: None }]).unwrap();
            position += length;
        }
        for kernel in LAUNCHED.take().into_iter().filter(|kernel| tried.insert(kernel.clone())) {
            BROKEN.set(kernel.clone());
            let refusal = super::load(0, &files, &|_| ()).err();
            assert!(matches!(refusal, Some(Error::GpuSelfCheck { .. })), "{kernel} in {model}: {refusal:?}");
        }
        BROKEN.take();
    }
    assert!(tried.len() > 30, "{tried:?}");
}
