//! Reads the right value of an extraction, and compares it with the one that was found.

use chrono::NaiveDate;
use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_decide::{Bounds, Question, ValueFormat};

use crate::header::cell_text;

/// What a spreadsheet shows beside a number.
const UNITS: [char; 6] = ['$', '€', '£', '¥', '%', ' '];
/// A label is read with each of these, and all that fit must agree.
const DATE_FORMATS: [&str; 10] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
];
/// Below this, a year was written with two digits and its century is unknown.
const FIRST_YEAR: i32 = 1000;
const GROUP_DIGITS: usize = 3;

/// Whether what was `found` is the value of a `label` from `read_value`.
pub fn is_same_value(format: ValueFormat, label: &str, found: &str) -> bool {
    match format {
        ValueFormat::Number => plain_number(found).is_some_and(|number| number == label),
        ValueFormat::Box => {
            // Benchmarks of detection draw the line here.
            const MIN_OVERLAP: f64 = 0.5;
            let both = Bounds::from_value(label).zip(Bounds::from_value(found));
            both.is_some_and(|(label, found)| label.overlap(&found) >= MIN_OVERLAP)
        }
        _ => comparable_value(found) == comparable_value(label),
    }
}

/// A value without what does not count when two are compared. An extraction drops the punctuation
/// at a value's end, so a label loses it too.
pub fn comparable_value(value: &str) -> String {
    let value = value.trim().trim_end_matches(['.', ',', ';']);
    value.trim_end().to_lowercase()
}

/// The value in a cell that is not blank. Numbers and dates get one spelling each.
pub(crate) fn read_value(question: &Question, cell: &Json) -> Result<String> {
    let text = cell_text(cell);
    let text = text.trim();
    let (readings, example) = match (question.format, cell) {
        (ValueFormat::Number, _) => (number_readings(text), "1249.5"),
        (ValueFormat::Date, _) => (date_readings(text), "2024-03-09"),
        (ValueFormat::Box, _) => {
            let fractions =
                Bounds::from_value(text).filter(|found| found.right.max(found.bottom) <= 1.0);
            let readings = Vec::from_iter(fractions.map(|bounds| bounds.to_string()));
            (readings, "0.1, 0.2, 0.5, 0.9")
        }
        // pandas turns a column of whole numbers with gaps into floats.
        (_, Json::Number(_)) => return Ok(text.strip_suffix(".0").unwrap_or(text).to_owned()),
        _ => return Ok(text.to_owned()),
    };
    let cause = match &readings[..] {
        [] => format!("is no {}", question.format),
        [first, others @ ..] => match others.iter().find(|other| *other != first) {
            Some(other) => format!("could be {first} or {other}"),
            None => return Ok(first.clone()),
        },
    };
    Err(Error::input(format!(
        "{text:?} in the column {} {cause}; write it as in {example}, \
         or leave it empty if the text has none",
        question.id
    )))
}

fn number_readings(text: &str) -> Vec<String> {
    let text = text.trim_matches(UNITS);
    if let Some(number) = plain_number(text) {
        return vec![number];
    }
    let readings = ['.', ','].map(|decimal_mark| grouped_number(text, decimal_mark));
    readings.into_iter().flatten().collect()
}

/// Reads a number whose thousands may be set apart, as in `1,249.50` or `1 249,50`.
fn grouped_number(text: &str, decimal_mark: char) -> Option<String> {
    let (whole, fraction) = text.split_once(decimal_mark).unwrap_or((text, "0"));
    let is_separator = |character: char| ".,'".contains(character) || character.is_whitespace();
    let groups = Vec::from_iter(whole.split(is_separator));
    if let [first, later @ ..] = &groups[..]
        && !later.is_empty()
    {
        let first = first.trim_start_matches('-');
        let starts_well = (1..=GROUP_DIGITS).contains(&first.len()) && !first.starts_with('0');
        if !starts_well || later.iter().any(|group| group.len() != GROUP_DIGITS) {
            return None;
        }
    }
    plain_number(&format!("{}.{fraction}", groups.concat()))
}

/// The shortest spelling. A whole number keeps all its digits, which a float would not.
fn plain_number(text: &str) -> Option<String> {
    let whole = match text.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => text,
    };
    if let Ok(number) = whole.parse::<i128>() {
        return Some(number.to_string());
    }
    let number: f64 = text.parse().ok()?;
    number.is_finite().then(|| number.to_string())
}

fn date_readings(text: &str) -> Vec<String> {
    let mut readings = Vec::new();
    for format in DATE_FORMATS {
        if let Ok((date, rest)) = NaiveDate::parse_and_remainder(text, format)
            && chrono::Datelike::year(&date) >= FIRST_YEAR
            && (rest.is_empty() || is_time_of_day(rest))
        {
            readings.push(date.to_string());
        }
    }
    readings
}

/// Workbooks and pandas put one after a day.
fn is_time_of_day(rest: &str) -> bool {
    rest.starts_with([' ', 'T']) && rest.contains(':')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(format: ValueFormat, text: &str) -> Result<String> {
        let question = Question::extract("q", "", format);
        read_value(&question, &Json::String(text.to_owned()))
    }

    #[test]
    fn values_compare_whatever_their_spelling() {
        let numbers = ["1249.50", "$1,249.50", "1.249,5 €", "1 249,50", "1.2495e3"];
        let dates = [
            "2024-03-25 00:00:00",
            "25.3.2024",
            "3/25/2024",
            "25 March 2024",
            "Mar 25, 2024",
        ];
        let cases = [
            (ValueFormat::Number, &numbers[..], "1249.500", "12495"),
            (ValueFormat::Date, &dates[..], "2024-03-25", "2024-03-26"),
            (ValueFormat::String, &[" TESCO "], "Tesco", "Tesco Express"),
            (
                ValueFormat::String,
                &["Acme Inc.", "Acme Inc.,", "Acme Inc;"],
                "Acme Inc",
                "Acme",
            ),
            (
                ValueFormat::Number,
                &["12345678901234567891"],
                "12345678901234567891.0",
                "12345678901234567892",
            ),
        ];
        for (format, labels, same, other) in cases {
            for label in labels {
                let label = read(format, label).unwrap();
                assert!(is_same_value(format, &label, same), "{label}");
                assert!(!is_same_value(format, &label, other), "{label}");
            }
        }
    }

    #[test]
    fn a_label_with_two_readings_or_none_is_refused() {
        let cases = [
            (ValueFormat::Number, "1,249", "could be 1249 or 1.249"),
            (ValueFormat::Number, "1,2,3", "is no number"),
            (ValueFormat::Date, "1/2/2024", "2024-02-01 or 2024-01-02"),
            (ValueFormat::Date, "25/3/24", "is no date"),
        ];
        for (format, label, cause) in cases {
            let error = read(format, label).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }
}
