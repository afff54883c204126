//! Checks a device's kernels against plain Burn on the CPU.

use furcate_core::Result;
use furcate_kernels::check::{WeightFormats, operations};

use super::backend::{self, KernelOptions, with_kernels};
use super::cores::default_thread_count;
use super::failure::catch_device_failure;
use super::kind::Device;
use crate::precision::Precision;

/// How one operation or model fared on a device.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// What was checked.
    pub name: String,
    /// The largest difference from the CPU's result, relative for values above one.
    pub difference: f32,
    /// Whether its bits stayed the same in a batch.
    pub exact_in_batch: bool,
    /// Whether they stayed the same when it went on from a kept state.
    pub exact_from_cache: bool,
    /// Whether they stayed the same in a tree of draft tokens.
    pub exact_in_speculation: bool,
}

impl Device {
    /// Runs each kernel on seeded inputs, at a precision that the device has, and compares it with
    /// plain Burn on the CPU. Without an `instruction_set`, the CPU takes its fastest.
    pub fn check_kernels(
        self,
        precision: Precision,
        instruction_set: Option<&str>,
    ) -> Result<Vec<Verdict>> {
        let device = self.find()?.device;
        let options = KernelOptions {
            precision: device.resolve_precision(precision)?,
            instructions: backend::instruction_set(instruction_set)?,
            stressed: true,
        };
        // A GPU dequantizes weights in the same way at both its precisions, and compiling its
        // kernels takes long. So only one of the two tries every form of weights.
        let formats = if device == Self::Cpu || options.precision == device.fastest_precision() {
            WeightFormats::All
        } else {
            WeightFormats::Commonest
        };
        let results = catch_device_failure(|| {
            let backend = device.open(default_thread_count(), options)?;
            Ok(with_kernels!(backend, kernels => operations(&kernels, formats)))
        })?;
        let verdicts = results.into_iter().map(|result| Verdict {
            name: result.name.to_owned(),
            difference: result.difference,
            exact_in_batch: result.exact_in_batch,
            exact_from_cache: result.exact_from_cache,
            exact_in_speculation: result.exact_in_speculation,
        });
        Ok(verdicts.collect())
    }
}
