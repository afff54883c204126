//! Turns a device's failure into an error. Such a failure is a panic, in Burn as in our kernels.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use furcate_core::{Error, ErrorDetail, ErrorKind, Result};
use furcate_kernels::gpu::OutOfMemory;

/// Runs `work`, and returns an error if it panics.
pub(crate) fn catch_device_failure<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result,
        Err(panic) => Err(panic_error(&*panic)),
    }
}

fn panic_error(panic: &(dyn Any + Send)) -> Error {
    if let Some(failure) = panic.downcast_ref::<OutOfMemory>() {
        return out_of_memory_error(failure);
    }
    let cause = match panic.downcast_ref::<String>() {
        Some(text) => text.as_str(),
        None => panic
            .downcast_ref::<&str>()
            .unwrap_or(&"no cause was given"),
    };
    let message = format!("the device failed ({cause}); try a smaller model or another device");
    Error::new(ErrorKind::Device, message)
}

fn out_of_memory_error(failure: &OutOfMemory) -> Error {
    let megabytes = |bytes: usize| bytes.div_ceil(1_000_000);
    let needed = megabytes(failure.needed);
    let problem = match failure.largest_buffer {
        Some(bytes) => format!(
            "allows buffers of {} MB, and one of {needed} MB is needed",
            megabytes(bytes)
        ),
        None => {
            format!("is out of memory: it has no room for {needed} MB more with a margin to spare")
        }
    };
    let message = format!(
        "the GPU {problem}; \
         use a smaller model, or smaller passes, or let less work be in flight"
    );
    let settings = ErrorDetail::Settings(&["pass_tokens", "memory_bytes", "cache_bytes"]);
    Error::new(ErrorKind::Device, message).with_detail(settings)
}
