//! The MTP head in Burn's own operations, which can be differentiated.

use std::collections::BTreeMap;
use std::ops::Range;

use burn_tensor::activation::{sigmoid, silu, softmax};
use burn_tensor::backend::Backend;
use burn_tensor::{Tensor, TensorData};

use crate::config::Config;

pub(super) type Rows<B> = Tensor<B, 2>;
/// By their names in the file, without the prefix. A matrix has a row for each input, and a norm
/// or a bias is one row.
pub(super) type Weights<B> = BTreeMap<String, Rows<B>>;

const ATTENTION: &str = "layers.0.self_attn";
const MLP: &str = "layers.0.mlp";

pub(super) fn upload<B: Backend>(values: Vec<f32>, width: usize, device: &B::Device) -> Rows<B> {
    let shape = [values.len() / width, width];
    Tensor::from_data(TensorData::new(values, shape), device)
}

/// Each weight's name, its inputs and outputs, and its values, output by output.
pub(super) type Values = Vec<(String, [usize; 2], Vec<f32>)>;

/// The name and the shape of each weight, as the config has them.
pub(super) fn shapes(config: &Config, mlp_width: usize) -> Vec<(String, [usize; 2])> {
    let (hidden, heads) = (config.hidden, config.heads);
    let (queries, keys) = (heads.query * heads.size, heads.key_value * heads.size);
    let gates = if config.gated_attention { queries } else { 0 };
    let (biased, mlp_bias) = (config.query_key_value_bias, config.mlp_bias);
    let linears = [
        ("fc".to_owned(), [2 * hidden, hidden], false),
        (
            format!("{ATTENTION}.q_proj"),
            [hidden, queries + gates],
            biased,
        ),
        (format!("{ATTENTION}.k_proj"), [hidden, keys], biased),
        (format!("{ATTENTION}.v_proj"), [hidden, keys], biased),
        (
            format!("{ATTENTION}.o_proj"),
            [queries, hidden],
            config.attention_output_bias,
        ),
        (format!("{MLP}.gate_proj"), [hidden, mlp_width], mlp_bias),
        (format!("{MLP}.up_proj"), [hidden, mlp_width], mlp_bias),
        (format!("{MLP}.down_proj"), [mlp_width, hidden], mlp_bias),
    ];
    let mut shapes = Vec::new();
    for (module, shape, has_bias) in linears {
        shapes.push((format!("{module}.weight"), shape));
        shapes.extend(has_bias.then(|| (format!("{module}.bias"), [1, shape[1]])));
    }
    let norms = [
        "pre_fc_norm_embedding",
        "pre_fc_norm_hidden",
        "layers.0.input_layernorm",
        "layers.0.post_attention_layernorm",
        "norm",
    ];
    shapes.extend(norms.map(|norm| (format!("{norm}.weight"), [1, hidden])));
    if config.query_key_norm {
        shapes.extend(
            ["q_norm", "k_norm"]
                .map(|norm| (format!("{ATTENTION}.{norm}.weight"), [1, heads.size])),
        );
    }
    shapes
}

pub(super) fn rms_norm<B: Backend>(x: Rows<B>, weight: Rows<B>, epsilon: f32) -> Rows<B> {
    let scale = ((x.clone() * x.clone()).mean_dim(1) + epsilon)
        .sqrt()
        .recip();
    x * scale * weight
}

pub(super) struct Block<'a, B: Backend> {
    pub config: &'a Config,
    pub weights: &'a Weights<B>,
}

/// The keys and the values of the drafts of one depth, by head, from a position to the last.
pub(super) struct Level<B: Backend> {
    start: usize,
    keys: Tensor<B, 3>,
    values: Tensor<B, 3>,
}

