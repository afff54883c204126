//! Everything that a decoder's weights are loaded from.

use std::ops::Range;
use std::sync::Arc;

use furcate_checkpoint::Tensors;
use furcate_checkpoint::adapter::Adapter;
use furcate_core::Result;
use furcate_core::random::mix;

use crate::config::Config;
use crate::device::KernelOptions;
use crate::mtp::MtpSource;
use crate::precision::Quantize;
use crate::tensor_names::MTP_PREFIX;
use crate::vision::Vision;

pub(crate) struct Sources {
    pub config: Config,
    pub tensors: Tensors,
    /// The layers to load. Only a stage has fewer than all.
    pub layers: Range<usize>,
    /// The CPU that runs the experts, where another device runs the rest.
    pub experts_host: Option<ExpertsHost>,
    pub adapters: Vec<Adapter>,
    /// The number of the adapter that has no name, if there is one.
    pub default_adapter: Option<usize>,
    pub mtp: Option<MtpSource>,
    pub vision: Option<Arc<Vision>>,
    pub quantize: Option<Quantize>,
    /// Whether quantized weights are multiplied in integers, which rotated forms are made for.
    pub has_integer_matmuls: bool,
    /// The share of each layer's experts that is in memory. `None` is all of them.
    pub resident_expert_share: Option<f64>,
}

#[derive(Clone, Copy)]
pub(crate) struct ExpertsHost {
    pub threads: usize,
    pub options: KernelOptions,
}

impl Sources {
    pub fn has_last_layer(&self) -> bool {
        self.layers.end == self.config.layers.len()
    }

    /// The tensors among which `name` is looked up: the MTP head's own file, or the model's.
    pub fn tensors_for(&self, name: &str) -> &Tensors {
        match self.mtp.as_ref().and_then(|mtp| mtp.file.as_ref()) {
            Some(file) if name.starts_with(MTP_PREFIX) => file,
            _ => &self.tensors,
        }
    }

    /// Identifies the stored weights and one adapter. Files on users' disks contain this value, so
    /// the way that it is computed must not change.
    pub fn fingerprint(&self, model_name: &str, adapter: Option<usize>) -> Result<String> {
        if self.tensors.is_random() {
            return Ok(model_name.to_lowercase());
        }
        let is_sampled =
            |name: &str| name.starts_with("layers.") || name.starts_with("embed_tokens.");
        let mut hash = self.tensors.fingerprint(is_sampled)?;
        if let Some(adapter) = adapter.map(|number| &self.adapters[number]) {
            for name in adapter.tensors.names() {
                if let Some(module) = name.strip_suffix(".lora_A.weight") {
                    let (_, scale) = adapter.rank_and_scale(module);
                    hash = mix(hash, scale.to_bits().into());
                }
            }
            hash = mix(hash, adapter.tensors.fingerprint(|_| true)?);
        }
        Ok(format!("{hash:016x}"))
    }
}
