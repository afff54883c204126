//! Charts as HTML. Names go in the page and not in the drawing, so that they wrap on a phone.

use std::ops::Range;

use plotters::prelude::*;

use crate::escape::escape_html;
use crate::sheet::Format;
use crate::spread::Spread;
use crate::statistics::{grouped, highest, lowest};

/// Okabe and Ito's colours, which colour-blind readers can tell apart, and a grey.
pub(crate) const COLOURS: [RGBColor; 8] = [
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
pub(crate) const DRAWING_SIZE: (u32, u32) = (380, 250);
/// The longest bar leaves the rest of its line for its value.
const MAX_BAR_PERCENT: f64 = 80.0;
/// The same if the value comes with a range.
const MAX_RANGED_BAR_PERCENT: f64 = 60.0;
/// Values that differ by more than this factor get a logarithmic axis.
const MAX_LINEAR_RATIO: f64 = 100.0;
const LINEAR_LABELS: usize = 6;
const MAX_X_LABELS: usize = 10;
/// The distance from one x to the next, in the units of the x axis.
const X_STEP: i32 = 1000;
/// Series with whiskers stand this share of the axis apart, so that none hides another's.
const SERIES_SHIFT: f64 = 0.014;
const WHISKER_CAP_PIXELS: i32 = 3;

/// A title names the unit of the values. Each is a number, or a [`Spread`], which gets a whisker.
pub enum Chart<V = f64> {
    Lines {
        title: String,
        x_axis: &'static str,
        series: Vec<Series<V>>,
    },
    Bars {
        title: String,
        bars: Vec<Bar<V>>,
    },
}

#[derive(Clone)]
pub struct Series<V = f64> {
    pub name: String,
    /// Pairs of x and y.
    pub points: Vec<(usize, V)>,
}

/// A point, and the name of the series that it belongs to.
pub struct Point {
    pub series: String,
    pub x: usize,
    pub y: Spread,
}

pub struct Bar<V = f64> {
    pub name: String,
    pub value: V,
}

impl Chart<Spread> {
    /// Lines through `points`. With a single x they become bars, and more series than there are
    /// colours make several charts.
    pub fn lines(title: &str, x_axis: &'static str, mut points: Vec<Point>) -> Vec<Self> {
        points.retain(|point| point.y.highest.is_finite() && point.y.lowest > 0.0);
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

    /// What its values and whiskers are made of.
    pub fn describe_samples(&self) -> String {
        let counts: Vec<usize> = match self {
            Self::Lines { series, .. } => {
                let points = series.iter().flat_map(|series| &series.points);
                points.map(|(_, y)| y.samples).collect()
            }
            Self::Bars { bars, .. } => bars.iter().map(|bar| bar.value.samples).collect(),
        };
        let fewest = counts.iter().copied().min().unwrap_or(0);
        match counts.iter().copied().max().unwrap_or(0) {
            0 => "The samples are not recorded.".to_owned(),
            1 => "One sample each, so the spread is unknown.".to_owned(),
            most if most == fewest => format!("Median, lowest and highest of {most} samples."),
            most => format!("Median, lowest and highest of up to {most} samples."),
        }
    }
}

impl<V: Copy + Into<Spread>> Chart<V> {
    /// `None` if no bar has a finite value.
    pub fn bars(title: &str, mut bars: Vec<Bar<V>>) -> Option<Self> {
        bars.retain(|bar| bar.value.into().median.is_finite());
        (!bars.is_empty()).then(|| Self::Bars {
            title: title.to_owned(),
            bars,
        })
    }

    pub fn to_html(&self) -> String {
        self.to_html_with_notes(&[])
    }

    pub fn to_html_with_notes(&self, notes: &[&str]) -> String {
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
        let notes: Vec<_> = notes.iter().map(|note| escape_html(note)).collect();
        let notes = notes.join("<br>");
        format!("<figure><figcaption>{title}</figcaption>{body}<small>{notes}</small></figure>\n")
    }
}

fn legend<V>(all_series: &[Series<V>]) -> String {
    let mut items = String::new();
    for (series, RGBColor(red, green, blue)) in all_series.iter().zip(COLOURS) {
        let name = escape_html(&series.name);
        items += &format!(r#"<li><i style="background:rgb({red},{green},{blue})"></i>{name}</li>"#);
    }
    format!("<ul>{items}</ul>")
}

fn draw_bars<V: Copy + Into<Spread>>(bars: &[Bar<V>]) -> String {
    let spreads: Vec<Spread> = bars.iter().map(|bar| bar.value.into()).collect();
    let highest = spreads.iter().map(|spread| spread.highest);
    let max_value = highest.fold(1e-12, f64::max);
    let has_ranges = spreads.iter().any(|spread| spread.has_range());
    let max_percent = if has_ranges {
        MAX_RANGED_BAR_PERCENT
    } else {
        MAX_BAR_PERCENT
    };
    let mut items = String::new();
    for (bar, value) in bars.iter().zip(spreads) {
        let name = escape_html(&bar.name);
        let percent = value.scaled(max_percent / max_value);
        let mut marks = format!(r#"<i style="width:{:.1}%"></i>"#, percent.median);
        if value.has_range() {
            let start = percent.lowest - percent.median;
            let width = percent.highest - percent.lowest;
            marks += &format!(r#"<b style="margin-left:{start:.1}%;width:{width:.1}%"></b>"#);
        }
        items += &format!("<dt>{name}</dt><dd>{marks}{}</dd>", describe_value(value));
    }
    format!("<dl>{items}</dl>")
}

pub(crate) fn describe_value(value: Spread) -> String {
    let [median, lowest, highest] =
        [value.median, value.lowest, value.highest].map(|value| Format::Digits.show(value));
    if value.has_range() {
        format!("{median} ({lowest}–{highest})")
    } else {
        median
    }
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
pub(crate) fn draw_lines<V: Copy + Into<Spread>>(
    x_axis: &str,
    all_series: &[Series<V>],
) -> Option<String> {
    let mut lines = Vec::new();
    for series in all_series {
        let mut line = Vec::from_iter(series.points.iter().map(|&(x, y)| (x, y.into())));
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
    let padding = shift * (lines.len() as i32 / 2 + 2);
    let label_step = X_STEP as usize * xs.len().div_ceil(MAX_X_LABELS);
    let labelled = (0..=last_place).step_by(label_step).collect();
    let places = (-padding..last_place + padding).with_key_points(labelled);

    let area = backend.into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .margin_right(22)
        .x_label_area_size(40)
        .y_label_area_size(48)
        .build_cartesian_2d(places, y_axis.heights.clone())
        .ok()?;
    chart
        .configure_mesh()
        .label_style(("sans-serif", 15))
        .max_light_lines(1)
        .light_line_style(TRANSPARENT)
        .x_desc(x_axis)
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
