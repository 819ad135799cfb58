//! Runs side by side, each against the first.

use super::figures::Figure;
use super::{Error, Report, Settings, Table};

/// The figures that are steady enough to fail a job on.
const USUAL_GATE: [&str; 7] = [
    "goodput_per_s",
    "generation_tokens_per_s",
    "failure_rate",
    "ttft_ms.p50",
    "ttft_ms.p95",
    "itl_ms.p50",
    "request_ms.p50",
];
/// A sweep's other figures are those of whichever rate it reached.
const SWEEP_GATE: [&str; 1] = ["sweep.highest_rate"];

pub struct Comparison {
    /// With their names. The first is the baseline.
    runs: Vec<(String, Report)>,
}

pub struct Gate {
    /// How much worse a figure may be, as a share of the baseline's.
    pub tolerance: f64,
    /// The usual ones if empty.
    pub figures: Vec<String>,
}

impl Comparison {
    pub fn new(baseline: (String, Report), others: Vec<(String, Report)>) -> Self {
        Self { runs: [baseline].into_iter().chain(others).collect() }
    }

    pub fn table(&self) -> Table {
        let names = self.runs.iter().map(|(name, _)| name.as_str());
        let mut table = Table::new([""].into_iter().chain(names), 1);
        let columns = Vec::from_iter(self.runs.iter().map(|(_, report)| report.figures()));
        for (row, baseline) in columns[0].iter().enumerate() {
            if columns.iter().any(|figures| figures[row].value.is_some()) {
                let others = columns[1..].iter().map(|figures| beside(baseline, &figures[row]));
                table.push([baseline.label.clone(), baseline.show()].into_iter().chain(others));
            }
        }
        table
    }

    /// How the work of each run differs from the baseline's.
    pub fn differences(&self) -> Vec<String> {
        let work = |Settings { scenario, load, limits, .. }: &Settings| {
            [scenario.clone(), load.clone(), limits.clone().unwrap_or_else(|| "no limits".into())]
        };
        let (first, baseline) = &self.runs[0];
        let differences = self.runs[1..].iter().flat_map(|(name, report)| {
            let pairs = work(&report.settings).into_iter().zip(work(&baseline.settings));
            let unlike = pairs.filter(|(own, wanted)| own != wanted);
            unlike.map(move |(own, wanted)| format!("{name} has \"{own}\" where {first} has \"{wanted}\""))
        });
        differences.collect()
    }

    /// A sentence for each figure that is too much worse than the baseline's.
    pub fn regressions(&self, gate: &Gate) -> Result<Vec<String>, Error> {
        if let Some(difference) = self.differences().first() {
            return Err(Error(format!("the runs did different work: {difference}")));
        }
        let (first, baseline) = &self.runs[0];
        let keys = match &gate.figures[..] {
            [] if baseline.sweep.is_some() => SWEEP_GATE.to_vec(),
            [] => USUAL_GATE.to_vec(),
            given => given.iter().map(String::as_str).collect(),
        };
        if baseline.run.requests.succeeded == 0 {
            return Err(Error(format!("{first} is no baseline: none of its requests succeeded")));
        }
        let (wanted, mut regressions) = (baseline.figures(), Vec::new());
        for key in keys {
            let Some(row) = wanted.iter().position(|figure| figure.key == key) else {
                let known = Vec::from_iter(wanted.iter().map(|figure| figure.key.as_str())).join(", ");
                return Err(Error(format!("there is no figure {key:?}; there are {known}")));
            };
            // Replies of one token have no inter-token time, and that is no reason to refuse the rest.
            if wanted[row].value.is_none() && (!gate.figures.is_empty() || baseline.sweep.is_some()) {
                return Err(Error(format!("{first} has no {key}")));
            }
            for (name, report) in &self.runs[1..] {
                let figure = &report.figures()[row];
                if is_regression(&wanted[row], figure, gate.tolerance) {
                    regressions.push(format!(
                        "{name}: {key} went from {} to {}",
                        wanted[row].show(),
                        figure.show()
                    ));
                }
            }
        }
        Ok(regressions)
    }
}

fn is_regression(baseline: &Figure, figure: &Figure, tolerance: f64) -> bool {
    match (baseline.value, figure.value) {
        (None, _) => false,
        (Some(_), None) => true,
        (Some(before), Some(now)) if baseline.more_is_better => now < before * (1.0 - tolerance),
        (Some(before), Some(now)) => now > before * (1.0 + tolerance),
    }
}

fn beside(baseline: &Figure, figure: &Figure) -> String {
    let change = match (baseline.value, figure.value) {
        (Some(before), Some(now)) if before > 0.0 && !figure.is_share => {
            format!("({:+.1}%)", 100.0 * (now / before - 1.0))
        }
        _ => String::new(),
    };
    // Padded, so that the figures line up in a terminal.
    format!("{} {change:>9}", figure.show())
}
