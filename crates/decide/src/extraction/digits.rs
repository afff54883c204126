//! Tells whether a text has the digits of a number or a date, which a model may also make up.

use crate::question::ValueFormat;

pub(super) fn is_written(value: &str, format: ValueFormat, text: &str) -> bool {
    match format {
        ValueFormat::Date => has_date(text, value),
        _ => has_number(text, value),
    }
}

/// Whether `text` has the year and the day of a `YYYY-MM-DD`. The month may be a word in it.
fn has_date(text: &str, date: &str) -> bool {
    let has = |digits: &str| {
        let wanted = digits.trim_start_matches('0');
        digit_runs(text, "").any(|run| run.trim_start_matches('0') == wanted)
    };
    let year = &date[..4];
    let short_year = &date[2..4];
    let day = &date[8..];
    (has(year) || has(short_year)) && has(day)
}

/// Whether `text` has a number with the same significant digits, whatever its separators are.
fn has_number(text: &str, number: &str) -> bool {
    let wanted = significant_digits(number);
    digit_runs(text, ",.'").any(|run| significant_digits(run) == wanted)
}

fn significant_digits(number: &str) -> String {
    let digits = number.replace(|c: char| !c.is_ascii_digit(), "");
    digits.trim_matches('0').to_owned()
}

/// The runs of digits and `separators` in a text that have at least one digit.
fn digit_runs<'a>(text: &'a str, separators: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(move |c: char| !c.is_ascii_digit() && !separators.contains(c))
        .filter(|run| run.contains(|c: char| c.is_ascii_digit()))
}

#[test]
fn digits_count_whatever_separates_them() {
    let text = "I paid $1,249.50 for two on 5 March 2024.";
    assert!(is_written("1249.5", ValueFormat::Number, text));
    assert!(!is_written("2", ValueFormat::Number, text));
    assert!(is_written("2024-03-05", ValueFormat::Date, text));
    assert!(!is_written("2021-01-05", ValueFormat::Date, text));
}
