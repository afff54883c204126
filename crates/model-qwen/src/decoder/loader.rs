//! Takes tensors by name and shape. The same code first runs without reading any weights, to
//! check a checkpoint and to measure it.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use furcate_checkpoint::adapter::Adapter;
use furcate_checkpoint::files::unreadable;
use furcate_checkpoint::{Dialect, View};
use furcate_core::{Error, ErrorKind, Result};
use furcate_kernels::{Filter, Matrix, MatrixSource, Selected, WeightType};

use super::expert_stack::{ExpertStack, OnDisk};
use super::linear::{Linear, LowRank, Projection};
use super::storage::{Storage, size_in_memory};
use crate::config::Config;
use crate::head::{self, HeadNorms, HeadSource};
use crate::precision::Quantize;
use crate::sources::Sources;

/// Routers, gates and indexers are small, and a slight change in them has a large effect.
const DELICATE: [&str; 7] = [
    "mlp.gate.",
    "shared_expert_gate.",
    "in_proj_a.",
    "in_proj_b.",
    "in_proj_ba.",
    "block_inject_weight.",
    ".indexer.",
];

pub(super) struct Loader<'a, S> {
    storage: &'a S,
    pub sources: &'a Sources,
    pub used: HashSet<String>,
    pub adapted: HashSet<String>,
    /// How to take a head whose norms may or may not hold the one that a hybrid adds.
    pub guesses_held_one: bool,
    /// The size of each stack of experts that could stay on disk.
    pub stack_bytes: Vec<usize>,
}

