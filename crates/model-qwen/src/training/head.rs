//! The MTP head in Burn's own operations, which can be differentiated.

use std::collections::BTreeMap;
use std::ops::Range;

use burn_tensor::activation::{sigmoid, silu, softmax};
use burn_tensor::backend::Backend;
use burn_tensor::{Tensor, TensorData};

use super::parameters::{ATTENTION, MLP};
use crate::config::Config;

pub(super) type Rows<B> = Tensor<B, 2>;
/// Tensors by their names in the file, without `mtp.`. A matrix has a row for each input, and a norm
/// or a bias is one row.
pub(super) type Weights<B> = BTreeMap<String, Rows<B>>;

/// What the mask adds to the score of a key that a query must not see.
const MASKED: f32 = -1e30;

pub(super) fn upload<B: Backend>(values: Vec<f32>, width: usize, device: &B::Device) -> Rows<B> {
    let shape = [values.len() / width, width];
    Tensor::from_data(TensorData::new(values, shape), device)
}

pub(super) fn rms_norm<B: Backend>(x: Rows<B>, weight: Rows<B>, epsilon: f32) -> Rows<B> {
    let mean_square = (x.clone() * x.clone()).mean_dim(1);
    let scale = (mean_square + epsilon).sqrt().recip();
    x * scale * weight
}

pub(super) struct TrainableHead<'a, B: Backend> {
    pub config: &'a Config,
    pub weights: &'a Weights<B>,
}

/// The keys and values of all drafts of one depth, as `[heads, positions, head_size]`.
struct DepthCache<B: Backend> {
    /// Its first position. All depths end at the same one.
    start: usize,
    keys: Tensor<B, 3>,
    values: Tensor<B, 3>,
}

