#![doc = include_str!("../README.md")]

mod evidence;
mod example;
mod features;
mod file;
mod fit;
mod head;
mod heads;
mod pooling;
mod quality;
mod ridge;
mod search;

pub use evidence::{Lead, OptionCounts};
pub use example::{Example, check_examples};
pub use fit::{FitProgress, FitReport, Fitted, fit};
pub use furcate_core;
pub use furcate_decide::{Answer, Question};
pub use heads::{HeadJob, Heads};
pub use pooling::Pooling;
pub use quality::{Calibration, Confusion, Coverage, Interval, Quality};
