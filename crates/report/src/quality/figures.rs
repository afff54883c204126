//! The charts of accuracies. Each runs from 0 to 100%, so that any two of them compare.

use plotters::prelude::*;

use crate::escape::escape_html;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
const GREY: RGBColor = RGBColor(150, 150, 150);
/// The width and the height of a drawing, in pixels.
const DRAWING_SIZE: (u32, u32) = (380, 270);
const AXIS_LABELS: usize = 6;

/// One accuracy, from 0 to 1.
pub struct Accuracy {
    /// What has it.
    pub name: String,
    /// The share of the answers that is right.
    pub share: f64,
    /// The ends of its 95% interval. Guessing has none, and is drawn in grey.
    pub interval: Option<(f64, f64)>,
}

/// One readout's line.
pub struct Curve {
    /// The readout's name.
    pub name: String,
    /// Pairs of x and an accuracy, both from 0 to 1.
    pub points: Vec<(f64, f64)>,
}

pub(super) fn accuracy_bars(accuracies: &[Accuracy]) -> String {
    let mut items = String::new();
    for (accuracy, &colour) in accuracies.iter().zip(COLOURS.iter().cycle()) {
        let percent = 100.0 * accuracy.share;
        let colour = css(if accuracy.interval.is_some() {
            colour
        } else {
            GREY
        });
        let mut bar = format!(r#"<span style="width:{percent:.1}%;background:{colour}"></span>"#);
        if let Some((low, high)) = accuracy.interval {
            let place = format!(
                "left:{:.1}%;width:{:.1}%",
                100.0 * low,
                100.0 * (high - low)
            );
            bar += &format!(r#"<span class="interval" style="{place}"></span>"#);
        }
        let name = escape_html(&accuracy.name);
        items += &format!(r#"<dt>{name}: {percent:.1}%</dt><dd class="track">{bar}</dd>"#);
    }
    let scale = r#"<div class="scale"><span>0%</span><span>50%</span><span>100%</span></div>"#;
    figure(
        "Accuracy, with its 95% interval",
        &format!("<dl>{items}</dl>{scale}"),
    )
}

pub(super) fn coverage(curves: &[Curve]) -> String {
    let drawing = draw("share answered", curves, &[]).unwrap_or_default();
    figure(
        "Accuracy of the surest answers",
        &(drawing + &legend(curves)),
    )
}

pub(super) fn calibration(curves: &[Curve]) -> String {
    let diagonal = [(0.0, 0.0), (1.0, 1.0)];
    let drawing = draw("probability", curves, &diagonal).unwrap_or_default();
    let note = r#"<p class="note">Below the grey line, answers are too sure of themselves.</p>"#;
    figure(
        "Accuracy by probability",
        &(drawing + &legend(curves) + note),
    )
}

fn figure(title: &str, body: &str) -> String {
    format!("<figure><figcaption>{title}</figcaption>{body}</figure>\n")
}

fn css(RGBColor(red, green, blue): RGBColor) -> String {
    format!("rgb({red},{green},{blue})")
}

fn legend(curves: &[Curve]) -> String {
    let mut items = String::new();
    for (curve, &colour) in curves.iter().zip(COLOURS.iter().cycle()) {
        let name = escape_html(&curve.name);
        items += &format!(
            r#"<li><i style="background:{}"></i>{name}</li>"#,
            css(colour)
        );
    }
    format!("<ul>{items}</ul>")
}

/// An SVG image of the curves, over a grey `guide`. `None` if drawing fails.
fn draw(x_axis: &str, curves: &[Curve], guide: &[(f64, f64)]) -> Option<String> {
    let mut svg = String::new();
    plot(
        SVGBackend::with_string(&mut svg, DRAWING_SIZE),
        x_axis,
        curves,
        guide,
    )?;
    Some(svg)
}

fn plot(backend: SVGBackend, x_axis: &str, curves: &[Curve], guide: &[(f64, f64)]) -> Option<()> {
    let percent = |share: &f64| format!("{:.0}%", 100.0 * share);
    let area = backend.into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .margin_right(22)
        .x_label_area_size(40)
        .y_label_area_size(44)
        .build_cartesian_2d(0.0..1.0, 0.0..1.0)
        .ok()?;
    chart
        .configure_mesh()
        .label_style(("sans-serif", 15))
        .light_line_style(TRANSPARENT)
        .max_light_lines(1)
        .x_desc(x_axis)
        .x_labels(AXIS_LABELS)
        .y_labels(AXIS_LABELS)
        .x_label_formatter(&percent)
        .y_label_formatter(&percent)
        .draw()
        .ok()?;
    chart
        .draw_series(LineSeries::new(guide.iter().copied(), GREY))
        .ok()?;
    for (curve, colour) in curves.iter().zip(COLOURS.iter().cycle()) {
        let style = colour.filled().stroke_width(2);
        let line = LineSeries::new(curve.points.iter().copied(), style);
        chart.draw_series(line.point_size(3)).ok()?;
    }
    area.present().ok()
}
