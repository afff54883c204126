//! Takes tensors by name and shape. The same code first runs without reading any weights, to
//! check a checkpoint and to measure it.

use std::cell::Cell;
use std::collections::HashSet;
use std::io;

use furcate_core::{Error, ErrorKind, Result};
use furcate_kernels::{Kernels, Matrix, MatrixSource, Rows, Selected, WeightType};

use super::Weights;
use super::linear::{Linear, LowRank, Projection};
use crate::Quantize;
use crate::adapter::{self, Adapter};
use crate::config::{Config, Family};
use crate::files::{damaged, unreadable};
use crate::head::{self, HeadSource};
use crate::tensors::{Dialect, Tensors, View, companions};

/// Parts of a checkpoint that text need not go through.
const SKIPPED_PREFIXES: [&str; 3] = ["visual.", "vision_tower.", head::PREFIX];

/// What a decoder is made from.
pub(crate) struct Sources {
    pub config: Config,
    pub tensors: Tensors,
    pub adapter: Option<Adapter>,
    pub head: Option<HeadSource>,
    pub quantize: Option<Quantize>,
}

/// Where weights go.
pub(super) trait Storage {
    type Matrix;
    type Stack;
    type Values;
    type Pool: Default;

    fn stack(&self, sources: &[&dyn MatrixSource]) -> io::Result<Self::Stack>;

    fn matrix(&self, source: &dyn MatrixSource, bias: Option<Vec<f32>>)
    -> io::Result<Self::Matrix>;
    fn values(&self, values: Vec<f32>, shape: [usize; 2]) -> Self::Values;
}

impl<K: Kernels> Storage for K {
    type Matrix = K::Weights;
    type Stack = K::Stack;
    type Values = Rows<K>;
    type Pool = K::Pool;

    fn stack(&self, sources: &[&dyn MatrixSource]) -> io::Result<K::Stack> {
        self.pack_stack(sources)
    }

    fn matrix(&self, source: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<K::Weights> {
        self.pack(source, bias)
    }

    fn values(&self, values: Vec<f32>, shape: [usize; 2]) -> Rows<K> {
        self.upload(values, shape)
    }
}

/// Only counts bytes.
struct Tally(Cell<usize>);

impl Storage for Tally {
    type Matrix = ();
    type Stack = ();
    type Values = ();
    type Pool = ();

    fn stack(&self, sources: &[&dyn MatrixSource]) -> io::Result<()> {
        sources.iter().try_for_each(|source| self.matrix(*source, None))
    }

    fn matrix(&self, source: &dyn MatrixSource, _: Option<Vec<f32>>) -> io::Result<()> {
        let [rows, columns] = source.shape();
        self.0.update(|bytes| bytes + rows * source.weight_type().row_bytes(columns));
        Ok(())
    }

    fn values(&self, values: Vec<f32>, _: [usize; 2]) {
        self.0.update(|bytes| bytes + size_of_val(&values[..]));
    }
}

impl Sources {
    /// The tensors that `name` is looked for among.
    fn holding(&self, name: &str) -> &Tensors {
        let file = self.head.as_ref().and_then(|head| head.file.as_ref());
        file.filter(|_| name.starts_with(head::PREFIX)).unwrap_or(&self.tensors)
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
            let modules =
                adapter.tensors.names().filter_map(|name| name.strip_suffix(".lora_A.weight"));
            let scales = modules.map(|module| adapter.rank_and_scale(module).1.to_bits().into());
            hash = scales
                .chain([adapter.tensors.fingerprint(|_| true)?])
                .fold(hash, furcate_core::random::mix);
        }
        Ok(format!("{hash:016x}"))
    }

    /// The matrix that projects onto the vocabulary, and the weight of the norm before it.
    #[cfg(feature = "unstable-training")]
    pub fn output(&self) -> Result<(View, Vec<f32>)> {
        let (tally, &Config { vocab_size, hidden, .. }) = (Tally(Cell::new(0)), &self.config);
        let mut loader = Loader::new(&tally, self);
        let name = if loader.has_own_output()? { "lm_head.weight" } else { super::EMBEDDING };
        Ok((loader.view(name, &[vocab_size, hidden])?, loader.norm_weight("norm", hidden)?))
    }

