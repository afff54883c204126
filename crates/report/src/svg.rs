//! The charts of reports as one SVG image, which says all that is needed to read them.

use unicode_width::UnicodeWidthChar;

use crate::chart::{Bar, Chart, describe_value};
use crate::escape::escape_html;
use crate::glossary::ANY_ENDING;
use crate::plot::{DRAWING_SIZE, draw_lines};
use crate::report::Report;
use crate::series::{COLOURS, Series};
use crate::term::Term;
use crate::view::View;

/// All lengths are in pixels.
const CHART_WIDTH: f64 = DRAWING_SIZE.0 as f64;
const MARGIN: f64 = 20.0;
const GAP: f64 = 28.0;
const COLUMNS: usize = 2;
const TEXT_WIDTH: f64 = COLUMNS as f64 * (CHART_WIDTH + GAP) - GAP;
/// The longest bar leaves the rest of its line for its value.
const MAX_BAR_WIDTH: f64 = 0.55 * CHART_WIDTH;
/// The light blue of [`COLOURS`], on which a whisker shows.
const BAR_COLOUR: usize = 5;
const BAR_HEIGHT: f64 = 12.0;
/// An image cannot measure its text. These are shares of a font's size, with room for wide fonts.
const CHARACTER_WIDTH: f64 = 0.56;
const BOLD_CHARACTER_WIDTH: f64 = 0.64;
const LINE_HEIGHT: f64 = 1.45;

#[derive(Clone, Copy)]
struct Font {
    size: f64,
    is_bold: bool,
    colour: &'static str,
}

const BODY: Font = Font {
    size: 13.0,
    is_bold: false,
    colour: "#1b1b1b",
};
const NOTE: Font = Font {
    size: 12.0,
    colour: "#595959",
    ..BODY
};
const CAPTION: Font = Font {
    size: 14.0,
    is_bold: true,
    ..BODY
};
const TITLE: Font = Font {
    size: 18.0,
    ..CAPTION
};

/// One image with the charts of reports, each under its model, hardware, version and date. It has no
/// scripts, and loads nothing. `None` if the reports have no timings to chart.
pub fn to_svg(reports: &[&dyn Report]) -> Option<String> {
    let mut image = Column::new(TEXT_WIDTH);
    for &report in reports {
        let charts = report.charts();
        if !charts.is_empty() {
            image.report(&View::of(report), &charts);
        }
    }
    if image.markup.is_empty() {
        return None;
    }
    let width = TEXT_WIDTH + 2.0 * MARGIN;
    let height = (image.height - GAP + 2.0 * MARGIN).ceil();
    Some(format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif">
<rect width="100%" height="100%" fill="#fff"/>
<g transform="translate({MARGIN} {MARGIN})">
{}</g>
</svg>
"##,
        image.markup
    ))
}

/// Part of an image, which is filled from the top down.
struct Column {
    width: f64,
    height: f64,
    markup: String,
}

impl Column {
    fn new(width: f64) -> Self {
        Self {
            width,
            height: 0.0,
            markup: String::new(),
        }
    }

    fn report(&mut self, view: &View, charts: &[Chart]) {
        self.paragraph(0.0, &view.title, TITLE);
        if let Some(headline) = &view.headline {
            self.paragraph(0.0, headline, CAPTION);
        }
        for line in &view.circumstances {
            self.paragraph(0.0, line, NOTE);
        }
        for row in charts.chunks(COLUMNS) {
            self.height += GAP / 2.0;
            let mut row_height = 0.0;
            for (index, chart) in row.iter().enumerate() {
                let drawn = Self::chart(chart);
                self.place(index as f64 * (CHART_WIDTH + GAP), &drawn.markup);
                row_height = drawn.height.max(row_height);
            }
            self.height += row_height;
        }
        self.height += GAP / 2.0;
        let names: String = charts.iter().map(Chart::names).collect();
        let is_charted = |arm: &&Term| names.contains(arm.name.trim_end_matches(ANY_ENDING));
        for arm in view.glossary.arms.iter().filter(is_charted) {
            self.paragraph(0.0, &format!("{}: {}", arm.name, arm.meaning), BODY);
        }
        for remark in &view.remarks {
            self.paragraph(0.0, remark, NOTE);
        }
        self.height += GAP;
    }

