//! The values of `format` that restrict a string. Any other is an annotation.

use serde_json::{Map, Value};

const ENFORCED: [&str; 10] = [
    "date",
    "time",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uuid",
    "uri",
];
/// llguidance's dates allow the year 0000, and 29 February of any year. This pattern does not.
const REAL_DATE: &str = concat!(
    r"^(?:(?:[0-9]{3}[1-9]|[0-9]{2}[1-9][0-9]|[0-9][1-9][0-9]{2}|[1-9][0-9]{3})",
    r"-(?:0[13-9]|1[0-2]|02-(?:[01]|2[0-8]))",
    r"|(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)-02-29)",
);
/// llguidance's times allow a leap second in any minute. This pattern allows none.
const NO_LEAP_SECOND: &str = "^[^:]*:[0-9]{2}:[0-5]";

const DATE: &str = "[0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|30)|(0[13578]|1[02])-31)";
const HOUR_AND_MINUTE: &str = "([01][0-9]|2[0-3]):[0-5][0-9]";

pub(super) fn remove_if_annotation(schema: &mut Map<String, Value>) {
    let format = schema.get("format").and_then(Value::as_str);
    if format.is_some_and(|format| !ENFORCED.contains(&format)) {
        schema.shift_remove("format");
    }
}

/// The patterns that rule out the impossible dates and times which llguidance would allow.
pub(super) fn corrections(format: &str) -> &'static [&'static str] {
    match format {
        "date" => &[REAL_DATE],
        "date-time" => &[REAL_DATE, NO_LEAP_SECOND],
        "time" => &[NO_LEAP_SECOND],
        _ => &[],
    }
}

/// Regular expressions that a string of this format matches whole, all of them. llguidance knows
/// formats only inside JSON's quotes, so these serve for the bare strings of a tagged call.
pub(crate) fn whole_patterns(format: &str) -> Vec<String> {
    let time = format!(r"{HOUR_AND_MINUTE}:[0-5][0-9](\.[0-9]+)?([zZ]|[+-]{HOUR_AND_MINUTE})");
    let real_date = format!("{REAL_DATE}.*");
    match format {
        "date" => vec![DATE.to_owned(), real_date],
        "time" => vec![time],
        "date-time" => vec![format!("{DATE}[tT]{time}"), real_date],
        "uuid" => vec!["[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}".to_owned()],
        _ => Vec::new(),
    }
}
