//! Tests that parsing loses nothing, and that its errors say where they are.

use super::value::Json;

#[test]
fn order_digits_and_text_survive() {
    let text = r#"{"z":12345678901234567890123,"a":[1.10,null,true],"\u00e9":"<\n"}"#;
    let expected = r#"{"z": 12345678901234567890123, "a": [1.10, null, true], "é": "<\n"}"#;
    assert_eq!(Json::parse(text).unwrap().to_string(), expected);
}

#[test]
fn errors_name_the_place() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let texts = [
        r#"{"a":{"b":1,"b":2}}"#,
        "{\"a\":\n[1,]}",
        "{\"a\":",
        r#"["\ud800"]"#,
        &deep,
    ];
    let messages = texts.map(|text| Json::parse(text).unwrap_err().to_string());
    insta::assert_snapshot!(messages.join("\n"));
}
