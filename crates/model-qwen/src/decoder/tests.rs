//! The three steps of the forward pass, called apart.

use std::sync::Arc;

use furcate_core::pass::Pass;
use furcate_core::random::Stream;
use furcate_core::{Forest, ModelInfo, Output, Read, ReadId, Result, Token};
use furcate_kernels::{Cpu, Kernels};

use super::model::Decoder;
use super::pass::{DecoderPass, GivenRows};
use super::state::DecoderState;
use crate::checkpoint::Checkpoint;
use crate::device::Device;
use crate::options::LoadOptions;
use crate::precision::KeyValueType;

/// A dense model with key biases, a hybrid with an MTP head, and a Qwen4 with n-grams.
const FIXTURES: [&str; 3] = ["qwen2", "qwen3.5-mtp", "qwen4-moe"];
/// More than the Qwen4 fixture's indexer lets a query see.
const PROMPT_TOKENS: usize = 40;

type State = DecoderState<Cpu>;

struct TestModel {
    decoder: Decoder<Cpu>,
    info: ModelInfo,
}

impl TestModel {
    fn load(fixture: &str, kv_type: KeyValueType) -> Self {
        let path = format!(
            "{}/../../tests/fixtures/{fixture}",
            env!("CARGO_MANIFEST_DIR")
        );
        let mut options = LoadOptions::default();
        options.device = Device::Cpu;
        options.precision = crate::precision::Precision::F32;
        options.key_values = kv_type;
        let checkpoint = Checkpoint::open(&path, &options).unwrap();
        let kernels = Cpu::new(1)
            .unwrap()
            .with_precision(furcate_kernels::Precision::F32);
        Self {
            decoder: Decoder::load(Arc::new(kernels), &checkpoint.sources).unwrap(),
            info: checkpoint.info(),
        }
    }

    /// What is read of a prefill, and of a step of decoding from its kept state. Each pass goes
    /// through `forward`, and reads its logits and every layer's hidden state.
    fn prefill_and_decode(
        &self,
        forward: impl Fn(Pass<State>) -> Result<Output<State>>,
    ) -> Vec<f32> {
        let mut state = self.decoder.empty_state();
        let mut values = Vec::new();
        for tokens in Stream::new(0)
            .tokens(PROMPT_TOKENS + 1, 256)
            .chunks(PROMPT_TOKENS)
        {
            let mut forest = Forest::new();
            let root = forest.root(state);
            let end = forest.extend(root, tokens);
            let mut reads: Vec<ReadId> = vec![forest.read_last(end, Read::Logits)];
            for layer in 1..=self.info.layers {
                reads.push(forest.read(end, 0, Read::Hidden(layer)));
            }
            let kept = forest.keep(end);
            let mut output = forward(forest.flatten(&self.info).unwrap()).unwrap();
            for read in reads {
                values.extend(&output.reading(read).values);
            }
            state = output.take_state(kept);
        }
        values
    }

    fn whole(&self) -> Vec<f32> {
        self.prefill_and_decode(|pass| self.decoder.forward(pass))
    }

    fn forward_changed(
        &self,
        pass: Pass<State>,
        change: impl Fn(&mut DecoderPass) + Sync,
    ) -> Result<Output<State>> {
        let decoder = &self.decoder;
        let (mut pass, mut states) = decoder.prepare(pass)?;
        decoder.kernels.enter(|| {
            change(&mut pass);
            let hidden = decoder.embed(&pass);
            let hidden =
                decoder.run_layers(0..decoder.layer_count(), hidden, &pass, &mut states)?;
            Ok(decoder.read_out(hidden, &pass, states)?.into_output())
        })
    }

    fn changed(&self, change: impl Fn(&mut DecoderPass) + Sync) -> Vec<f32> {
        self.prefill_and_decode(|pass| self.forward_changed(pass, &change))
    }

    /// Gives every `step`th row, with the embedding of `token_of` its token.
    fn give_rows(&self, pass: &mut DecoderPass, step: usize, token_of: impl Fn(Token) -> Token) {
        let rows: Vec<usize> = (0..pass.tokens.len()).step_by(step).collect();
        let tokens: Vec<Token> = rows.iter().map(|&row| token_of(pass.tokens[row])).collect();
        let values = self
            .decoder
            .kernels
            .download(self.decoder.embed_tokens(&tokens, 1));
        pass.given_rows = Some(GivenRows {
            rows,
            values,
            deepstack: Vec::new(),
        });
    }
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

fn max_difference(a: &[f32], b: &[f32]) -> f32 {
    a.iter()
        .zip(b)
        .map(|(a, b)| (a - b).abs())
        .fold(0.0, f32::max)
}

#[test]
fn given_rows_that_equal_the_embeddings_give_the_bits_of_token_ids() {
    for fixture in FIXTURES {
        let model = TestModel::load(fixture, KeyValueType::Int16);
        let from_tokens = bits(&model.whole());
        for step in [1, 3] {
            let same_rows = model.changed(|pass| model.give_rows(pass, step, |token| token));
            assert!(bits(&same_rows) == from_tokens, "{fixture}, every {step}");
            let other_rows = model.changed(|pass| model.give_rows(pass, step, |token| token + 1));
            assert!(bits(&other_rows) != from_tokens, "{fixture}, every {step}");
        }
    }
}

/// RoPE is relative. So stretching the positions must change the results, and shifting them all must
/// not, beyond rounding. The second fails if attention and the indexer use different positions.
#[test]
fn rope_rotates_by_the_positions_of_the_pass_and_not_by_the_indices_of_the_cache() {
    for fixture in FIXTURES {
        // The f16 cache makes Qwen2 shift its keys, which needs the positions too.
        let kv_type = if fixture == "qwen2" {
            KeyValueType::F16
        } else {
            KeyValueType::F32
        };
        let model = TestModel::load(fixture, kv_type);
        let with_positions = |position_of: fn(usize) -> usize| {
            model.changed(|pass| {
                for position in &mut pass.positions.own {
                    *position = position_of(position.time).into();
                }
            })
        };
        let whole = model.whole();
        let stretched = max_difference(&with_positions(|index| 3 * index), &whole);
        let shifted = max_difference(&with_positions(|index| index + 101), &whole);
        assert!(stretched > 0.05, "{fixture}: {stretched}");
        assert!(
            shifted < stretched / 50.0,
            "{fixture}: {shifted} and {stretched}"
        );
    }
}
