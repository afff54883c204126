//! Llama in plain Burn, as anyone would write it. It knows nothing of forests.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;

use burn_flex::Flex;
use burn_tensor::activation::{silu, softmax};
use burn_tensor::{Int, Tensor, TensorData};
use furcate_core::step::{Step, StepModel};
use furcate_core::{ModelInfo, Result, Token};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

type Matrix = Tensor<Flex, 2>;
/// Heads, positions, and a head's dimensions.
type Heads = Tensor<Flex, 3>;

#[derive(Deserialize)]
struct Config {
    vocab_size: usize,
    hidden_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    max_position_embeddings: usize,
    rms_norm_eps: f32,
    rope_theta: f32,
}

pub struct Llama {
    config: Config,
    /// By their names in the checkpoint. A vector is a matrix of one row.
    weights: HashMap<String, Matrix>,
}

/// A layer has no entry until a token is read.
#[derive(Clone, Default)]
pub struct KvCache {
    len: usize,
    layers: HashMap<usize, KeysAndValues>,
}

#[derive(Clone)]
struct KeysAndValues {
    keys: Heads,
    values: Heads,
}

impl Llama {
    pub fn load(folder: &Path) -> Result<Self, Box<dyn Error>> {
        let config = serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?;
        let bytes = std::fs::read(folder.join("model.safetensors"))?;
        let mut weights = HashMap::new();
        for (name, tensor) in SafeTensors::deserialize(&bytes)?.iter() {
            let data = tensor.data();
            let values: Vec<f32> = match tensor.dtype() {
                Dtype::BF16 => data
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&bytes| half::bf16::from_le_bytes(bytes).into())
                    .collect(),
                Dtype::F16 => data
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&bytes| half::f16::from_le_bytes(bytes).into())
                    .collect(),
                Dtype::F32 => data
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&bytes| f32::from_le_bytes(bytes))
                    .collect(),
                other => return Err(format!("{name} has the type {other}").into()),
            };
            let width = tensor.shape()[tensor.shape().len() - 1];
            let shape = [values.len() / width, width];
            weights.insert(
                name.trim_start_matches("model.").to_owned(),
                matrix(values, shape),
            );
        }
        Ok(Self { config, weights })
    }

    fn head_size(&self) -> usize {
        self.config.hidden_size / self.config.num_attention_heads
    }

    fn weight(&self, module: &str) -> Matrix {
        self.weights[&format!("{module}.weight")].clone()
    }

    fn linear(&self, module: &str, input: Matrix) -> Matrix {
        let output = input.matmul(self.weight(module).transpose());
        match self.weights.get(&format!("{module}.bias")) {
            Some(bias) => output + bias.clone(),
            None => output,
        }
    }

    fn rms_norm(&self, module: &str, input: Matrix) -> Matrix {
        let mean_square = (input.clone() * input.clone()).mean_dim(1);
        input / (mean_square + self.config.rms_norm_eps).sqrt() * self.weight(module)
    }

    fn mlp(&self, layer: usize, input: Matrix) -> Matrix {
        let gate = self.linear(&format!("layers.{layer}.mlp.gate_proj"), input.clone());
        let up = self.linear(&format!("layers.{layer}.mlp.up_proj"), input);
        self.linear(&format!("layers.{layer}.mlp.down_proj"), silu(gate) * up)
    }

    /// The projections take the rows of all sequences at once. Only attention takes each alone.
    fn attention(&self, layer: usize, input: Matrix, steps: &mut [Step<'_, KvCache>]) -> Matrix {
        let project =
            |name: &str| self.linear(&format!("layers.{layer}.self_attn.{name}"), input.clone());
        let all_queries = project("q_proj");
        let all_keys = project("k_proj");
        let all_values = project("v_proj");

        let mut outputs = Vec::new();
        let mut first_row = 0;
        for step in steps {
            let rows = step.tokens.len();
            let position = step.cache.len;
            let heads = |all: &Matrix| self.split_heads(all.clone().narrow(0, first_row, rows));
            let queries = self.rotate(heads(&all_queries), position);
            let mut keys = self.rotate(heads(&all_keys), position);
            let mut values = heads(&all_values);
            if let Some(earlier) = step.cache.layers.remove(&layer) {
                keys = Tensor::cat(vec![earlier.keys, keys], 1);
                values = Tensor::cat(vec![earlier.values, values], 1);
            }
            let cached = KeysAndValues { keys, values };
            outputs.push(self.attend(queries, cached.clone()));
            step.cache.layers.insert(layer, cached);
            first_row += rows;
        }
        self.linear(
            &format!("layers.{layer}.self_attn.o_proj"),
            Tensor::cat(outputs, 0),
        )
    }

    fn split_heads(&self, rows: Matrix) -> Heads {
        let [count, width] = rows.dims();
        rows.reshape([count, width / self.head_size(), self.head_size()])
            .swap_dims(0, 1)
    }

    /// RoPE, for rows that start at `first_position`.
    fn rotate(&self, heads: Heads, first_position: usize) -> Heads {
        let [_, rows, size] = heads.dims();
        let half = size / 2;
        let mut angles = Vec::new();
        for position in first_position..first_position + rows {
            let wavelength = |pair: usize| self.config.rope_theta.powf(pair as f32 / half as f32);
            angles.extend((0..half).map(|pair| position as f32 / wavelength(pair)));
        }
        let angles: Heads = matrix(angles, [rows, half]).unsqueeze();
        let cos = angles.clone().cos();
        let sin = angles.sin();
        let first = heads.clone().narrow(2, 0, half);
        let second = heads.narrow(2, half, half);
        let new_first = first.clone() * cos.clone() - second.clone() * sin.clone();
        let new_second = second * cos + first * sin;
        Tensor::cat(vec![new_first, new_second], 2)
    }

    /// Causal attention. The queries are those of the cache's last positions.
    fn attend(&self, queries: Heads, cached: KeysAndValues) -> Matrix {
        let [heads, rows, size] = queries.dims();
        let [kv_heads, positions, _] = cached.keys.dims();
        // The heads that share keys are stacked, so that the keys need no copies.
        let group = heads / kv_heads;
        let queries = queries.reshape([kv_heads, group * rows, size]);
        let mut mask = Vec::new();
        for stacked_row in 0..group * rows {
            let last_visible = positions - rows + stacked_row % rows;
            mask.extend((0..positions).map(|key| {
                if key <= last_visible {
                    0.0
                } else {
                    f32::NEG_INFINITY
                }
            }));
        }
        let mask: Heads = matrix(mask, [group * rows, positions]).unsqueeze();
        let scores = queries.matmul(cached.keys.transpose()) / (size as f32).sqrt() + mask;
        let mixed = softmax(scores, 2).matmul(cached.values);
        mixed
            .reshape([heads, rows, size])
            .swap_dims(0, 1)
            .reshape([rows, heads * size])
    }
}

