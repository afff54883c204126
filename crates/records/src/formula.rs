//! Keeps spreadsheets from running a CSV file's text as a formula.
//!
//! Such a text is written with an apostrophe before it, and read without. One that already has
//! apostrophes there gains another, so that every text comes back as it was.

const ESCAPE: char = '\'';

pub(crate) fn escape(text: &str) -> String {
    if needs_escape(text) {
        format!("{ESCAPE}{text}")
    } else {
        text.to_owned()
    }
}

pub(crate) fn unescape(cell: &str) -> &str {
    cell.strip_prefix(ESCAPE)
        .filter(|text| needs_escape(text))
        .unwrap_or(cell)
}

fn needs_escape(text: &str) -> bool {
    let text = text.trim_start_matches(ESCAPE).trim_start();
    match text.strip_prefix(['+', '-']) {
        Some(unsigned) => !is_amount(unsigned),
        None => text.starts_with(['=', '@']),
    }
}

/// A number as any country writes it, such as `1.234,50 €` or `5%`. Nothing at all counts too,
/// because a lone `-` is a common placeholder and no formula.
fn is_amount(text: &str) -> bool {
    let is_unit = |character: char| "$€£¥%".contains(character) || character.is_whitespace();
    let digits = text.trim_matches(is_unit);
    let is_grouped =
        |character: char| character.is_ascii_digit() || ".,\u{a0}\u{202f}".contains(character);
    let has_exponent = digits.starts_with(|first: char| first.is_ascii_digit())
        && digits.replace(',', ".").parse::<f64>().is_ok();
    digits.chars().all(is_grouped) || has_exponent
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn formulas_are_escaped_and_amounts_are_not() {
        for formula in [
            "=1+1",
            "@SUM(1)",
            "-2+3",
            "+49 30 1234",
            "\t=A1",
            "-cmd|' /C calc'!A0",
        ] {
            assert_eq!(escape(formula), format!("'{formula}"));
        }
        for amount in [
            "-5",
            "-1.234,50 €",
            "-$3.50",
            "+7%",
            "-1e-3",
            "-",
            "it's",
            "'quoted'",
        ] {
            assert_eq!(escape(amount), amount);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_text_comes_back(text in "['=+@a1 -]{0,5}") {
            let cell = escape(&text);
            prop_assert_eq!(unescape(&cell), &text);
        }
    }
}
