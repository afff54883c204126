//! Charts as HTML. Names go in the page and not in the drawing, so that they wrap on a phone.

use std::ops::Range;

use plotters::prelude::*;

use crate::escape::escape_html;
use crate::statistics::{grouped, highest, lowest};

/// Okabe and Ito's colours, which colour-blind readers can tell apart, and a grey.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(150, 150, 150),
];
/// The width and the height of a drawing, in pixels.
const DRAWING_SIZE: (u32, u32) = (380, 250);
/// The longest bar leaves the rest of its line for its value.
const MAX_BAR_PERCENT: f64 = 80.0;
/// Values that differ by more than this factor get a logarithmic axis.
const MAX_LINEAR_RATIO: f64 = 100.0;
const LINEAR_LABELS: usize = 6;

/// A title names the unit of the values.
pub enum Chart {
    Lines {
        title: String,
        x_axis: &'static str,
        series: Vec<Series>,
    },
    Bars {
        title: String,
        bars: Vec<Bar>,
    },
}

#[derive(Clone)]
pub struct Series {
    pub name: String,
    /// Pairs of x and y.
    pub points: Vec<(usize, f64)>,
}

/// A point, and the name of the series that it belongs to.
pub struct Point {
    pub series: String,
    pub x: usize,
    pub y: f64,
}

pub struct Bar {
    pub name: String,
    pub value: f64,
}

impl Chart {
    /// Lines through `points`. With a single x they become bars, and more series than there are
    /// colours make several charts.
    pub fn lines(title: &str, x_axis: &'static str, mut points: Vec<Point>) -> Vec<Self> {
        points.retain(|point| point.y.is_finite() && point.y > 0.0);
        if let Some(&Point { x, .. }) = points.first()
            && points.iter().all(|point| point.x == x)
        {
            let bars = points.into_iter().map(|point| Bar {
                name: point.series,
                value: point.y,
            });
            let chart = Self::bars(&format!("{title}; {x_axis}: {x}"), bars.collect());
            return Vec::from_iter(chart);
        }
        let by_series = points
            .into_iter()
            .map(|point| (point.series, (point.x, point.y)));
        let mut all_series = Vec::new();
        for (name, points) in grouped(by_series) {
            all_series.push(Series { name, points });
        }
        let mut charts = Vec::new();
        for series in all_series.chunks(COLOURS.len()) {
            charts.push(Self::Lines {
                title: title.to_owned(),
                x_axis,
                series: series.to_vec(),
            });
        }
        charts
    }

    /// `None` if no bar has a finite value.
    pub fn bars(title: &str, mut bars: Vec<Bar>) -> Option<Self> {
        bars.retain(|bar| bar.value.is_finite());
        (!bars.is_empty()).then(|| Self::Bars {
            title: title.to_owned(),
            bars,
        })
    }

    pub fn to_html(&self) -> String {
        let (title, body) = match self {
            Self::Lines {
                title,
                x_axis,
                series,
            } => (
                title,
                draw_lines(x_axis, series).unwrap_or_default() + &legend(series),
            ),
            Self::Bars { title, bars } => (title, draw_bars(bars)),
        };
        let title = escape_html(title);
        format!("<figure><figcaption>{title}</figcaption>{body}</figure>\n")
    }
}

fn legend(all_series: &[Series]) -> String {
    let mut items = String::new();
    for (series, RGBColor(red, green, blue)) in all_series.iter().zip(COLOURS) {
        let name = escape_html(&series.name);
        items += &format!(r#"<li><i style="background:rgb({red},{green},{blue})"></i>{name}</li>"#);
    }
    format!("<ul>{items}</ul>")
}

fn draw_bars(bars: &[Bar]) -> String {
    let max_value = bars
        .iter()
        .map(|bar| bar.value)
        .fold(f64::MIN_POSITIVE, f64::max);
    let mut items = String::new();
    for bar in bars {
        let name = escape_html(&bar.name);
        let width = MAX_BAR_PERCENT * bar.value / max_value;
        let value = with_three_digits(bar.value);
        items += &format!(r#"<dt>{name}</dt><dd><i style="width:{width:.1}%"></i>{value}</dd>"#);
    }
    format!("<dl>{items}</dl>")
}

fn with_three_digits(value: f64) -> String {
    let decimals = match value {
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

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
fn draw_lines(x_axis: &str, all_series: &[Series]) -> Option<String> {
    let mut svg = String::new();
    plot(
        SVGBackend::with_string(&mut svg, DRAWING_SIZE),
        x_axis,
        all_series,
    )?;
    Some(svg)
}

fn plot(backend: SVGBackend, x_axis: &str, all_series: &[Series]) -> Option<()> {
    let points = all_series.iter().flat_map(|series| &series.points);
    let (mut xs, ys): (Vec<usize>, Vec<f64>) = points.copied().unzip();
    xs.sort_unstable();
    xs.dedup();
    let y_axis = YAxis::covering(&ys);

    let area = backend.into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .margin_right(22)
        .x_label_area_size(40)
        .y_label_area_size(48)
        .build_cartesian_2d(0..xs.len() - 1, y_axis.heights.clone())
        .ok()?;
    chart
        .configure_mesh()
        .label_style(("sans-serif", 15))
        .max_light_lines(1)
        .light_line_style(TRANSPARENT)
        .x_desc(x_axis)
        .x_labels(10)
        .x_label_formatter(&|&index| xs.get(index).map(usize::to_string).unwrap_or_default())
        .y_labels(y_axis.label_count())
        .y_label_formatter(&|&height| y_axis.label(height))
        .draw()
        .ok()?;
    for (series, colour) in all_series.iter().zip(COLOURS) {
        let mut line = Vec::new();
        for &(x, y) in &series.points {
            let x_index = xs.partition_point(|&other| other < x);
            line.push((x_index, y_axis.height(y)));
        }
        line.sort_by_key(|&(x_index, _)| x_index);
        let style = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(line, style).point_size(3))
            .ok()?;
    }
    area.present().ok()
}
