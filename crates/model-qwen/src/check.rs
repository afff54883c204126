use furcate_core::Result;

use crate::device::{Device, Tuning, guarded, with_kernels};
use crate::options::LoadOptions;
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
    /// Whether they did from a kept state.
    pub exact_from_cache: bool,
    /// Whether they did among drafts.
    pub exact_in_speculation: bool,
}

impl Device {
    /// Runs each kernel on seeded inputs, and compares it with plain Burn on the CPU. A GPU runs
    /// them in f32.
    pub fn check_kernels(self) -> Result<Vec<Verdict>> {
        let device = self.find()?.device;
        device.check_kernels_at(if device == Self::Cpu {
            Precision::Auto
        } else {
            Precision::F32
        })
    }

    /// The same at any precision that the device has.
    pub fn check_kernels_at(self, precision: Precision) -> Result<Vec<Verdict>> {
        let device = self.find()?.device;
        let tuning = Tuning {
            precision: device.settle_precision(precision)?,
            stressed: true,
            ..Tuning::default()
        };
        // A GPU decodes weights in one way at both its precisions, and compiling takes long.
        let every_form = device == Self::Cpu || tuning.precision == device.fastest_precision();
        let verdicts = guarded(|| {
            let opened = device.open(LoadOptions::default().thread_count(), tuning)?;
            Ok(
                with_kernels!(opened, kernels => furcate_kernels::check::operations(&kernels, every_form)),
            )
        })?;
        let verdicts = verdicts.into_iter().map(|verdict| {
            let [exact_in_batch, exact_from_cache, exact_in_speculation] = verdict.exact;
            let (name, difference) = (verdict.name.to_owned(), verdict.difference);
            Verdict {
                name,
                difference,
                exact_in_batch,
                exact_from_cache,
                exact_in_speculation,
            }
        });
        Ok(verdicts.collect())
    }
}