impl<B: Backend> TrainableHead<'_, B> {
    /// Drafts chains of `depth` tokens from every position from `first` on, as if each guess were right.
    ///
    /// `hidden` has the model's rows, and `embedded` the embedding of the token after each. The result
    /// has the head's rows for each depth, and each depth has one row less than the one before.
    pub fn draft_chains(
        &self,
        embedded: Rows<B>,
        hidden: Rows<B>,
        first: usize,
        depth: usize,
    ) -> Vec<Rows<B>> {
        let [end, _] = hidden.dims();
        let mut caches = Vec::new();
        let mut drafts = vec![self.forward(embedded.clone(), hidden, first..end, &mut caches)];
        for start in (first + 1..end).take(depth - 1) {
            // A deeper draft starts from the head's own row of the draft before it.
            let count = end - start;
            let hidden = drafts[drafts.len() - 1]
                .clone()
                .detach()
                .narrow(0, 0, count);
            let embedded = embedded.clone().narrow(0, start, count);
            drafts.push(self.forward(embedded, hidden, start..end, &mut caches));
        }
        drafts
    }

    /// Drafts one deeper than `caches` at `query_positions`, and adds its own cache. The inputs end at
    /// the last of those positions, and may start before the first.
    fn forward(
        &self,
        embedded: Rows<B>,
        hidden: Rows<B>,
        query_positions: Range<usize>,
        caches: &mut Vec<DepthCache<B>>,
    ) -> Rows<B> {
        let [rows, _] = hidden.dims();
        let query_count = query_positions.len();
        let embedded = self.norm("pre_fc_norm_embedding", embedded);
        let hidden = self.norm("pre_fc_norm_hidden", hidden);
        let x = self.linear("fc", Tensor::cat(vec![embedded, hidden], 1));

        let normed = self.norm("layers.0.input_layernorm", x.clone());
        let attended = self.attention(normed, query_positions, caches);
        let x = x.narrow(0, rows - query_count, query_count) + attended;

        let normed = self.norm("layers.0.post_attention_layernorm", x.clone());
        let gate = self.linear(&format!("{MLP}.gate_proj"), normed.clone());
        let up = self.linear(&format!("{MLP}.up_proj"), normed);
        let x = x + self.linear(&format!("{MLP}.down_proj"), silu(gate) * up);
        self.norm("norm", x)
    }

    fn linear(&self, module: &str, x: Rows<B>) -> Rows<B> {
        let output = x.matmul(self.weights[&format!("{module}.weight")].clone());
        match self.weights.get(&format!("{module}.bias")) {
            Some(bias) => output + bias.clone(),
            None => output,
        }
    }

    /// A norm that the model does not have changes nothing.
    fn norm(&self, module: &str, x: Rows<B>) -> Rows<B> {
        match self.weights.get(&format!("{module}.weight")) {
            Some(weight) => rms_norm(x, weight.clone(), self.config.epsilon),
            None => x,
        }
    }

    fn attention(
        &self,
        x: Rows<B>,
        query_positions: Range<usize>,
        caches: &mut Vec<DepthCache<B>>,
    ) -> Rows<B> {
        let query_heads = self.config.heads.query_heads;
        let kv_heads = self.config.heads.kv_heads;
        let head_size = self.config.heads.head_size;
        let group_size = query_heads / kv_heads;
        let [rows, _] = x.dims();
        let query_count = query_positions.len();
        let key_positions = query_positions.end - rows..query_positions.end;
        let device = x.device();
        let project = |part: &str, x: Rows<B>| self.linear(&format!("{ATTENTION}.{part}"), x);

        // With gated attention, each head's query is followed by its gate.
        let query_input = x.clone().narrow(0, rows - query_count, query_count);
        let by_head: Rows<B> =
            project("q_proj", query_input).reshape([(query_count * query_heads) as i64, -1]);
        let gates = self
            .config
            .gated_attention
            .then(|| sigmoid(by_head.clone().narrow(1, head_size, head_size)));
        let queries = self.norm_and_rotate(
            "q_norm",
            by_head.narrow(1, 0, head_size),
            query_positions.clone(),
        );
        let keys = project("k_proj", x.clone()).reshape([rows * kv_heads, head_size]);
        let keys = self.norm_and_rotate("k_norm", keys, key_positions.clone());
        let values = project("v_proj", x)
            .reshape([rows, kv_heads, head_size])
            .swap_dims(0, 1);
        caches.push(DepthCache {
            start: key_positions.start,
            keys,
            values,
        });

        let keys = Tensor::cat(caches.iter().map(|cache| cache.keys.clone()).collect(), 1);
        let values = Tensor::cat(caches.iter().map(|cache| cache.values.clone()).collect(), 1);
        let cache_starts: Vec<usize> = caches.iter().map(|cache| cache.start).collect();
        let [_, key_count, _] = keys.dims();
        let mask = upload::<B>(
            chain_mask(query_positions, &cache_starts),
            key_count,
            &device,
        );
        let mask = mask.repeat_dim(0, group_size);

        let queries = (queries / (head_size as f32).sqrt()).reshape([
            kv_heads,
            group_size * query_count,
            head_size,
        ]);
        let scores = queries.matmul(keys.transpose()) + mask.unsqueeze();
        let mut attended = softmax(scores, 2)
            .matmul(values)
            .reshape([query_heads, query_count, head_size])
            .swap_dims(0, 1)
            .reshape([query_count * query_heads, head_size]);
        if let Some(gates) = gates {
            attended = attended * gates;
        }
        project(
            "o_proj",
            attended.reshape([query_count, query_heads * head_size]),
        )
    }

    /// Takes a row for each head of each position, and returns `[heads, positions, head_size]`.
    fn norm_and_rotate(&self, norm: &str, x: Rows<B>, positions: Range<usize>) -> Tensor<B, 3> {
        let [rows, head_size] = x.dims();
        let count = positions.len();
        let pairs = self.config.rope.pairs();
        let tables = self.config.rope.tables(positions.map(Into::into));
        let cos = upload::<B>(tables.cos, pairs, &x.device()).unsqueeze::<3>();
        let sin = upload::<B>(tables.sin, pairs, &x.device()).unsqueeze::<3>();

        let x = self.norm(&format!("{ATTENTION}.{norm}"), x);
        let x = x.reshape([count, rows / count, head_size]).swap_dims(0, 1);
        let first = x.clone().narrow(2, 0, pairs);
        let second = x.clone().narrow(2, pairs, pairs);
        let mut parts = vec![
            first.clone() * cos.clone() - second.clone() * sin.clone(),
            second * cos + first * sin,
        ];
        if head_size > 2 * pairs {
            parts.push(x.narrow(2, 2 * pairs, head_size - 2 * pairs));
        }
        Tensor::cat(parts, 2)
    }
}

/// A row for each query of the deepest draft, and a column for each key of each depth. A draft sees
/// the true history up to where its chain began, and then that chain's one key at each depth.
fn chain_mask(query_positions: Range<usize>, cache_starts: &[usize]) -> Vec<f32> {
    let query_depth = cache_starts.len() - 1;
    let end = query_positions.end;
    let mut mask = Vec::new();
    for query in query_positions {
        for (depth, &start) in cache_starts.iter().enumerate() {
            let chain_position = query + depth - query_depth;
            for key in start..end {
                let is_seen = key == chain_position || (depth == 0 && key < chain_position);
                mask.push(if is_seen { 0.0 } else { MASKED });
            }
        }
    }
    mask
}
