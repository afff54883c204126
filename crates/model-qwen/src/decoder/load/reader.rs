//! Finds a checkpoint's tensors by name and shape, and undoes what each format's converter did to them.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use furcate_checkpoint::files::unreadable;
use furcate_checkpoint::{Dialect, View};
use furcate_core::{Error, ErrorKind, Result};

use crate::config::Config;
use crate::decoder::linear::LinearSpec;
use crate::mtp::{MtpNorms, WRONG_HEAD_REMEDY};
use crate::precision::Quantize;
use crate::sources::Sources;
use crate::tensor_names::{EMBEDDING, LM_HEAD, MTP_PREFIX};

/// Routers, gates and indexers are small, and a slight change in them has a large effect.
const NEVER_QUANTIZED: [&str; 7] = [
    "mlp.gate.",
    "shared_expert_gate.",
    "in_proj_a.",
    "in_proj_b.",
    "in_proj_ba.",
    "block_inject_weight.",
    ".indexer.",
];
/// How many rows of a stored LM head are compared with the embedding. Training changes every row of
/// an untied one, so a few tell.
const TIE_CHECK_ROWS: usize = 256;

pub(in crate::decoder) struct TensorReader<'a> {
    pub sources: &'a Sources,
    /// The names of the model's tensors that were asked for.
    pub used: HashSet<String>,
    /// The same for each adapter.
    pub used_of_adapters: Vec<HashSet<String>>,
    /// How the MTP head's norms are read. `Unknown` is read as bare.
    pub mtp_norms: MtpNorms,
}

/// An adapter's update of one linear layer, which is `up * down`.
pub(in crate::decoder) struct LoraFactors {
    pub rank: usize,
    pub down: View,
    /// A row of `rank` values for each output, with the adapter's scale in them.
    pub up: Vec<f32>,
}

