//! Makes minijinja behave as Python's Jinja2 does in transformers, where published templates can
//! tell the difference.

mod environment;
mod keywords;
mod repr;
mod strings;
mod to_json;

pub(super) use environment::environment;
