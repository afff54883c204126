#![doc = include_str!("../README.md")]

mod bounded;
mod decode;
mod pixels;
mod processor;
mod resize;
mod tiling;

pub use bounded::BoundedCache;
pub use pixels::{CHANNELS, Pixels, Size};
pub use processor::{Markup, Processor, Settings};
pub use resize::Filter;
pub use tiling::{Plan, Tiling};