impl<B: Backend> Block<'_, B> {
    /// Drafts one deeper than `levels`, at the positions `asking`, and adds its own level.
    ///
    /// `hidden` ends at the last position. It has the trunk's rows, or else the head's own of the
    /// depth before. Each comes with the embedding of the token after it.
    pub fn forward(
        &self,
        [embedded, hidden]: [Rows<B>; 2],
        asking: Range<usize>,
        levels: &mut Vec<Level<B>>,
    ) -> Rows<B> {
        let (count, first) = (asking.len(), hidden.dims()[0] - asking.len());
        let halves = vec![
            self.norm("pre_fc_norm_embedding", embedded),
            self.norm("pre_fc_norm_hidden", hidden),
        ];
        let x = self.linear("fc", Tensor::cat(halves, 1));
        let mixed = self.attention(
            self.norm("layers.0.input_layernorm", x.clone()),
            asking,
            levels,
        );
        let x = x.narrow(0, first, count) + mixed;
        let normed = self.norm("layers.0.post_attention_layernorm", x.clone());
        let [gate, up] = ["gate_proj", "up_proj"]
            .map(|part| self.linear(&format!("{MLP}.{part}"), normed.clone()));
        self.norm(
            "norm",
            x + self.linear(&format!("{MLP}.down_proj"), silu(gate) * up),
        )
    }

    fn linear(&self, module: &str, x: Rows<B>) -> Rows<B> {
        let product = x.matmul(self.weights[&format!("{module}.weight")].clone());
        self.weights
            .get(&format!("{module}.bias"))
            .into_iter()
            .fold(product, |sum, bias| sum + bias.clone())
    }

    /// A norm that the config lacks changes nothing.
    fn norm(&self, module: &str, x: Rows<B>) -> Rows<B> {
        let weight = self.weights.get(&format!("{module}.weight"));
        weight.into_iter().fold(x, |x, weight| {
            rms_norm(x, weight.clone(), self.config.epsilon)
        })
    }

    fn attention(
        &self,
        x: Rows<B>,
        positions: Range<usize>,
        levels: &mut Vec<Level<B>>,
    ) -> Rows<B> {
        let (heads, rows, device) = (self.config.heads, x.dims()[0], x.device());
        let (size, asking, group) = (heads.size, positions.len(), heads.query / heads.key_value);
        let (first, start, end) = (rows - asking, positions.end - rows, positions.end);
        let project = |part: &str, x: Rows<B>| self.linear(&format!("{ATTENTION}.{part}"), x);
        // A gated model has each head's query and then its gate.
        let asked: Rows<B> = project("q_proj", x.clone().narrow(0, first, asking))
            .reshape([(asking * heads.query) as i64, -1]);
        let gates = (asked.dims()[1] > size).then(|| sigmoid(asked.clone().narrow(1, size, size)));
        let queries = self.turn("q_norm", asked.narrow(1, 0, size), positions.clone());
        let keys = self.turn(
            "k_norm",
            project("k_proj", x.clone()).reshape([rows * heads.key_value, size]),
            start..end,
        );
        let values = project("v_proj", x)
            .reshape([rows, heads.key_value, size])
            .swap_dims(0, 1);

        levels.push(Level {
            start,
            keys,
            values,
        });

        // A draft sees the true history up to where its chain began, and then that chain.
        let (levels, depth) = (&*levels, levels.len() - 1);
        let mask = positions.flat_map(|query| {
            levels.iter().enumerate().flat_map(move |(level, own)| {
                let last = query + level - depth;
                let is_seen = move |key| key == last || (level == 0 && key < last);
                (own.start..end).map(move |key| if is_seen(key) { 0.0 } else { -1e30 })
            })
        });
        let keys = Tensor::cat(levels.iter().map(|level| level.keys.clone()).collect(), 1);
        let values = Tensor::cat(levels.iter().map(|level| level.values.clone()).collect(), 1);
        let mask = upload::<B>(mask.collect(), keys.dims()[1], &device).repeat_dim(0, group);
        let queries =
            (queries / (size as f32).sqrt()).reshape([heads.key_value, group * asking, size]);
        let mixed = softmax(queries.matmul(keys.transpose()) + mask.unsqueeze(), 2).matmul(values);
        let mixed = mixed
            .reshape([heads.query, asking, size])
            .swap_dims(0, 1)
            .reshape([asking * heads.query, size]);
        let gated = gates.into_iter().fold(mixed, |mixed, gates| mixed * gates);
        project("o_proj", gated.reshape([asking, heads.query * size]))
    }

    /// Norms and turns rows of one head each, and sorts them by head and then position.
    fn turn(&self, norm: &str, x: Rows<B>, positions: Range<usize>) -> Tensor<B, 3> {
        let ([all, size], rows, pairs) = (x.dims(), positions.len(), self.config.rope.pairs());
        let [cos, sin] = self
            .config
            .rope
            .angles(positions)
            .map(|angles| upload::<B>(angles, pairs, &x.device()).unsqueeze::<3>());
        let x = self
            .norm(&format!("{ATTENTION}.{norm}"), x)
            .reshape([rows, all / rows, size])
            .swap_dims(0, 1);
        let [a, b] = [0, pairs].map(|start| x.clone().narrow(2, start, pairs));
        let mut parts = vec![
            a.clone() * cos.clone() - b.clone() * sin.clone(),
            b * cos + a * sin,
        ];
        parts.extend((size > 2 * pairs).then(|| x.narrow(2, 2 * pairs, size - 2 * pairs)));
        Tensor::cat(parts, 2)
    }
}
