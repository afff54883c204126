//! Jinja takes any argument of a filter by keyword, and minijinja takes most only by position.

use minijinja::value::{Kwargs, Rest, from_args};
use minijinja::{Error, State, Value};

pub(super) struct Parameter {
    name: &'static str,
    default: Value,
}

impl Parameter {
    pub fn new(name: &'static str, default: impl Into<Value>) -> Self {
        Self {
            name,
            default: default.into(),
        }
    }
}

/// Wraps a filter whose `parameters` follow the value that is filtered.
pub(super) fn with_keywords(
    filter: Value,
    parameters: Vec<Parameter>,
) -> impl Fn(&State, &Value, Rest<Value>) -> Result<Value, Error> + Send + Sync + 'static {
    move |state, value, arguments| {
        let mut arguments = by_position(&arguments, &parameters)?;
        arguments.insert(0, value.clone());
        filter.call(state, &arguments)
    }
}

/// A value for each of `parameters`, from a call's positional and keyword `arguments`.
pub(super) fn by_position(
    arguments: &[Value],
    parameters: &[Parameter],
) -> Result<Vec<Value>, Error> {
    let (positional, keywords): (&[Value], Kwargs) = from_args(arguments)?;
    let mut values = positional.to_vec();
    for parameter in parameters.iter().skip(positional.len()) {
        if keywords.has(parameter.name) {
            values.push(keywords.get(parameter.name)?);
        } else {
            values.push(parameter.default.clone());
        }
    }
    keywords.assert_all_used()?;
    Ok(values)
}
