//! Tests that reading loses nothing, and that an error names its field.

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use serde::Deserialize;

use super::read::read_tagged;
use super::values::{Count, JsonText, TextOr, TokenId};

#[derive(Deserialize)]
struct Request {
    items: TextOr<Item>,
    count: Option<Count<1, 4>>,
    #[serde(default)]
    stream: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Item {
    Message { data: JsonText },
    Tokens { ids: Vec<TokenId> },
}

fn read(text: &str) -> Result<Request> {
    read_tagged(&Json::parse(text)?, |enum_name, given_type| {
        Error::input(format!("no {enum_name} is a {given_type}"))
    })
}

#[test]
fn order_and_digits_survive_and_null_is_absent() {
    let data = r#"{"z": 1.10, "a": [null, 123456789012345678901234567890]}"#;
    let items = format!(r#"[{{"data": {data}}}, {{"ids": [7], "type": "tokens"}}]"#);
    let text = format!(r#"{{"items": {items}, "count": 4, "stream": null, "more": 1e999}}"#);
    let request = read(&text).unwrap();
    assert_eq!(request.count.unwrap().0, 4);
    assert!(!request.stream);
    let TextOr::List(items) = request.items else {
        panic!("the items are a list");
    };
    assert!(matches!(&items[0], Item::Message { data: text } if text.0 == data));
    assert!(matches!(&items[1], Item::Tokens { ids } if ids[0].0 == 7));
}

#[test]
fn an_error_names_its_field() {
    let cases = [
        ("[]", "expected an object, found an array"),
        (r#"{"items": null}"#, "items: this field is required"),
        (
            r#"{"items": 1}"#,
            "items: expected a string or an array, found 1",
        ),
        (r#"{"items": [{}]}"#, "items.0.data: this field is required"),
        (
            r#"{"items": [{"type": "image"}]}"#,
            "items.0: no Item is a image",
        ),
        (
            r#"{"items": [{"type": 1}]}"#,
            "items.0.type: expected a string, found 1",
        ),
        (
            r#"{"items": [{"type": "tokens", "ids": [1, 4294967296]}]}"#,
            "items.0.ids.1: expected a token id, found 4294967296",
        ),
        (
            r#"{"items": "", "count": 5}"#,
            "count: expected a whole number from 1 to 4, found 5",
        ),
        (
            r#"{"items": "", "stream": "yes"}"#,
            "stream: expected true or false, found a string",
        ),
    ];
    for (text, message) in cases {
        assert_eq!(read(text).err().unwrap().to_string(), message);
    }
}
