//! The angles of rotary position embeddings, plain or stretched by YaRN.
//!
//! They come from `libm`, because the system's own functions round differently from one system to
//! the next.

use std::f64::consts::TAU;

use furcate_checkpoint::settings::{flag, positive, size, unsupported};
use furcate_core::json::Json;
use furcate_core::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct Rope {
    /// Radians a position, for each pair of dimensions that turns.
    frequencies: Vec<f32>,
    /// YaRN lengthens queries and keys by this.
    magnitude: f32,
    stretched_length: usize,
}

impl Rope {
    /// `partial_share` is the usual share of a head that turns, where that may be less than all.
    pub fn parse(
        config: &Json,
        partial_share: Option<f64>,
        head_size: usize,
        trained_length: usize,
    ) -> Result<Self> {
        // A setting may stand in any of these. Users add `rope_scaling`, so that comes first.
        let nested = ["rope_scaling", "rope_parameters"].map(|key| config.get(key));
        let places = || nested.into_iter().flatten().chain([config]);
        let place = |key: &str| {
            places()
                .find(|json| json.get(key).is_some())
                .unwrap_or(config)
        };
        let number = |key: &str| place(key).optional(key, positive);

        let base = number("rope_theta")?.unwrap_or(10_000.0);
        let usual_share = partial_share.unwrap_or(1.0);
        let share = number("partial_rotary_factor")?.unwrap_or(usual_share);
        if partial_share.is_none() && share != 1.0 {
            return Err(unsupported(
                "partial_rotary_factor in this architecture",
                "remove it",
            ));
        }
        let turned = (head_size as f64 * share) as usize;
        if turned == 0 || turned > head_size || !turned.is_multiple_of(2) {
            return Err(Error::input(format!(
                "RoPE cannot turn {turned} of a head's {head_size} dimensions"
            )));
        }
        let frequency = |pair: usize| {
            let exponent = (2 * pair) as f32 / turned as f32;
            // In f64, so that the f32 is the nearest one.
            1.0 / libm::pow(f64::from(base as f32), exponent.into()) as f32
        };
        let mut rope = Self {
            frequencies: (0..turned / 2).map(frequency).collect(),
            magnitude: 1.0,
            stretched_length: 0,
        };

        let mut kinds = nested
            .into_iter()
            .flatten()
            .flat_map(|json| json.get("rope_type").or(json.get("type")));
        match kinds.next().map(Json::as_str).transpose()? {
            // On text, the three positions of a vision model are one.
            None | Some("default" | "mrope") => return Ok(rope),
            Some("yarn") => {}
            Some(other) => {
                return Err(unsupported(
                    format_args!("rope_type {other:?}"),
                    "use \"default\" or \"yarn\"",
                ));
            }
        }
        if let Some(key) = ["mscale", "mscale_all_dim"]
            .into_iter()
            .find(|key| place(key).get(key).is_some())
        {
            return Err(unsupported(
                format_args!("YaRN's {key}"),
                "set attention_factor instead",
            ));
        }
        let key = "original_max_position_embeddings";
        let original = place(key).optional(key, size)?.unwrap_or(trained_length) as f64;
        let factor = number("factor")?.unwrap_or(trained_length as f64 / original);
        let usual_magnitude = 1.0 + 0.1 * libm::log(factor).max(0.0);
        rope.magnitude = number("attention_factor")?.unwrap_or(usual_magnitude) as f32;
        rope.stretched_length = (original * factor) as usize;

        // Pairs that turn often within the original context keep their frequency, those that turn
        // rarely are slowed by the factor, and those between are blended.
        let pair_with = |turns: f64| {
            turned as f64 * libm::log(original / (turns * TAU)) / (2.0 * libm::log(base))
        };
        let mut first = pair_with(number("beta_fast")?.unwrap_or(32.0));
        let mut last = pair_with(number("beta_slow")?.unwrap_or(1.0));
        if place("truncate")
            .optional("truncate", flag)?
            .unwrap_or(true)
        {
            (first, last) = (first.floor(), last.ceil());
        }
        let (first, last) = (first.max(0.0), last.min(turned as f64 - 1.0));
        let ramp = if first == last { 0.001 } else { last - first };
        for (pair, frequency) in rope.frequencies.iter_mut().enumerate() {
            let slowed = ((pair as f64 - first) / ramp).clamp(0.0, 1.0) as f32;
            *frequency = *frequency / factor as f32 * slowed + *frequency * (1.0 - slowed);
        }
        Ok(rope)
    }

    /// Users who turn YaRN on leave `max_position_embeddings` as it was.
    pub fn context_length(&self, trained_length: usize) -> usize {
        trained_length.max(self.stretched_length)
    }

    pub fn pairs(&self) -> usize {
        self.frequencies.len()
    }

    /// Whether a dimension of a head turns by less than a radian over an agent's context.
    pub fn turns_slowly(&self, dimension: usize) -> bool {
        const LONG_CONTEXT: f32 = 16_384.0;
        dimension >= 2 * self.pairs()
            || self.frequencies[dimension % self.pairs()] * LONG_CONTEXT < 1.0
    }

    /// What undoes the turn of [`angles`](Self::angles), without YaRN's lengthening.
    pub fn inverse_angles(&self, positions: impl ExactSizeIterator<Item = usize>) -> [Vec<f32>; 2] {
        let [mut cos, mut sin] = self.angles(positions);
        cos.iter_mut().for_each(|cosine| *cosine /= self.magnitude);
        sin.iter_mut().for_each(|sine| *sine /= -self.magnitude);
        [cos, sin]
    }

    /// The cosines and the sines: a row for each position, a column for each pair.
    pub fn angles(&self, positions: impl ExactSizeIterator<Item = usize>) -> [Vec<f32>; 2] {
        let mut cos = Vec::with_capacity(positions.len() * self.pairs());
        let mut sin = Vec::with_capacity(cos.capacity());
        for position in positions {
            for frequency in &self.frequencies {
                // The product is rounded to f32, as it is in training.
                let (sine, cosine) = libm::sincosf(position as f32 * frequency);
                cos.push(cosine * self.magnitude);
                sin.push(sine * self.magnitude);
            }
        }
        [cos, sin]
    }
}
