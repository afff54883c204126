//! Charts as HTML. Names go in the page and not in the drawing, so that they wrap on a phone.

use plotters::prelude::*;

use crate::escape::escaped;
use crate::statistics::grouped;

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

pub enum Chart {
    /// A title with the unit, the name of the horizontal axis, and each series' points.
    Lines(String, &'static str, Vec<(String, Vec<(usize, f64)>)>),
    /// A title with the unit, and named values.
    Bars(String, Vec<(String, f64)>),
}

impl Chart {
    /// Lines through `points` of series, x and y. With a single x they become bars, and too many
    /// series for the colours make several charts.
    pub fn lines(
        title: &str,
        axis: &'static str,
        points: impl IntoIterator<Item = (String, usize, f64)>,
    ) -> Vec<Self> {
        let points: Vec<_> = points
            .into_iter()
            .filter(|(.., y)| y.is_finite() && *y > 0.0)
            .collect();
        match points.first() {
            Some(&(_, first, _)) if points.iter().all(|(_, x, _)| *x == first) => Self::bars(
                &format!("{title}; {axis}: {first}"),
                points.into_iter().map(|(name, _, y)| (name, y)),
            ),
            _ => {
                let series = grouped(points.into_iter().map(|(name, x, y)| (name, (x, y))));
                series
                    .chunks(COLOURS.len())
                    .map(|series| Self::Lines(title.to_owned(), axis, series.to_vec()))
                    .collect()
            }
        }
    }

    pub fn bars(title: &str, values: impl IntoIterator<Item = (String, f64)>) -> Vec<Self> {
        let values: Vec<_> = values
            .into_iter()
            .filter(|(_, value)| value.is_finite())
            .collect();
        Vec::from_iter((!values.is_empty()).then(|| Self::Bars(title.to_owned(), values)))
    }

    pub fn to_html(&self) -> String {
        let (title, body) = match self {
            Self::Lines(title, axis, series) => {
                let keys = series.iter().zip(COLOURS).map(
                    |((name, _), RGBColor(red, green, blue))| {
                        format!(
                            r#"<li><i style="background:rgb({red},{green},{blue})"></i>{}</li>"#,
                            escaped(name)
                        )
                    },
                );
                (
                    title,
                    format!(
                        "{}<ul>{}</ul>",
                        draw(axis, series).unwrap_or_default(),
                        keys.collect::<String>()
                    ),
                )
            }
            Self::Bars(title, values) => {
                let most = values
                    .iter()
                    .map(|(_, value)| *value)
                    .fold(f64::MIN_POSITIVE, f64::max);
                let bars = values.iter().map(|(name, value)| {
                    let (name, width) = (escaped(name), 80.0 * value / most);
                    format!(
                        r#"<dt>{name}</dt><dd><i style="width:{width:.1}%"></i>{}</dd>"#,
                        rounded(*value)
                    )
                });
                (title, format!("<dl>{}</dl>", bars.collect::<String>()))
            }
        };
        format!(
            "<figure><figcaption>{}</figcaption>{body}</figure>\n",
            escaped(title)
        )
    }
}

fn rounded(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

/// The x values are evenly spaced. The y axis is logarithmic if the values span two decades.
fn draw(axis: &str, series: &[(String, Vec<(usize, f64)>)]) -> Option<String> {
    let points = || series.iter().flat_map(|(_, points)| points);
    let xs = Vec::from_iter(
        points()
            .map(|(x, _)| *x)
            .collect::<std::collections::BTreeSet<_>>(),
    );
    let [low, high] =
        [f64::min, f64::max].map(|pick| points().map(|(_, y)| *y).fold(f64::NAN, pick));
    let logarithmic = low > 0.0 && high > 100.0 * low;
    let range = if logarithmic {
        low.log10().floor()..high.log10().ceil()
    } else {
        0.0..1.1 * high.clamp(1e-9, 1e15)
    };

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (380, 250)).into_drawing_area();
    let mut chart = ChartBuilder::on(&area);
    chart
        .margin(12)
        .margin_right(22)
        .x_label_area_size(40)
        .y_label_area_size(48);
    let mut chart = chart
        .build_cartesian_2d(0..xs.len() - 1, range.clone())
        .ok()?;
    (chart
        .configure_mesh()
        .label_style(("sans-serif", 15))
        .max_light_lines(1)
        .light_line_style(TRANSPARENT))
    .x_desc(axis)
    .x_labels(10)
    .x_label_formatter(&|&at| xs.get(at).map(usize::to_string).unwrap_or_default())
    .y_labels(if logarithmic {
        (range.end - range.start) as usize + 1
    } else {
        6
    })
    .y_label_formatter(&|&y| {
        format!(
            "{}",
            (1e3 * if logarithmic { 10f64.powf(y) } else { y }).round() / 1e3
        )
    })
    .draw()
    .ok()?;
    for ((_, points), colour) in series.iter().zip(COLOURS) {
        let placed = points.iter().map(|(x, y)| {
            (
                xs.partition_point(|other| other < x),
                if logarithmic { y.log10() } else { *y },
            )
        });
        let mut placed: Vec<_> = placed.collect();
        placed.sort_by_key(|(x, _)| *x);
        chart
            .draw_series(LineSeries::new(placed, colour.filled().stroke_width(2)).point_size(3))
            .ok()?;
    }
    area.present().ok()?;
    drop((chart, area));
    Some(svg)
}
