//! The drafters that come with the crate. They use only the public [`Drafter`](crate::Drafter) API.

mod head;
mod lookup;
mod model;

pub use head::HeadDrafter;
pub use lookup::LookupDrafter;
pub use model::ModelDrafter;
