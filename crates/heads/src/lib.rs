#![doc = include_str!("../README.md")]

mod features;
mod file;
mod fit;
mod head;
mod quality;
mod ridge;

pub use features::Pooling;
pub use fit::{Example, FitProgress, FitReport, Fitted, check_examples, fit};
pub use furcate_core;
pub use furcate_decide::{Answer, Question};
pub use head::{HeadJob, Heads};
pub use quality::{Calibration, Confusion, Coverage, Quality};
