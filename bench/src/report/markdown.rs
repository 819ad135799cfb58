//! A report as Markdown. Its charts are Mermaid, which GitHub and GitLab draw, and they show no
//! embedded images.

use super::chart::{COLOURS, css};
use super::series::{Chart, Line};
use super::{Report, Style};

impl Report {
    pub fn to_markdown(&self) -> String {
        let mut text = format!("# {}\n\n", Style::Markdown.escape(&self.title()));
        text.extend(
            self.sentences().iter().map(|sentence| format!("- {}\n", Style::Markdown.escape(sentence))),
        );
        text.extend(self.tables().iter().map(|table| format!("\n{}", table.render(Style::Markdown))));
        let times = Vec::from_iter(self.run.timeline.client.iter().map(|point| point.t));
        // One point makes no line.
        if times.len() > 1 {
            text.extend(self.run.timeline.charts().iter().map(|chart| section(chart, &times)));
        }
        text
    }
}

fn section(chart: &Chart, times: &[f64]) -> String {
    let keys = chart.lines.iter().zip(COLOURS).map(|(line, (name, _))| format!("- {name}, {}\n", line.label));
    let palette = COLOURS.map(|(_, colour)| css(colour)).join(", ");
    // Mermaid spaces a line's values evenly, so every line is read at the same times.
    let lines = chart.lines.iter().map(|line| {
        let values = Vec::from_iter(times.iter().map(|&time| format!("{:.1}", nearest(line, time))));
        format!("    line [{}]\n", values.join(", "))
    });
    let (Chart { title, unit, .. }, top) = (chart, chart.top().ceil());
    let (first, last) = (times[0], times[times.len() - 1]);
    let (keys, lines) = (String::from_iter(keys), String::from_iter(lines));
    format!(
        r#"
## {title}

{keys}
```mermaid
---
config:
    xyChart: {{width: 700, height: 280}}
    themeVariables: {{xyChart: {{plotColorPalette: "{palette}"}}}}
---
xychart-beta
    x-axis "seconds" {first:.1} --> {last:.1}
    y-axis "{unit}" 0 --> {top}
{lines}```
"#
    )
}

fn nearest(line: &Line, time: f64) -> f64 {
    let distance = |point: &(f64, f64)| (point.0 - time).abs();
    line.points
        .iter()
        .min_by(|one, other| distance(one).total_cmp(&distance(other)))
        .map_or(0.0, |point| point.1)
}
