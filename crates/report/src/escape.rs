//! Keeps users' text text: at a terminal, in Markdown and in HTML.

/// `text` with its control characters spelled out, so that it cannot drive a terminal. Line feeds
/// and tabs stay.
pub fn printable(text: &str) -> String {
    let spelled = text.chars().map(|character| match character {
        '\n' | '\t' => character.to_string(),
        control if control.is_control() => control.escape_default().to_string(),
        other => other.to_string(),
    });
    spelled.collect()
}

/// `text` on one line, with nothing that Markdown would act on.
pub(crate) fn markdown_text(text: &str) -> String {
    let spelled = printable(text).replace('\n', " ");
    spelled
        .chars()
        .flat_map(|c| {
            r"\`*_[]<>|&~#$"
                .contains(c)
                .then_some('\\')
                .into_iter()
                .chain([c])
        })
        .collect()
}

pub(crate) fn escaped(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
