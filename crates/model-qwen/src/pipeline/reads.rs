//! Reads and their readings, as messages hold them.

use std::collections::BTreeMap;

use furcate_core::{Draw, Read, Reading, Result, Sampling, Token, TokenSet};
use serde::{Deserialize, Serialize};

use super::wire_error::WireError;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum WireRead {
    LogProbs(Vec<Token>),
    TopK(usize),
    Sample(WireDraw),
    Logits,
    Hidden(usize),
}

/// The last stage samples, so that no logits have to travel.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct WireDraw {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    repetition_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    logit_bias: BTreeMap<Token, f32>,
    key: u64,
    seen: Vec<(Token, u32)>,
    allowed: Option<Vec<u32>>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum WireReading {
    Read {
        tokens: Vec<Token>,
        values: Vec<f32>,
    },
    Failed(WireError),
}

impl From<&Read> for WireRead {
    fn from(read: &Read) -> Self {
        match read {
            Read::LogProbs(tokens) => Self::LogProbs(tokens.clone()),
            Read::TopK(count) => Self::TopK(*count),
            Read::Sample(draw) => Self::Sample(draw.into()),
            Read::Logits => Self::Logits,
            Read::Hidden(layer) => Self::Hidden(*layer),
            _ => unreachable!("both crates have one version"),
        }
    }
}

impl From<WireRead> for Read {
    fn from(read: WireRead) -> Self {
        match read {
            WireRead::LogProbs(tokens) => Self::LogProbs(tokens),
            WireRead::TopK(count) => Self::TopK(count),
            WireRead::Sample(draw) => Self::Sample(draw.into()),
            WireRead::Logits => Self::Logits,
            WireRead::Hidden(layer) => Self::Hidden(layer),
        }
    }
}

impl From<&Draw> for WireDraw {
    fn from(draw: &Draw) -> Self {
        let sampling = draw.sampling();
        Self {
            temperature: sampling.temperature,
            top_k: sampling.top_k,
            top_p: sampling.top_p,
            min_p: sampling.min_p,
            repetition_penalty: sampling.repetition_penalty,
            presence_penalty: sampling.presence_penalty,
            frequency_penalty: sampling.frequency_penalty,
            logit_bias: sampling.logit_bias.clone(),
            key: draw.key(),
            seen: draw.seen().collect(),
            allowed: draw.allowed().map(|allowed| allowed.words().to_vec()),
        }
    }
}

impl From<WireDraw> for Draw {
    fn from(draw: WireDraw) -> Self {
        let mut sampling = Sampling::default();
        sampling.temperature = draw.temperature;
        sampling.top_k = draw.top_k;
        sampling.top_p = draw.top_p;
        sampling.min_p = draw.min_p;
        sampling.repetition_penalty = draw.repetition_penalty;
        sampling.presence_penalty = draw.presence_penalty;
        sampling.frequency_penalty = draw.frequency_penalty;
        sampling.logit_bias = draw.logit_bias;
        let allowed = draw.allowed.map(TokenSet::from_words);
        Self::from_parts(sampling, draw.key, draw.seen, allowed)
    }
}

impl From<Result<Reading>> for WireReading {
    fn from(reading: Result<Reading>) -> Self {
        match reading {
            Ok(Reading { tokens, values, .. }) => Self::Read { tokens, values },
            Err(error) => Self::Failed(error.into()),
        }
    }
}

impl From<WireReading> for Result<Reading> {
    fn from(wire: WireReading) -> Self {
        match wire {
            WireReading::Read { tokens, values } => {
                let mut reading = Reading::default();
                reading.tokens = tokens;
                reading.values = values;
                Ok(reading)
            }
            WireReading::Failed(error) => Err(error.into()),
        }
    }
}
