//! A line of a chart, and the colours that lines take.

use plotters::style::RGBColor;

use crate::spread::Spread;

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

#[derive(Clone)]
pub struct Series {
    pub name: String,
    /// Pairs of x and y.
    pub points: Vec<(usize, Spread)>,
}
