//! Times single kernels, for furcate-bench. It has no promise of stability.

use furcate_core::{Error, ErrorKind, Result};
use furcate_kernels::timing::{Benchmark, ModelShape, Workload, seconds_per_run};
use furcate_kernels::{DeltaRule, Kernels};

use crate::config::{Config, MixerConfig, MlpConfig};
use crate::device::{
    self, Device, KernelOptions, catch_device_failure, default_thread_count, with_kernels,
};
use crate::shapes;

/// More than the cache of any GPU, so that timed weights come from memory.
const CACHE_BYTES: usize = 200 << 20;

/// Gets each benchmark, and times it if it wants to.
pub type Timer<'a> = &'a mut (dyn FnMut(&mut Benchmark, &dyn Fn(&mut Benchmark) -> f64) + Send);

/// Runs the kernels of a `random:` shape, or without one the benchmarks that find a GPU's limits.
pub fn time_kernels(
    device: Device,
    instruction_set: Option<&str>,
    shape: Option<&str>,
    timer: Timer,
) -> Result<()> {
    let shape = match shape {
        Some(name) => Some(kernel_shape(&shapes::config(name)?)),
        None => None,
    };
    let options = KernelOptions {
        precision: device.fastest_precision(),
        instructions: device::instruction_set(instruction_set)?,
        ..KernelOptions::default()
    };
    catch_device_failure(|| {
        let backend = device.open(default_thread_count(), options)?;
        with_kernels!(backend, kernels => run_benchmarks(&kernels, shape, timer))
    })
}

fn run_benchmarks<K: Kernels>(kernels: &K, shape: Option<ModelShape>, timer: Timer) -> Result<()> {
    let result = kernels.enter(|| {
        let visit = &mut |mut benchmark: Benchmark| {
            timer(&mut benchmark, &|benchmark| {
                seconds_per_run(kernels, benchmark)
            })
        };
        let Some(shape) = &shape else {
            kernels.probe(visit);
            return Ok(());
        };
        let workload = Workload {
            kernels,
            shape,
            cache_bytes: CACHE_BYTES,
        };
        workload.visit_all(visit)
    });
    result.map_err(|error| Error::new(ErrorKind::Device, error.to_string()))
}

fn kernel_shape(config: &Config) -> ModelShape {
    let delta_rule = config.layers.iter().find_map(|layer| match layer.mixer {
        MixerConfig::Attention(_) => None,
        MixerConfig::DeltaNet(net) => Some(DeltaRule {
            key_heads: net.key_heads,
            key_size: net.key_size,
            value_heads: net.value_heads,
            value_size: net.value_size,
            tiled: false,
            decay: (),
        }),
    });
    let mlp_width = match config.layers[0].mlp {
        MlpConfig::Dense { width } => width,
        MlpConfig::Experts(experts) => experts.width,
    };
    ModelShape {
        hidden: config.hidden_size,
        mlp_width,
        vocabulary: config.vocab_size,
        heads: config.heads,
        delta_rule,
    }
}
