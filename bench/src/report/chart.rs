//! A chart as SVG.

use plotters::prelude::*;

use super::series::Chart;
use super::table::count;

/// One for each line. They stay apart for colour-blind readers, on white and on black.
pub const COLOURS: [(&str, RGBColor); 3] = [
    ("blue", RGBColor(0x2f, 0x7e, 0xd8)),
    ("orange", RGBColor(0xe6, 0x8a, 0x00)),
    ("green", RGBColor(0x00, 0x9e, 0x73)),
];
const GREY: RGBColor = RGBColor(0x80, 0x80, 0x80);

pub fn css(RGBColor(red, green, blue): RGBColor) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

pub fn svg(chart: &Chart, seconds: f64) -> String {
    let mut svg = String::new();
    draw(chart, seconds, &mut svg).expect("drawing into a string does not fail");
    svg
}

fn draw(chart: &Chart, seconds: f64, svg: &mut String) -> Result<(), Box<dyn std::error::Error>> {
    let area = SVGBackend::with_string(svg, (520, 260)).into_drawing_area();
    let mut builder = ChartBuilder::on(&area);
    builder.margin(12).x_label_area_size(26).y_label_area_size(52);
    let mut plot = builder.build_cartesian_2d(0.0..seconds.max(1e-3), 0.0..chart.top())?;
    let short =
        |value: &f64| if *value < 1000.0 { format!("{}", *value as f32) } else { count(*value as u64) };
    plot.configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(GREY.mix(0.25))
        .axis_style(GREY)
        .label_style(("sans-serif", 16).into_font().color(&GREY))
        .x_labels(8)
        .y_labels(6)
        .x_label_formatter(&|seconds| format!("{} s", short(seconds)))
        .y_label_formatter(&short)
        .draw()?;
    for (line, (_, colour)) in chart.lines.iter().zip(COLOURS) {
        let dot = if line.points.len() < 20 { 3 } else { 0 };
        let style = colour.filled().stroke_width(2);
        plot.draw_series(LineSeries::new(line.points.iter().copied(), style).point_size(dot))?;
    }
    Ok(area.present()?)
}
