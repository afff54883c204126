use furcate_checkpoint::Tensors;
use furcate_checkpoint::adapter::Adapter;
use furcate_core::Result;

use crate::config::Config;
use crate::head::{self, HeadSource};
use crate::precision::Quantize;

/// What a decoder is made from.
pub(crate) struct Sources {
    pub config: Config,
    pub tensors: Tensors,
    pub adapter: Option<Adapter>,
    pub head: Option<HeadSource>,
    pub quantize: Option<Quantize>,
    /// Whether quantized weights are multiplied in integers, which rotated forms are made for.
    pub has_integer_matmuls: bool,
    /// The share of each layer's experts that is in memory, unless all are.
    pub held_experts: Option<f64>,
}

impl Sources {
    /// The tensors that `name` is looked for among.
    pub fn holding(&self, name: &str) -> &Tensors {
        let file = self.head.as_ref().and_then(|head| head.file.as_ref());
        file.filter(|_| name.starts_with(head::PREFIX))
            .unwrap_or(&self.tensors)
    }

    /// Identifies the stored weights of `model`, and its adapter. Stored files depend on this.
    pub fn fingerprint(&self, model: &str) -> Result<String> {
        if self.tensors.is_random() {
            return Ok(model.to_lowercase());
        }
        let mut hash = self
            .tensors
            .fingerprint(|name| name.starts_with("layers.") || name.starts_with("embed_tokens."))?;
        if let Some(adapter) = &self.adapter {
            let modules = adapter
                .tensors
                .names()
                .filter_map(|name| name.strip_suffix(".lora_A.weight"));
            let scales = modules.map(|module| adapter.rank_and_scale(module).1.to_bits().into());
            hash = scales
                .chain([adapter.tensors.fingerprint(|_| true)?])
                .fold(hash, furcate_core::random::mix);
        }
        Ok(format!("{hash:016x}"))
    }
}
