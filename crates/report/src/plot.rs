//! Draws a chart of lines as SVG.

use std::ops::Range;

use plotters::prelude::*;

use crate::series::{COLOURS, Series};
use crate::spread::Spread;
use crate::statistics::{highest, lowest};

/// The width and the height of a drawing, in pixels.
pub(crate) const DRAWING_SIZE: (u32, u32) = (380, 250);
/// Values that differ by more than this factor get a logarithmic axis.
const MAX_LINEAR_RATIO: f64 = 100.0;
const LINEAR_LABELS: usize = 6;
const MAX_X_LABELS: usize = 10;
/// The distance from one x to the next, in the units of the x axis.
const X_STEP: i32 = 1000;
/// Series with whiskers stand this share of the axis apart, so that none hides another's.
const SERIES_SHIFT: f64 = 0.014;
const WHISKER_CAP_PIXELS: i32 = 3;

/// Maps values to heights in a drawing.
struct YAxis {
    is_logarithmic: bool,
    heights: Range<f64>,
}

impl YAxis {
    fn covering(values: &[f64]) -> Self {
        let low = lowest(values);
        let high = highest(values);
        let is_logarithmic = low > 0.0 && high > MAX_LINEAR_RATIO * low;
        let heights = if is_logarithmic {
            low.log10().floor()..high.log10().ceil()
        } else {
            // It leaves a tenth of room at the top, and is never empty or too large to label.
            0.0..1.1 * high.clamp(1e-9, 1e15)
        };
        Self {
            is_logarithmic,
            heights,
        }
    }

    fn height(&self, value: f64) -> f64 {
        if self.is_logarithmic {
            value.log10()
        } else {
            value
        }
    }

    /// The value at `height`, with at most three decimals.
    fn label(&self, height: f64) -> String {
        let value = if self.is_logarithmic {
            10f64.powf(height)
        } else {
            height
        };
        ((1e3 * value).round() / 1e3).to_string()
    }

    /// A logarithmic axis has one at each power of ten.
    fn label_count(&self) -> usize {
        if self.is_logarithmic {
            (self.heights.end - self.heights.start) as usize + 1
        } else {
            LINEAR_LABELS
        }
    }
}

/// An SVG image, in which the x values are evenly spaced. `None` if drawing fails.
pub(crate) fn draw_lines(x_axis: &str, all_series: &[Series]) -> Option<String> {
    let mut lines = Vec::new();
    for series in all_series {
        let mut line = series.points.clone();
        line.sort_by_key(|&(x, _)| x);
        lines.push(line);
    }
    let mut svg = String::new();
    plot(
        SVGBackend::with_string(&mut svg, DRAWING_SIZE),
        x_axis,
        &lines,
    )?;
    Some(svg)
}

fn plot(backend: SVGBackend, x_axis: &str, lines: &[Vec<(usize, Spread)>]) -> Option<()> {
    let (mut xs, ys): (Vec<usize>, Vec<Spread>) = lines.iter().flatten().copied().unzip();
    xs.sort_unstable();
    xs.dedup();
    let y_axis = YAxis::covering(&Vec::from_iter(
        ys.iter().flat_map(|y| [y.lowest, y.highest]),
    ));
    let last_place = X_STEP * xs.len().checked_sub(1)? as i32;
    let has_ranges = ys.iter().any(|y| y.has_range());
    let shift = if has_ranges {
        (SERIES_SHIFT * f64::from(last_place)) as i32
    } else {
        0
    };
    let padding = shift * lines.len() as i32 / 2 + last_place / 30;
    let label_step = X_STEP as usize * xs.len().div_ceil(MAX_X_LABELS);
    let labelled = (0..=last_place).step_by(label_step).collect();
    let places = (-padding..last_place + padding).with_key_points(labelled);

    let area = backend.into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .margin_right(22)
        .x_label_area_size(40)
        .y_label_area_size(if y_axis.is_logarithmic { 66 } else { 48 })
        .build_cartesian_2d(places, y_axis.heights.clone())
        .ok()?;
    chart
        .configure_mesh()
        .label_style(("sans-serif", 15))
        .max_light_lines(1)
        .light_line_style(TRANSPARENT)
        .x_desc(x_axis)
        .y_desc(if y_axis.is_logarithmic {
            "log scale"
        } else {
            ""
        })
        .x_labels(MAX_X_LABELS)
        .bold_line_style(BLACK.mix(0.1))
        .x_label_formatter(&|&place| xs[(place / X_STEP) as usize].to_string())
        .y_labels(y_axis.label_count())
        .y_label_formatter(&|&height| y_axis.label(height))
        .draw()
        .ok()?;
    for (index, (points, colour)) in lines.iter().zip(COLOURS).enumerate() {
        let offset = shift * (2 * index as i32 + 1 - lines.len() as i32) / 2;
        let mut line = Vec::new();
        for &(x, y) in points {
            let place = X_STEP * xs.partition_point(|&other| other < x) as i32 + offset;
            line.push((place, y_axis.height(y.median)));
            if y.has_range() {
                let ends = [y.lowest, y.highest].map(|y| (place, y_axis.height(y)));
                let cap = vec![(-WHISKER_CAP_PIXELS, 0), (WHISKER_CAP_PIXELS + 1, 0)];
                let cap_at = |end| EmptyElement::at(end) + PathElement::new(cap.clone(), colour);
                chart.draw_series([PathElement::new(ends, colour)]).ok()?;
                chart.draw_series(ends.map(cap_at)).ok()?;
            }
        }
        let style = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(line, style).point_size(3))
            .ok()?;
    }
    area.present().ok()
}