impl<'a, S: Storage> Loader<'a, S> {
    pub fn new(storage: &'a S, sources: &'a Sources) -> Self {
        Self {
            storage,
            sources,
            used: HashSet::new(),
            adapted: HashSet::new(),
            guesses_held_one: false,
            stack_bytes: Vec::new(),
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
        let &Config {
            tied_embeddings,
            vocab_size,
            hidden,
            ..
        } = self.config();
        if !tied_embeddings || !self.has("lm_head.weight") {
            return Ok(!tied_embeddings);
        }
        let mut sample = |name| {
            let rows = self
                .view(name, &[vocab_size, hidden])?
                .rows(0..vocab_size.min(256));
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
        let is_delicate = DELICATE.iter().any(|part| name.contains(part));
        let may_rotate = self.sources.has_integer_matmuls;
        match self.sources.quantize.filter(|_| !is_delicate) {
            Some(Quantize::Q4) if name.contains("layers.") => view.quantized(4, may_rotate),
            Some(_) => view.quantized(8, may_rotate),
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
        self.view(name, shape)?
            .values()
            .map_err(|error| self.failed(error))
    }

    pub fn store(&self, values: Vec<f32>, rows: usize) -> S::Values {
        let columns = values.len() / rows;
        self.storage.values(values, [rows, columns])
    }

    pub fn pack(&self, source: &dyn MatrixSource, bias: Option<Vec<f32>>) -> Result<S::Matrix> {
        self.storage
            .matrix(source, bias)
            .map_err(|error| self.failed(error))
    }

    pub fn matrix(&mut self, name: &str, shape: [usize; 2]) -> Result<S::Matrix> {
        let view = self.weights(name, &shape)?;
        self.pack(&view, None)
    }

    pub fn norm(&mut self, module: &str, width: usize) -> Result<S::Values> {
        self.norm_weight(module, width)
            .map(|weight| self.store(weight, 1))
    }

    /// A norm with a row for each residual stream.
    pub fn stream_norm(&mut self, module: &str, streams: usize) -> Result<S::Values> {
        let weight = self.norm_weight(module, streams * self.config().hidden)?;
        Ok(self.store(weight, streams))
    }

    /// A convolution that SiLU follows.
    pub fn filter(
        &mut self,
        module: &str,
        [channels, taps]: [usize; 2],
        dilation: usize,
    ) -> Result<Filter<S::Values>> {
        let by_channel = self.values(&format!("{module}.weight"), &[channels, 1, taps])?;
        let by_tap = (0..taps).flat_map(|tap| by_channel[tap..].iter().step_by(taps).copied());
        Ok(Filter {
            taps: self.store(by_tap.collect(), taps),
            dilation,
            silu: true,
        })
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
            None => match self.sources.tensors.dialect {
                Dialect::Transformers => false,
                Dialect::Mlx => self.config().mlx_adds_one == Some(true),
                Dialect::Gguf => true,
            },
        };
        if self.config().norms_add_one && !holds_one {
            weight.iter_mut().for_each(|value| *value += 1.0);
        }
        Ok(weight)
    }

    pub fn linear(&mut self, module: &str, shape: [usize; 2], has_bias: bool) -> Result<Linear<S>> {
        self.linear_rows(module, shape, has_bias, 0..shape[0])
    }

    /// The projection onto some of a module's outputs, in any order.
    pub fn linear_rows(
        &mut self,
        module: &str,
        shape: [usize; 2],
        has_bias: bool,
        rows: impl IntoIterator<Item = usize>,
    ) -> Result<Linear<S>> {
        let view = self.weights(&format!("{module}.weight"), &shape)?;
        let (rows, size) = (&Vec::from_iter(rows), self.config().heads.size);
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
            && self
                .values(&bias_name, &shape[..1])?
                .iter()
                .any(|&own| own != 0.0)
        {
            self.used.remove(&bias_name);
        }
        let bias = has_bias
            .then(|| self.values(&bias_name, &shape[..1]))
            .transpose()?;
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

    fn pack_stack(&self, sources: &[impl MatrixSource]) -> Result<ExpertStack<S>> {
        let sources: Vec<_> = sources
            .iter()
            .map(|source| source as &dyn MatrixSource)
            .collect();
        let stack = self
            .storage
            .stack(&sources)
            .map_err(|error| self.failed(error))?;
        Ok(ExpertStack::InMemory(stack.into()))
    }

    /// A matrix of each expert. Those of several types stay in memory, where a GPU gives them one.
    pub fn stack(&mut self, views: Vec<View>) -> Result<ExpertStack<S>> {
        if views
            .iter()
            .any(|view| view.weight_type() != views[0].weight_type())
        {
            return self.pack_stack(&views);
        }
        self.stack_bytes
            .push(views.len() * size_in_memory(&views[0]));
        let Some(share) = self.sources.held_experts else {
            return self.pack_stack(&views);
        };
        let (capacity, folder) = (
            (views.len() as f64 * share) as usize,
            self.sources.tensors.folder(),
        );
        let stack = OnDisk::load(self.storage, views, capacity, folder.to_owned());
        stack
            .map(ExpertStack::OnDisk)
            .map_err(|error| self.failed(error))
    }

    /// The same projection of each expert. Updates are padded with zeros to the highest rank.
    pub fn experts(
        &mut self,
        modules: &[String],
        shape: [usize; 2],
    ) -> Result<Projection<ExpertStack<S>>> {
        let views = modules
            .iter()
            .map(|module| self.weights(&format!("{module}.weight"), &shape));
        let views = views.collect::<Result<Vec<_>>>()?;
        let updates = modules
            .iter()
            .map(|module| self.update(module, shape))
            .collect::<Result<Vec<_>>>()?;
        let update = updates
            .iter()
            .flatten()
            .map(|(down, _)| down.shape()[0])
            .max()
            .map(|rank| {
                let (mut downs, mut ups) = (Vec::new(), Vec::new());
                for update in &updates {
                    let (mut wide_down, mut wide_up) = (Vec::new(), vec![0.0; shape[0] * rank]);
                    if let Some((down, up)) = update {
                        wide_down = down.values().map_err(|error| self.failed(error))?;
                        for (wide, row) in wide_up.chunks_mut(rank).zip(up.chunks(down.shape()[0]))
                        {
                            wide[..row.len()].copy_from_slice(row);
                        }
                    }
                    wide_down.resize(rank * shape[1], 0.0);
                    downs.push(Matrix::new(&wide_down, [rank, shape[1]], WeightType::F32));
                    ups.push(Matrix::new(&wide_up, [shape[0], rank], WeightType::F32));
                }
                Ok(LowRank {
                    down: self.pack_stack(&downs)?,
                    up: self.pack_stack(&ups)?,
                })
            });
        Ok(Projection {
            update: update.transpose()?,
            weights: self.stack(views)?,
        })
    }

    /// The two factors of an adapter's update, with its scale in the second.
    fn update(
        &mut self,
        module: &str,
        [outputs, inputs]: [usize; 2],
    ) -> Result<Option<(View, Vec<f32>)>> {
        let names = ["A", "B"].map(|half| format!("{module}.lora_{half}.weight"));
        let adapts = |adapter: &&Adapter| {
            names
                .iter()
                .any(|name| adapter.tensors.shape(name).is_some())
        };
        let Some(adapter) = self.sources.adapter.as_ref().filter(adapts) else {
            return Ok(None);
        };
        let (rank, scale) = adapter.rank_and_scale(module);
        let down = adapter.tensors.get(&names[0], &[rank, inputs])?;
        let up = adapter.tensors.get(&names[1], &[outputs, rank])?.values();
        let up = up.map_err(|error| unreadable(adapter.tensors.folder(), error))?;
        self.adapted.extend(names);
        Ok(Some((
            down,
            up.into_iter().map(|value| value * scale).collect(),
        )))
    }

    fn failed(&self, error: io::Error) -> Error {
        failed(self.sources.tensors.folder(), error)
    }
}

/// The error for weights of `folder` that could not be loaded.
pub(super) fn failed(folder: &Path, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::OutOfMemory => Error::new(
            ErrorKind::Device,
            "the weights do not fit in memory; use a smaller model",
        ),
        _ => unreadable(folder, error),
    }
}