    /// Checks that every tensor is used at the right shape or knowingly skipped, and returns the
    /// size of those that are used.
    pub fn measure(&self) -> Result<usize> {
        let tally = Tally(Cell::new(0));
        let mut loader = Loader::new(&tally, self);
        Weights::load(&mut loader)?;

        let skipped = |name: &str| SKIPPED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let derived =
            |name: &str| name.starts_with("lm_head.") || name.ends_with("rotary_emb.inv_freq");
        let mut unused = self.tensors.names().filter(|name| !loader.used.contains(*name));
        if let Some(name) = unused.find(|name| !skipped(name) && !derived(name)) {
            let cause = format!(
                "the tensor {name} has no place in the model that config.json describes; \
                 the config and the weights must come from the same model"
            );
            return Err(damaged(self.tensors.folder(), cause));
        }
        let head = self.holding(head::PREFIX);
        let stray = |name: &&str| name.starts_with("mtp.layers.0.") && !loader.used.contains(*name);
        if let Some(name) = head.names().find(stray).filter(|_| self.head.is_some()) {
            let cause = format!("the tensor {name} has no place in an MTP head for this model");
            return Err(damaged(head.folder(), cause));
        }
        if let Some(Adapter { tensors, .. }) = &self.adapter {
            let adapts_skipped = |name: &str| {
                let module = name.split(".lora_").next().unwrap_or_default();
                skipped(name) && loader.has(&format!("{module}.weight"))
            };
            let mut unused = tensors.names().filter(|name| !loader.adapted.contains(*name));
            if let Some(name) = unused.find(|name| !adapts_skipped(name)) {
                let cause = format!(
                    "the tensor {name} matches no projection of this model; \
                     use the model that the adapter was trained on, or {}",
                    adapter::MERGE
                );
                return Err(damaged(tensors.folder(), cause));
            }
        }
        Ok(tally.0.get())
    }
}

pub(super) struct Loader<'a, S> {
    storage: &'a S,
    sources: &'a Sources,
    used: HashSet<String>,
    adapted: HashSet<String>,
}

impl<'a, S: Storage> Loader<'a, S> {
    pub fn new(storage: &'a S, sources: &'a Sources) -> Self {
        Self { storage, sources, used: HashSet::new(), adapted: HashSet::new() }
    }

    pub fn config(&self) -> &'a Config {
        &self.sources.config
    }

    pub fn has(&self, name: &str) -> bool {
        self.sources.holding(name).shape(name).is_some()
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
            rows.values().map_err(|error| self.failed(&error))
        };
        Ok(sample("lm_head.weight")? != sample("embed_tokens.weight")?)
    }

    pub fn view(&mut self, name: &str, shape: &[usize]) -> Result<View> {
        self.used.extend(companions(name).into_iter().chain([name.to_owned()]));
        self.sources.holding(name).get(name, shape)
    }

    /// A matrix to multiply by, quantized if that was asked for.
    pub fn weights(&mut self, name: &str, shape: &[usize]) -> Result<View> {
        // Routers and gates are small, and a slight change in them has a large effect.
        let is_delicate = ["mlp.gate.", "shared_expert_gate.", "in_proj_a.", "in_proj_b."]
            .iter()
            .any(|part| name.contains(part));
        let view = self.view(name, shape)?;
        Ok(match self.sources.quantize.filter(|_| !is_delicate) {
            Some(Quantize::Q4) if name.contains("layers.") => view.quantized(4),
            Some(_) => view.quantized(8),
            None => view,
        })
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
        self.view(name, shape)?.values().map_err(|error| self.failed(&error))
    }

    pub fn store(&self, values: Vec<f32>, rows: usize) -> S::Values {
        let columns = values.len() / rows;
        self.storage.values(values, [rows, columns])
    }

    pub fn pack(&self, source: &dyn MatrixSource, bias: Option<Vec<f32>>) -> Result<S::Matrix> {
        self.storage.matrix(source, bias).map_err(|error| self.failed(&error))
    }

    pub fn matrix(&mut self, name: &str, shape: [usize; 2]) -> Result<S::Matrix> {
        let view = self.weights(name, &shape)?;
        self.pack(&view, None)
    }

    pub fn norm(&mut self, module: &str, width: usize) -> Result<S::Values> {
        self.norm_weight(module, width).map(|weight| self.store(weight, 1))
    }

    fn norm_weight(&mut self, module: &str, width: usize) -> Result<Vec<f32>> {
        let mut weight = self.values(&format!("{module}.weight"), &[width])?;
        let holds_one = match self.head().filter(|_| module.starts_with(head::PREFIX)) {
            Some(head) => head.norms_hold_one,
            None => self.sources.tensors.dialect != Dialect::Transformers,
        };
        if self.config().family == Family::Hybrid && !holds_one {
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
        let interleaved =
            is_turned && self.config().family == Family::Llama && self.is_gguf(module);
        let place = |&row: &usize| {
            if interleaved {
                row - row % size + row % (size / 2) * 2 + row % size / (size / 2)
            } else {
                row
            }
        };
        let stored = Vec::from_iter(rows.iter().map(place));
        let bias =
            has_bias.then(|| self.values(&format!("{module}.bias"), &shape[..1])).transpose()?;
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
        self.storage.stack(&sources).map_err(|error| self.failed(&error))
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
                    wide_down = down.values().map_err(|error| self.failed(&error))?;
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
        let up = up.map_err(|error| unreadable(adapter.tensors.folder(), &error))?;
        self.adapted.extend(names);
        Ok(Some((down, up.into_iter().map(|value| value * scale).collect())))
    }

    fn failed(&self, error: &io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::OutOfMemory => Error::new(
                ErrorKind::Device,
                "the weights do not fit in memory; use a smaller model",
            ),
            _ => unreadable(self.sources.tensors.folder(), error),
        }
    }
}
