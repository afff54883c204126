//! Charts as HTML. Names go in the page and not in the drawing, so that they wrap on a phone.

use plotters::style::RGBColor;

use crate::escape::escape_html;
use crate::plot::draw_lines;
use crate::series::{COLOURS, Series};
use crate::sheet::Format;
use crate::spread::Spread;
use crate::statistics::grouped;

/// The longest bar leaves the rest of its line for its value.
const MAX_BAR_PERCENT: f64 = 80.0;
/// The same if the value comes with a range.
const MAX_RANGED_BAR_PERCENT: f64 = 52.0;

/// A title names the unit of the values. Each value with several samples gets a whisker.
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

/// A point, and the name of the series that it belongs to.
pub struct Point {
    pub series: String,
    pub x: usize,
    pub y: Spread,
}

pub struct Bar {
    pub name: String,
    pub value: Spread,
}

impl Chart {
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

    /// Its title and the names of its lines or bars, one a line.
    pub fn names(&self) -> String {
        let (title, names): (_, Vec<&str>) = match self {
            Self::Lines { title, series, .. } => {
                (title, series.iter().map(|line| &*line.name).collect())
            }
            Self::Bars { title, bars } => (title, bars.iter().map(|bar| &*bar.name).collect()),
        };
        format!("{title}\n{}\n", names.join("\n"))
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

    /// `None` if no bar has a finite value.
    pub fn bars(title: &str, mut bars: Vec<Bar>) -> Option<Self> {
        bars.retain(|bar| bar.value.median.is_finite());
        (!bars.is_empty()).then(|| Self::Bars {
            title: title.to_owned(),
            bars,
        })
    }

    pub fn to_html(&self, notes: &[&str]) -> String {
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

fn legend(all_series: &[Series]) -> String {
    let mut items = String::new();
    for (series, RGBColor(red, green, blue)) in all_series.iter().zip(COLOURS) {
        let name = escape_html(&series.name);
        items += &format!(r#"<li><i style="background:rgb({red},{green},{blue})"></i>{name}</li>"#);
    }
    format!("<ul>{items}</ul>")
}

fn draw_bars(bars: &[Bar]) -> String {
    let spreads: Vec<Spread> = bars.iter().map(|bar| bar.value).collect();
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
    if lowest != highest {
        format!("{median} ({lowest}–{highest})")
    } else {
        median
    }
}