impl<'a> TensorReader<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        Self {
            sources,
            used: HashSet::new(),
            used_of_adapters: vec![HashSet::new(); sources.adapters.len()],
            mtp_norms: sources.mtp.as_ref().map_or(MtpNorms::Bare, |mtp| mtp.norms),
        }
    }

    pub fn config(&self) -> &'a Config {
        &self.sources.config
    }

    pub fn has(&self, name: &str) -> bool {
        self.shape(name).is_some()
    }

    pub fn shape(&self, name: &str) -> Option<&'a [usize]> {
        self.sources.tensors_for(name).shape(name)
    }

    pub fn is_gguf(&self, name: &str) -> bool {
        self.sources.tensors_for(name).dialect == Dialect::Gguf
    }

    /// Whether any adapter changes anything within `module`.
    pub fn is_adapted(&self, module: &str) -> bool {
        let adapters = self.sources.adapters.iter();
        let mut names = adapters.flat_map(|adapter| adapter.tensors.names());
        names.any(|name| name.starts_with(module))
    }

    /// A tensor as it is stored. It is an error if it is missing or has another shape.
    pub fn view(&mut self, name: &str, shape: &[usize]) -> Result<View> {
        let tensors = self.sources.tensors_for(name);
        self.used.extend(tensors.with_companions(name));
        if name.starts_with(MTP_PREFIX) {
            tensors.get_with_remedy(name, shape, WRONG_HEAD_REMEDY)
        } else {
            tensors.get(name, shape)
        }
    }

    /// Reads a small tensor whole.
    pub fn values(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let view = self.view(name, shape)?;
        view.values().map_err(|error| self.error(error))
    }

    /// A matrix to multiply by, quantized if the options ask for that.
    pub fn matrix(&mut self, name: &str, shape: &[usize]) -> Result<View> {
        let view = self.view(name, shape)?;
        Ok(self.quantized(name, view))
    }

    /// The embedding or the LM head.
    pub fn vocabulary_matrix(&mut self, name: &str) -> Result<View> {
        let config = self.config();
        self.matrix(name, &[config.vocab_size, config.hidden_size])
    }

    /// Quantizes `view`, which is the tensor `name` or a part of it, if the options ask for that.
    pub fn quantized(&self, name: &str, view: View) -> View {
        let bits = match self.sources.quantize {
            None => return view,
            Some(_) if NEVER_QUANTIZED.iter().any(|part| name.contains(part)) => return view,
            Some(Quantize::Q4) if name.contains("layers.") => 4,
            Some(_) => 8,
        };
        view.quantized(bits, self.sources.has_integer_matmuls)
    }

    /// A tied model may store an LM head too. As in transformers, that counts only if it differs
    /// from the embedding.
    pub fn has_untied_lm_head(&mut self) -> Result<bool> {
        let config = self.config();
        if !config.tied_embeddings || !self.has(LM_HEAD) {
            return Ok(!config.tied_embeddings);
        }
        let mut first_rows = |name| {
            let view = self.view(name, &[config.vocab_size, config.hidden_size])?;
            let rows = view.rows(0..config.vocab_size.min(TIE_CHECK_ROWS));
            rows.values().map_err(|error| self.error(error))
        };
        Ok(first_rows(LM_HEAD)? != first_rows(EMBEDDING)?)
    }

    /// The tensor that projects onto the vocabulary.
    pub fn lm_head_name(&mut self) -> Result<&'static str> {
        Ok(if self.has_untied_lm_head()? {
            LM_HEAD
        } else {
            EMBEDDING
        })
    }

    /// What an RMS norm multiplies by. In a hybrid, that is one plus the trained weight.
    pub fn norm_weight(&mut self, module: &str, width: usize) -> Result<Vec<f32>> {
        let mut weights = self.values(&format!("{module}.weight"), &[width])?;
        if self.config().norms_add_one && !self.stored_norm_includes_one(module) {
            for weight in &mut weights {
                *weight += 1.0;
            }
        }
        Ok(weights)
    }

    fn stored_norm_includes_one(&self, module: &str) -> bool {
        if module.starts_with(MTP_PREFIX) {
            return match self.mtp_norms {
                MtpNorms::Bare | MtpNorms::Unknown => false,
                MtpNorms::IncludeOne => true,
                MtpNorms::LayerIncludesOne => module.starts_with("mtp.layers."),
            };
        }
        match self.sources.tensors.dialect {
            Dialect::Transformers => false,
            Dialect::Mlx => self.config().mlx_adds_one == Some(true),
            Dialect::Gguf => true,
        }
    }

    /// A convolution's weights with a row for each tap. They are stored with a row for each channel.
    pub fn conv_weights(&mut self, module: &str, channels: usize, taps: usize) -> Result<Vec<f32>> {
        let by_channel = self.values(&format!("{module}.weight"), &[channels, 1, taps])?;
        let mut by_tap = Vec::with_capacity(by_channel.len());
        for tap in 0..taps {
            by_tap.extend(by_channel[tap..].iter().step_by(taps));
        }
        Ok(by_tap)
    }

    /// Where the file has the given rows of a module's matrix.
    ///
    /// For Llama, llama.cpp's converter interleaves the two halves of each query and key head.
    pub fn stored_rows(&self, module: &str, rows: &[usize]) -> Vec<usize> {
        let is_rotated = module.ends_with("q_proj") || module.ends_with("k_proj");
        if !(is_rotated && self.config().gguf_interleaves_rope && self.is_gguf(module)) {
            return rows.to_vec();
        }
        let head_size = self.config().heads.head_size;
        let half_size = head_size / 2;
        let stored_row = |&row: &usize| {
            let dimension = row % head_size;
            let head_start = row - dimension;
            head_start + dimension % half_size * 2 + dimension / half_size
        };
        rows.iter().map(stored_row).collect()
    }

    /// The bias of some of a linear layer's outputs, if the layer has one.
    pub fn bias(&mut self, spec: &LinearSpec, stored_rows: &[usize]) -> Result<Option<Vec<f32>>> {
        let name = format!("{}.bias", spec.module);
        if !spec.has_bias && !self.has(&name) {
            return Ok(None);
        }
        let bias = self.values(&name, &[spec.outputs])?;
        if spec.has_bias {
            return Ok(Some(stored_rows.iter().map(|&row| bias[row]).collect()));
        }
        // AutoGPTQ gives every module a bias of zeros, which does no harm. Any other bias that the
        // config does not know of is left as unused, so that the checkpoint is refused.
        if bias.iter().any(|&value| value != 0.0) {
            self.used.remove(&name);
        }
        Ok(None)
    }

    /// An adapter's update of a linear layer, if it has one.
    pub fn lora(&mut self, number: usize, spec: &LinearSpec) -> Result<Option<LoraFactors>> {
        let adapter = &self.sources.adapters[number];
        let tensors = &adapter.tensors;
        let down_name = format!("{}.lora_A.weight", spec.module);
        let up_name = format!("{}.lora_B.weight", spec.module);
        if tensors.shape(&down_name).is_none() && tensors.shape(&up_name).is_none() {
            return Ok(None);
        }
        let (rank, scale) = adapter.rank_and_scale(&spec.module);
        let down = tensors.get(&down_name, &[rank, spec.inputs])?;
        let up = tensors.get(&up_name, &[spec.outputs, rank])?;
        let mut up = up
            .values()
            .map_err(|error| unreadable(tensors.folder(), error))?;
        for value in &mut up {
            *value *= scale;
        }
        self.used_of_adapters[number].extend([down_name, up_name]);
        Ok(Some(LoraFactors { rank, down, up }))
    }

    /// The error for weights of this model that could not be loaded.
    pub fn error(&self, error: io::Error) -> Error {
        load_error(self.sources.tensors.folder(), error)
    }
}

/// The error for weights in `folder` that could not be loaded.
pub(in crate::decoder) fn load_error(folder: &Path, error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::OutOfMemory {
        return Error::new(
            ErrorKind::Device,
            "the weights do not fit in memory; use a smaller model",
        );
    }
    unreadable(folder, error)
}
