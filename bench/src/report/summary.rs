//! The sentences and tables that every form of a report has.

use super::figures::STATISTICS;
use super::table::{count, number, or_dash, percent};
use super::{Distribution, Report, Requests, Run, Settings, Style, Sweep, Table};

impl Report {
    pub fn to_text(&self) -> String {
        let lines = self.sentences().into_iter().map(|sentence| Style::Text.escape(&sentence) + "\n");
        let tables = self.tables().into_iter().map(|table| format!("\n{}", table.render(Style::Text)));
        format!("{}\n", Style::Text.escape(&self.title())) + &String::from_iter(lines.chain(tables))
    }

    pub(super) fn title(&self) -> String {
        format!("{} at {}", self.settings.model, self.settings.url)
    }

    pub(super) fn sentences(&self) -> Vec<String> {
        let Settings { scenario, load, limits, .. } = &self.settings;
        let Requests { sent, without_usage, .. } = self.run.requests;
        let mut sentences = vec![format!("Scenario {scenario}")];
        sentences.extend(limits.iter().map(|limits| format!("Limits: {limits}")));
        sentences.extend(self.sweep.iter().map(verdict));
        let load = match (&self.sweep, self.run.offered_per_s) {
            (Some(_), Some(rate)) => format!("At {} requests/s", number(rate)),
            _ => format!("With {load}"),
        };
        sentences.push(format!("{load}: {} requests in {:.1} s", count(sent), self.run.duration_s));
        let passed = self.sweep.as_ref().and_then(|sweep| sweep.highest_rate);
        if passed.is_some_and(|rate| self.run.requests_per_s < 0.9 * rate) {
            sentences.push(
                "Under 90% of that rate was achieved; give a longer --duration to see if it holds".into(),
            );
        }
        if without_usage > 0 {
            sentences.push(format!(
                "{without_usage} replies had no usage, so their chunks were counted as tokens"
            ));
        }
        sentences
    }

    pub(super) fn tables(&self) -> Vec<Table> {
        let own = [times(&self.run), rates(&self.run), endings(&self.run), failures(&self.run)];
        self.sweep.iter().map(steps).chain(own).filter(|table| !table.is_empty()).collect()
    }
}

fn verdict(Sweep { highest_rate, lowest_failed_rate, attainment, .. }: &Sweep) -> String {
    let test = format!("{} of requests within the limits", percent(*attainment));
    match (highest_rate.map(number), lowest_failed_rate) {
        (Some(rate), Some(_)) => format!("The highest rate with {test} is {rate} requests/s"),
        (Some(rate), None) => {
            format!("Every rate up to {rate} requests/s had {test}; no higher one was tried")
        }
        (None, _) => format!("No rate had {test}"),
    }
}

fn steps(sweep: &Sweep) -> Table {
    let heading =
        ["Step", "Offered/s", "Achieved/s", "In limits", "Failed", "First p95", "Inter p95", "Request p95"];
    let mut table = Table::new(heading, 1);
    let mut steps = Vec::from_iter(&sweep.steps);
    steps.sort_by(|one, other| one.rate.total_cmp(&other.rate));
    for step in steps {
        let p95 =
            |times: Option<Distribution>| or_dash(times.map(|times| times.p95), |ms| number(ms) + " ms");
        table.push([
            if step.passed { "passed" } else { "missed" }.into(),
            number(step.rate),
            number(step.requests_per_s),
            percent(step.within_limits),
            count(step.requests.failed),
            p95(step.ttft_ms),
            p95(step.itl_ms),
            p95(step.request_ms),
        ]);
    }
    table
}

fn times(run: &Run) -> Table {
    let mut table = Table::new(["Time, ms"].into_iter().chain(STATISTICS), 1);
    // In a closed loop a request is sent when it is due.
    let parts = [("Waiting in the client", run.client_wait_ms), ("From sending to the end", run.service_ms)];
    let parts = parts.into_iter().filter(|_| run.offered_per_s.is_some());
    for (label, times) in run.times().map(|(_, label, times)| (label, times)).into_iter().chain(parts) {
        if let Some(times) = times {
            table.push([label.to_owned()].into_iter().chain(times.statistics().map(number)));
        }
    }
    table
}

fn rates(run: &Run) -> Table {
    let mut table = Table::new(["Throughput", ""], 1);
    if let Some(offered) = run.offered_per_s {
        table.push(["Offered requests/s".into(), number(offered)]);
    }
    run.rates().iter().for_each(|figure| table.push([figure.label.clone(), figure.show()]));
    table
}

fn endings(run: &Run) -> Table {
    let mut table = Table::new(["Finish reason", "Requests"], 1);
    run.finish_reasons.iter().for_each(|(reason, &requests)| table.push([reason.clone(), count(requests)]));
    table
}

fn failures(run: &Run) -> Table {
    let mut table = Table::new(["Failure", "The first of them", "Requests"], 2);
    for (kind, failures) in &run.failures {
        table.push([kind.clone(), failures.example.clone(), count(failures.count)]);
    }
    table
}
