//! Takes tensors by name and shape. The same code first runs without reading any weights, to
//! check a checkpoint and to measure it.

use std::collections::HashSet;
use std::io;

use furcate_checkpoint::adapter::Adapter;
use furcate_checkpoint::files::unreadable;
use furcate_checkpoint::{Dialect, View};
use furcate_core::{Error, ErrorKind, Result};
use furcate_kernels::{Matrix, MatrixSource, Selected, WeightType};

use super::linear::{Linear, LowRank, Projection};
use super::storage::Storage;
use crate::config::Config;
use crate::head::{self, HeadNorms, HeadSource};
use crate::precision::Quantize;
use crate::sources::Sources;

pub(super) struct Loader<'a, S> {
    storage: &'a S,
    sources: &'a Sources,
    pub used: HashSet<String>,
    pub adapted: HashSet<String>,
    /// How to take a head whose norms may or may not hold the one that a hybrid adds.
    pub guesses_held_one: bool,
}

impl<'a, S: Storage> Loader<'a, S> {
    pub fn new(storage: &'a S, sources: &'a Sources) -> Self {
        Self {
            storage,
            sources,
            used: HashSet::new(),
            adapted: HashSet::new(),
            guesses_held_one: false,
        }
    }

    pub fn config(&self) -> &'a Config {
        &self.sources.config
    }

    pub fn has(&self, name: &str) -> bool {
        self.shape(name).is_some()
    }

    pub fn shape(&self, name: &str) -> Option<&'a [usize]> {
        self.sources.holding(name).shape(name)
    }

    pub fn head(&self) -> Option<&'a HeadSource> {
        self.sources.head.as_ref()
    }

    /// A tied model may store `lm_head` too. As in transformers, that counts only if it differs
    /// from the embedding, which training would have changed in every row.
    pub fn has_own_output(&mut self) -> Result<bool> {
        let &Config { tied_embeddings, vocab_size, hidden, .. } = self.config();
        if !tied_embeddings || !self.has("lm_head.weight") {
            return Ok(!tied_embeddings);
        }
        let mut sample = |name| {
            let rows = self.view(name, &[vocab_size, hidden])?.rows(0..vocab_size.min(256));
            rows.values().map_err(|error| self.failed(error))
        };
        Ok(sample("lm_head.weight")? != sample("embed_tokens.weight")?)
    }

    pub fn view(&mut self, name: &str, shape: &[usize]) -> Result<View> {
        let tensors = self.sources.holding(name);
        self.used.extend(tensors.parts(name));
        match name.starts_with(head::PREFIX) {
            true => tensors.get_or(name, shape, head::REMEDY),
            false => tensors.get(name, shape),
        }
    }

    /// A matrix to multiply by, quantized if that was asked for.
    pub fn weights(&mut self, name: &str, shape: &[usize]) -> Result<View> {
        self.view(name, shape).map(|view| self.rounded(name, view))
    }

    pub fn rounded(&self, name: &str, view: View) -> View {
        // Routers and gates are small, and a slight change in them has a large effect.
        let is_delicate = ["mlp.gate.", "shared_expert_gate.", "in_proj_a.", "in_proj_b."]
            .iter()
            .any(|part| name.contains(part));
        match self.sources.quantize.filter(|_| !is_delicate) {
            Some(Quantize::Q4) if name.contains("layers.") => view.quantized(4),
            Some(_) => view.quantized(8),
            None => view,
        }
    }

    pub fn is_gguf(&self, name: &str) -> bool {
        self.sources.holding(name).dialect == Dialect::Gguf
    }

    pub fn adapts(&self, module: &str) -> bool {
        self.sources
            .adapter
            .iter()
            .any(|adapter| adapter.tensors.names().any(|name| name.starts_with(module)))
    }

    pub fn values(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.view(name, shape)?.values().map_err(|error| self.failed(error))
    }

    pub fn store(&self, values: Vec<f32>, rows: usize) -> S::Values {
        let columns = values.len() / rows;
        self.storage.values(values, [rows, columns])
    }

    pub fn pack(&self, source: &dyn MatrixSource, bias: Option<Vec<f32>>) -> Result<S::Matrix> {
        self.storage.matrix(source, bias).map_err(|error| self.failed(error))
    }

    pub fn matrix(&mut self, name: &str, shape: [usize; 2]) -> Result<S::Matrix> {
        let view = self.weights(name, &shape)?;
        self.pack(&view, None)
    }

    pub fn norm(&mut self, module: &str, width: usize) -> Result<S::Values> {
        self.norm_weight(module, width).map(|weight| self.store(weight, 1))
    }

    pub fn norm_weight(&mut self, module: &str, width: usize) -> Result<Vec<f32>> {
        let mut weight = self.values(&format!("{module}.weight"), &[width])?;
        let holds_one = match self.head().filter(|_| module.starts_with(head::PREFIX)) {
            Some(head) => match head.norms {
                HeadNorms::HoldOne => true,
                HeadNorms::Bare => false,
                HeadNorms::BlockHoldsOne => module.starts_with("mtp.layers."),
                HeadNorms::Unknown => self.guesses_held_one,
            },
            None => self.sources.tensors.dialect != Dialect::Transformers,
        };
        if self.config().norms_add_one && !holds_one {
            weight.iter_mut().for_each(|value| *value += 1.0);
        }
        Ok(weight)
    }

    pub fn linear(&mut self, module: &str, shape: [usize; 2], has_bias: bool) -> Result<Linear<S>> {
        self.linear_rows(module, shape, has_bias, |_| true)
    }

    /// The projection onto some of a module's outputs.
    pub fn linear_rows(
        &mut self,
        module: &str,
        shape: [usize; 2],
        has_bias: bool,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Linear<S>> {
        let view = self.weights(&format!("{module}.weight"), &shape)?;
        let (rows, size) =
            (&Vec::from_iter((0..shape[0]).filter(|&row| wanted(row))), self.config().heads.size);
        let is_turned = module.ends_with("q_proj") || module.ends_with("k_proj");
        let interleaved = is_turned && self.config().gguf_interleaves_rope && self.is_gguf(module);
        let place = |&row: &usize| {
            if interleaved {
                row - row % size + row % (size / 2) * 2 + row % size / (size / 2)
            } else {
                row
            }
        };
        let stored = Vec::from_iter(rows.iter().map(place));
        // AutoGPTQ gives every module a bias, which stays zero.
        let bias_name = format!("{module}.bias");
        if !has_bias
            && self.has(&bias_name)
            && self.values(&bias_name, &shape[..1])?.iter().any(|&own| own != 0.0)
        {
            self.used.remove(&bias_name);
        }
        let bias = has_bias.then(|| self.values(&bias_name, &shape[..1])).transpose()?;
        let bias = bias.map(|bias| stored.iter().map(|&row| bias[row]).collect());
        let update = self.update(module, shape)?.map(|(down, up)| {
            let up = Matrix::new(&up, [shape[0], down.shape()[0]], WeightType::F32);
            Ok(LowRank {
                down: self.pack(&down, None)?,
                up: self.pack(&Selected(&up, rows), None)?,
            })
        });
        Ok(Projection {
            weights: self.pack(&Selected(&view, &stored), bias)?,
            update: update.transpose()?,
        })
    }

    pub fn pack_stack(&self, sources: &[impl MatrixSource]) -> Result<S::Stack> {
        let sources: Vec<_> = sources.iter().map(|source| source as &dyn MatrixSource).collect();
        self.storage.stack(&sources).map_err(|error| self.failed(error))
    }

    /// The same projection of each expert. Updates are padded with zeros to the highest rank.
    pub fn experts(
        &mut self,
        modules: &[String],
        shape: [usize; 2],
    ) -> Result<Projection<S::Stack>> {
        let views = modules.iter().map(|module| self.weights(&format!("{module}.weight"), &shape));
        let views = views.collect::<Result<Vec<_>>>()?;
        let updates =
            modules.iter().map(|module| self.update(module, shape)).collect::<Result<Vec<_>>>()?;
        let update = updates.iter().flatten().map(|(down, _)| down.shape()[0]).max().map(|rank| {
            let (mut downs, mut ups) = (Vec::new(), Vec::new());
            for update in &updates {
                let (mut wide_down, mut wide_up) = (Vec::new(), vec![0.0; shape[0] * rank]);
                if let Some((down, up)) = update {
                    wide_down = down.values().map_err(|error| self.failed(error))?;
                    for (wide, row) in wide_up.chunks_mut(rank).zip(up.chunks(down.shape()[0])) {
                        wide[..row.len()].copy_from_slice(row);
                    }
                }
                wide_down.resize(rank * shape[1], 0.0);
                downs.push(Matrix::new(&wide_down, [rank, shape[1]], WeightType::F32));
                ups.push(Matrix::new(&wide_up, [shape[0], rank], WeightType::F32));
            }
            Ok(LowRank { down: self.pack_stack(&downs)?, up: self.pack_stack(&ups)? })
        });
        Ok(Projection { weights: self.pack_stack(&views)?, update: update.transpose()? })
    }

    /// The two factors of an adapter's update, with its scale in the second.
    fn update(
        &mut self,
        module: &str,
        [outputs, inputs]: [usize; 2],
    ) -> Result<Option<(View, Vec<f32>)>> {
        let names = ["A", "B"].map(|half| format!("{module}.lora_{half}.weight"));
        let adapts =
            |adapter: &&Adapter| names.iter().any(|name| adapter.tensors.shape(name).is_some());
        let Some(adapter) = self.sources.adapter.as_ref().filter(adapts) else { return Ok(None) };
        let (rank, scale) = adapter.rank_and_scale(module);
        let down = adapter.tensors.get(&names[0], &[rank, inputs])?;
        let up = adapter.tensors.get(&names[1], &[outputs, rank])?.values();
        let up = up.map_err(|error| unreadable(adapter.tensors.folder(), error))?;
        self.adapted.extend(names);
        Ok(Some((down, up.into_iter().map(|value| value * scale).collect())))
    }

    fn failed(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::OutOfMemory => Error::new(
                ErrorKind::Device,
                "the weights do not fit in memory; use a smaller model",
            ),
            _ => unreadable(self.sources.tensors.folder(), error),
        }
    }
}