    fn chart(chart: &Chart) -> Self {
        let mut column = Self::new(CHART_WIDTH);
        match chart {
            Chart::Lines {
                title,
                x_axis,
                series,
            } => {
                column.paragraph(0.0, title, CAPTION);
                column.place(0.0, &draw_lines(x_axis, series).unwrap_or_default());
                column.height += f64::from(DRAWING_SIZE.1);
                column.legend(series);
            }
            Chart::Bars { title, bars } => {
                column.paragraph(0.0, title, CAPTION);
                column.bars(bars);
            }
        }
        column.paragraph(0.0, &chart.describe_samples(), NOTE);
        column
    }

    fn legend(&mut self, all_series: &[Series]) {
        for (index, series) in all_series.iter().enumerate() {
            self.block(BAR_HEIGHT, index);
            self.paragraph(1.5 * BAR_HEIGHT, &series.name, BODY);
        }
    }

    fn bars(&mut self, bars: &[Bar]) {
        let highest = bars.iter().map(|bar| bar.value.highest);
        let scale = MAX_BAR_WIDTH / highest.fold(1e-12, f64::max);
        for bar in bars {
            self.paragraph(0.0, &bar.name, BODY);
            let spread = bar.value.scaled(scale);
            self.block(spread.median, BAR_COLOUR);
            if spread.has_range() {
                let (low, high) = (spread.lowest, spread.highest);
                let whisker = format!("M{low:.1} 5v8M{low:.1} 9H{high:.1}M{high:.1} 5v8");
                let colour = BODY.colour;
                self.place(
                    0.0,
                    &format!(r#"<path d="{whisker}" stroke="{colour}" stroke-width="1.5"/>"#),
                );
            }
            self.paragraph(spread.highest + 6.0, &describe_value(bar.value), BODY);
            self.height += 3.0;
        }
    }

    /// A rectangle on the next line of text.
    fn block(&mut self, width: f64, colour_index: usize) {
        let plotters::style::RGBColor(red, green, blue) = COLOURS[colour_index];
        let fill = format!("rgb({red},{green},{blue})");
        self.place(
            0.0,
            &format!(r#"<rect y="3" width="{width:.1}" height="{BAR_HEIGHT}" fill="{fill}"/>"#),
        );
    }

    /// Puts `markup` at the current height, and stays there.
    fn place(&mut self, x: f64, markup: &str) {
        let y = self.height;
        self.markup += &format!("<g transform=\"translate({x:.0} {y:.0})\">{markup}</g>\n");
    }

    fn paragraph(&mut self, x: f64, text: &str, font: Font) {
        let Font { size, colour, .. } = font;
        let (weight, character_width) = if font.is_bold {
            ("bold", BOLD_CHARACTER_WIDTH)
        } else {
            ("normal", CHARACTER_WIDTH)
        };
        let max_characters = (self.width - x) / (size * character_width);
        for line in wrap(text, max_characters as usize) {
            let y = self.height + size;
            // XML allows neither of these two characters, even escaped.
            let line = escape_html(&line).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
            self.markup += &format!(
                "<text x=\"{x:.0}\" y=\"{y:.0}\" font-size=\"{size}\" font-weight=\"{weight}\" fill=\"{colour}\">{line}</text>\n"
            );
            self.height += LINE_HEIGHT * size;
        }
    }
}

/// Breaks lines at spaces, and inside a word only if that is longer than a line.
fn wrap(text: &str, max_width: usize) -> Vec<String> {
    let width = |text: &str| -> usize { text.chars().filter_map(char::width).sum() };
    let mut lines = Vec::new();
    let mut line = String::new();
    for word in text.split_whitespace() {
        if !line.is_empty() && width(&line) + 1 + width(word) > max_width {
            lines.push(std::mem::take(&mut line));
        } else if !line.is_empty() {
            line.push(' ');
        }
        for character in word.chars() {
            if !line.is_empty() && width(&line) + character.width().unwrap_or(0) > max_width {
                lines.push(std::mem::take(&mut line));
            }
            line.push(character);
        }
    }
    lines.extend((!line.is_empty()).then_some(line));
    lines
}

#[test]
fn lines_break_at_spaces_and_inside_long_words() {
    let lines = wrap("one two three abcdefghij 你好吗你好", 7);
    assert_eq!(
        lines,
        ["one two", "three", "abcdefg", "hij", "你好吗", "你好"]
    );
}
