//! `/v1/responses`, without stored state.

mod input;
mod objects;
mod request;
mod route;
mod writer;

pub(crate) use self::objects::ResponseUsage;
pub(crate) use self::route::responses;
