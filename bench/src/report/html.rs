//! A report as one HTML file that needs nothing else.

use super::chart::{COLOURS, css, svg};
use super::series::Chart;
use super::{Report, Style};

impl Report {
    pub fn to_html(&self) -> String {
        let title = Style::Html.escape(&self.title());
        let sentences =
            self.sentences().into_iter().map(|text| format!("<p>{}</p>\n", Style::Html.escape(&text)));
        let tables = self.tables().into_iter().map(|table| table.render(Style::Html));
        let charts = self.run.timeline.charts().into_iter().map(|chart| figure(&chart, self.run.duration_s));
        format!(
            include_str!("page.html"),
            title = title,
            style = include_str!("page.css"),
            sentences = String::from_iter(sentences),
            tables = String::from_iter(tables),
            charts = String::from_iter(charts),
        )
    }
}

fn figure(chart: &Chart, seconds: f64) -> String {
    let keys = chart.lines.iter().zip(COLOURS);
    let keys =
        keys.map(|(line, (_, colour))| format!("<li style=\"--line: {}\">{}</li>", css(colour), line.label));
    let (Chart { title, unit, .. }, keys, svg) = (chart, String::from_iter(keys), svg(chart, seconds));
    format!("<figure><figcaption>{title} <span>{unit}</span></figcaption><ul>{keys}</ul>{svg}</figure>\n")
}
