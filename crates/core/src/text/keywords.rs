//! Jinja takes any argument of a filter by keyword, and minijinja takes most only by position.

use minijinja::value::{Kwargs, Rest, from_args};
use minijinja::{Error, State, Value};

/// A parameter's name, and its default.
type Parameter = (&'static str, Value);

/// Wraps a filter whose `parameters` follow the value that is filtered.
pub(super) fn with_keywords(
    filter: Value,
    parameters: Vec<Parameter>,
) -> impl Fn(&State, &Value, Rest<Value>) -> Result<Value, Error> + Send + Sync + 'static {
    move |state, value, arguments| {
        let mut all = by_position(&arguments, &parameters)?;
        all.insert(0, value.clone());
        filter.call(state, &all)
    }
}

/// A value for each of `parameters`, from a call's positional and keyword `arguments`.
pub(super) fn by_position(
    arguments: &[Value],
    parameters: &[Parameter],
) -> Result<Vec<Value>, Error> {
    let (positional, keywords): (&[Value], Kwargs) = from_args(arguments)?;
    let mut all = positional.to_vec();
    for (name, default) in parameters.iter().skip(positional.len()) {
        all.push(if keywords.has(name) {
            keywords.get(name)?
        } else {
            default.clone()
        });
    }
    keywords.assert_all_used()?;
    Ok(all)
}