impl StepModel for Llama {
    type Cache = KvCache;

    fn info(&self) -> ModelInfo {
        let config = &self.config;
        let mut info = ModelInfo::new("llama", config.vocab_size, config.max_position_embeddings);
        let key_bytes = config.num_key_value_heads * self.head_size() * size_of::<f32>();
        info.state_token_bytes = config.num_hidden_layers * 2 * key_bytes;
        info
    }

    fn empty_cache(&self) -> KvCache {
        KvCache::default()
    }

    fn step(&self, cache: KvCache, tokens: &[Token]) -> Result<(Vec<f32>, KvCache)> {
        Ok(self.step_batch(vec![Step { cache, tokens }])?.remove(0))
    }

    fn step_batch(&self, mut steps: Vec<Step<'_, KvCache>>) -> Result<Vec<(Vec<f32>, KvCache)>> {
        let tokens = steps.iter().flat_map(|step| step.tokens);
        let ids: Vec<i32> = tokens.map(|&token| token as i32).collect();
        let ids = Tensor::<Flex, 1, Int>::from_ints(&ids[..], &Default::default());

        let mut hidden = self.weight("embed_tokens").select(0, ids);
        for layer in 0..self.config.num_hidden_layers {
            let normed = self.rms_norm(&format!("layers.{layer}.input_layernorm"), hidden.clone());
            hidden = hidden + self.attention(layer, normed, &mut steps);
            let normed = self.rms_norm(
                &format!("layers.{layer}.post_attention_layernorm"),
                hidden.clone(),
            );
            hidden = hidden + self.mlp(layer, normed);
        }
        let is_tied = !self.weights.contains_key("lm_head.weight");
        let output = if is_tied { "embed_tokens" } else { "lm_head" };
        let logits = self
            .linear(output, self.rms_norm("norm", hidden))
            .into_data();

        let mut logits = logits.iter::<f32>();
        let mut results = Vec::new();
        for Step { mut cache, tokens } in steps {
            cache.len += tokens.len();
            let count = tokens.len() * self.config.vocab_size;
            results.push((logits.by_ref().take(count).collect(), cache));
        }
        Ok(results)
    }

    fn truncate(cache: &KvCache, len: usize) -> Option<KvCache> {
        let mut layers = HashMap::new();
        // Burn has no tensors without elements.
        if len > 0 {
            for (&layer, cached) in &cache.layers {
                let keys = cached.keys.clone().narrow(1, 0, len);
                let values = cached.values.clone().narrow(1, 0, len);
                layers.insert(layer, KeysAndValues { keys, values });
            }
        }
        Some(KvCache { len, layers })
    }
}

fn matrix(values: Vec<f32>, shape: [usize; 2]) -> Matrix {
    Tensor::from_data(TensorData::new(values, shape), &Default::default())
}
