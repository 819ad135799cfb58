//! Before a GPU serves, each kernel that its model uses runs on a small input and is compared with the
//! reference backend on the CPU. A fault of the card, its driver or a kernel is then an error at start, not
//! wrong text.

mod cases;
mod probe;

use std::time::Instant;

use cases::Case;
use probe::{Outcome, Probe};

use super::Cuda;
use crate::backend::candle::Candle;
use crate::layers::{Mixer, Model};
use crate::{Error, Result};

/// Rounding to F16 gives a tenth of this.
const LIMIT: f32 = 0.01;

pub fn run(cuda: &mut Cuda, model: &Model<Cuda>) -> Result<()> {
    let (start, index, mut worst) = (Instant::now(), cuda.gpu.context.ordinal(), 0f32);
    for case in cases_of(cuda, model) {
        let (ours, truths) = (case.run(Probe::new(cuda))?, case.run(Probe::new(&mut Candle::default()))?);
        cuda.experts.forget();
        (cuda.kv_cache, cuda.attention, cuda.recurrent) = Default::default();
        for (ours, truth) in ours.iter().zip(&truths) {
            let error = relative_error(ours, truth);
            if error.is_nan() || error > LIMIT {
                return Err(Error::GpuSelfCheck {
                    index,
                    what: format!("{} ({case})", ours.what),
                    error,
                    limit: LIMIT,
                });
            }
            worst = worst.max(error);
        }
    }
    let seconds = start.elapsed().as_secs_f32();
    tracing::info!("cuda:{index} agrees with the CPU within a relative error of {worst:.4} ({seconds:.1} s)");
    Ok(())
}

fn cases_of(cuda: &Cuda, model: &Model<Cuda>) -> Vec<Case> {
    let has_experts =
        model.layers.iter().flat_map(|layer| &layer.feed_forward).any(|part| part.experts.is_some());
    let mut cases = vec![Case::Rows];
    for kernels in &cuda.library.formats {
        cases.push(Case::Products(kernels.sample.clone()));
        cases.extend(has_experts.then(|| Case::Experts(kernels.sample.clone())));
    }
    for mixer in model.layers.iter().flat_map(|layer| &layer.mixer) {
        let case = match mixer {
            Mixer::Attention(part) => {
                let (has_window, has_sinks) = (part.options.window.is_some(), part.options.sinks.is_some());
                let rotated = 2 * model.ropes[part.rope].frequencies.length;
                Case::Attention { heads: part.heads, rotated, has_window, has_sinks }
            }
            Mixer::Mamba(part) => Case::Mamba(part.sizes, part.scan.granularity),
            Mixer::DeltaNet(part) => Case::DeltaNet { sizes: part.sizes, dealt: part.rule.dealt },
        };
        if !cases.iter().any(|known| known.to_string() == case.to_string()) {
            cases.push(case);
        }
    }
    cases
}

/// The largest ‖ours − truth‖ / ‖truth‖ of any row. NaN is larger than all.
fn relative_error(ours: &Outcome, truth: &Outcome) -> f32 {
    if ours.values.len() != truth.values.len() {
        return f32::INFINITY;
    }
    let errors =
        ours.values.chunks(truth.width).zip(truth.values.chunks(truth.width)).map(|(ours, truth)| {
            let error: f64 =
                ours.iter().zip(truth).map(|(ours, truth)| f64::from(ours - truth).powi(2)).sum();
            let size: f64 = truth.iter().map(|&truth| f64::from(truth).powi(2)).sum();
            (error / size.max(f64::MIN_POSITIVE)).sqrt().abs() as f32
        });
    errors.max_by(f32::total_cmp).unwrap_or_default()
}
