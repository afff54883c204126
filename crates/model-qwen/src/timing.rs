//! Times single kernels, for furcate-bench. It has no promise of stability.

use furcate_core::{Error, ErrorKind, Result};
use furcate_kernels::timing::{Job, Shape, Workload, seconds};
use furcate_kernels::{DeltaRule, Kernels};

use crate::config::{Config, MixerConfig, MlpConfig};
use crate::device::{Device, Tuning, guarded, with_kernels};
use crate::options::LoadOptions;
use crate::shapes;

/// More than the cache of any GPU.
const CACHE_BYTES: usize = 200 << 20;

/// Gets each job, and times it if it wants to.
pub type Timer<'a> = &'a mut (dyn FnMut(&mut Job, &dyn Fn(&mut Job) -> f64) + Send);

/// Runs the kernels of a `random:` shape, or without one the jobs that find a GPU's limits.
pub fn time_kernels(device: Device, shape: Option<&str>, timer: Timer) -> Result<()> {
    fn on<K: Kernels>(kernels: &K, shape: Option<Shape>, timer: Timer) -> Result<()> {
        let timed = kernels.enter(|| {
            let visit = &mut |mut job: Job| timer(&mut job, &|job| seconds(kernels, job));
            let Some(shape) = &shape else {
                kernels.probe(visit);
                return Ok(());
            };
            Workload {
                kernels,
                shape,
                cache_bytes: CACHE_BYTES,
            }
            .all(visit)
        });
        timed.map_err(|error| Error::new(ErrorKind::Device, error.to_string()))
    }
    let shape = shape.map(shapes::config).transpose()?.as_ref().map(sizes);
    let tuning = Tuning {
        precision: device.fastest_precision(),
        ..Tuning::default()
    };
    let threads = LoadOptions::default().thread_count();
    guarded(|| with_kernels!(device.open(threads, tuning)?, kernels => on(&kernels, shape, timer)))
}

fn sizes(config: &Config) -> Shape {
    let delta_rule = config.layers.iter().find_map(|layer| match layer.mixer {
        MixerConfig::Attention { .. } => None,
        MixerConfig::DeltaNet(net) => Some(DeltaRule {
            key_heads: net.key_heads,
            key_size: net.key_size,
            value_heads: net.value_heads,
            value_size: net.value_size,
            tiled: false,
            decay: (),
        }),
    });
    let width = match config.layers[0].mlp {
        MlpConfig::Dense { width } => width,
        MlpConfig::Experts(experts) => experts.width,
    };
    let (hidden, vocabulary, heads) = (config.hidden, config.vocab_size, config.heads);
    Shape {
        hidden,
        width,
        vocabulary,
        heads,
        delta_rule,
    }
}
