//! The settings, filters, tests and functions that templates run with.

use std::fmt::Write;

use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value, filters};

use super::keywords::{Parameter, with_keywords};
use super::repr::python_str;
use super::strings;
use super::to_json::to_json;

/// An environment like that in which transformers renders chat templates.
pub fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_unknown_method_callback(strings::call_method);
    environment.set_formatter(|out, state, value| match value.kind() {
        ValueKind::Undefined => minijinja::escape_formatter(out, state, value),
        _ => Ok(out.write_str(&python_str(value))?),
    });

    environment.add_filter("string", string);
    environment.add_filter("length", length);
    environment.add_filter("count", length);
    environment.add_filter("tojson", to_json);
    add_filters_with_keywords(&mut environment);

    environment.add_test("iterable", is_iterable);
    environment.add_test("sequence", is_sequence);
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", strftime_now);
    environment
}

/// The parameters have Jinja's names and defaults.
fn add_filters_with_keywords(environment: &mut Environment) {
    let mut add = |name: &'static str, filter: Value, parameters: Vec<Parameter>| {
        environment.add_filter(name, with_keywords(filter, parameters));
    };
    let none_by_default = |name| Parameter::new(name, ());

    let parameters = vec![none_by_default("chars")];
    add("trim", Value::from_function(strings::trim), parameters);

    for name in ["default", "d"] {
        let parameters = vec![
            Parameter::new("default_value", ""),
            Parameter::new("boolean", false),
        ];
        add(name, Value::from_function(filters::default), parameters);
    }

    let parameters = vec![Parameter::new("d", ""), none_by_default("attribute")];
    add("join", Value::from_function(strings::join), parameters);

    let parameters = ["old", "new", "count"].map(none_by_default).into();
    add(
        "replace",
        Value::from_function(strings::replace),
        parameters,
    );

    let parameters = vec![Parameter::new("precision", 0)];
    add("round", Value::from_function(filters::round), parameters);
}

fn string(state: &State, value: &Value) -> Result<Value, Error> {
    match value.kind() {
        ValueKind::Undefined => filters::string(state, value),
        _ => Ok(python_str(value).into()),
    }
}

fn length(value: &Value) -> Result<usize, Error> {
    match value.as_str() {
        Some(text) => Ok(strings::as_written(text).chars().count()),
        None if value.is_undefined() => Ok(0),
        None => filters::length(value),
    }
}

fn is_iterable(value: &Value) -> bool {
    !value.is_none() && value.try_iter().is_ok()
}

fn is_sequence(value: &Value) -> bool {
    matches!(
        value.kind(),
        ValueKind::Seq | ValueKind::String | ValueKind::Map | ValueKind::Undefined
    )
}

fn raise_exception(message: String) -> Result<(), Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    // `to_string` would panic on a malformed format.
    let mut now = String::new();
    match write!(now, "{}", chrono::Local::now().format(format)) {
        Ok(()) => Ok(now),
        Err(error) => Err(Error::new(ErrorKind::InvalidOperation, error.to_string())),
    }
}
