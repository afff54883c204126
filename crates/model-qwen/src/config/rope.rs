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
    /// Radians for each position, for each pair of dimensions that rotates.
    frequencies: Vec<f32>,
    /// YaRN scales queries and keys by this.
    attention_factor: f32,
    /// The context length that YaRN gives, or zero without YaRN.
    stretched_length: usize,
    /// With M-RoPE, how many pairs turn with the time, the row and the column of an image's token.
    sections: Option<[usize; 3]>,
}

/// A position of M-RoPE. For text its three parts are equal, which gives plain RoPE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RopePosition {
    pub time: usize,
    pub row: usize,
    pub column: usize,
}

impl From<usize> for RopePosition {
    fn from(position: usize) -> Self {
        Self {
            time: position,
            row: position,
            column: position,
        }
    }
}

/// Each table has a row for each position, and a column for each pair of dimensions.
pub(crate) struct RopeTables {
    pub cos: Vec<f32>,
    pub sin: Vec<f32>,
}

/// The objects of a config in which a RoPE setting may stand.
struct RopeSettings<'a> {
    /// Users add `rope_scaling` to a config, so it comes before `rope_parameters`.
    nested: Vec<&'a Json>,
    config: &'a Json,
}

impl<'a> RopeSettings<'a> {
    fn new(config: &'a Json) -> Self {
        let nested = ["rope_scaling", "rope_parameters"]
            .into_iter()
            .filter_map(|key| config.get(key));
        Self {
            nested: nested.collect(),
            config,
        }
    }

    /// The object to read `key` from.
    fn object_with(&self, key: &str) -> &'a Json {
        self.nested
            .iter()
            .find(|json| json.get(key).is_some())
            .unwrap_or(&self.config)
    }

    fn number_or(&self, key: &str, default: f64) -> Result<f64> {
        Ok(self
            .object_with(key)
            .optional(key, positive)?
            .unwrap_or(default))
    }

    fn rope_type(&self) -> Result<Option<&'a str>> {
        let name = self
            .nested
            .iter()
            .find_map(|json| json.get("rope_type").or(json.get("type")));
        name.map(Json::as_str).transpose()
    }
}

impl Rope {
    /// `default_partial_factor` is the share of a head that rotates unless the config says otherwise.
    /// It is `None` for a family that always rotates whole heads.
    pub fn parse(
        config: &Json,
        default_partial_factor: Option<f64>,
        head_size: usize,
        trained_length: usize,
    ) -> Result<Self> {
        let settings = RopeSettings::new(config);
        let theta = settings.number_or("rope_theta", 10_000.0)?;
        let partial_factor = settings.number_or(
            "partial_rotary_factor",
            default_partial_factor.unwrap_or(1.0),
        )?;
        if default_partial_factor.is_none() && partial_factor != 1.0 {
            return Err(unsupported(
                "partial_rotary_factor in this architecture",
                "remove it",
            ));
        }
        let rotary_dims = (head_size as f64 * partial_factor) as usize;
        if rotary_dims == 0 || rotary_dims > head_size || !rotary_dims.is_multiple_of(2) {
            return Err(Error::input(format!(
                "RoPE cannot turn {rotary_dims} of a head's {head_size} dimensions"
            )));
        }
        let frequency = |pair: usize| {
            let exponent = (2 * pair) as f32 / rotary_dims as f32;
            // The power is taken in f64, so that the f32 is the nearest one.
            1.0 / libm::pow(f64::from(theta as f32), exponent.into()) as f32
        };
        let mut rope = Self {
            frequencies: (0..rotary_dims / 2).map(frequency).collect(),
            attention_factor: 1.0,
            stretched_length: 0,
            sections: None,
        };
        match settings.rope_type()? {
            None | Some("default" | "mrope") => {}
            Some("yarn") => rope.apply_yarn(&settings, theta, trained_length)?,
            Some(other) => {
                return Err(unsupported(
                    format_args!("rope_type {other:?}"),
                    "use \"default\" or \"yarn\"",
                ));
            }
        }
        Ok(rope)
    }

    /// Turns M-RoPE on.
    pub fn read_sections(&mut self, config: &Json, default: [usize; 3]) -> Result<()> {
        let key = "mrope_section";
        let object = RopeSettings::new(config).object_with(key);
        let sections = object.optional(key, |sections| sections.to("three counts"))?;
        self.sections = Some(sections.unwrap_or(default));
        Ok(())
    }

    pub fn has_sections(&self) -> bool {
        self.sections.is_some()
    }

    /// The part of a position that turns a pair. The three take turns, until one has its count.
    fn part_of(&self, position: RopePosition, pair: usize) -> usize {
        let [_, row_pairs, column_pairs] = self.sections.unwrap_or_default();
        match (pair % 3, pair / 3) {
            (1, turn) if turn < row_pairs => position.row,
            (2, turn) if turn < column_pairs => position.column,
            _ => position.time,
        }
    }

    fn apply_yarn(
        &mut self,
        settings: &RopeSettings,
        theta: f64,
        trained_length: usize,
    ) -> Result<()> {
        for key in ["mscale", "mscale_all_dim"] {
            if settings.object_with(key).get(key).is_some() {
                return Err(unsupported(
                    format_args!("YaRN's {key}"),
                    "set attention_factor instead",
                ));
            }
        }
        let key = "original_max_position_embeddings";
        let original_length = settings
            .object_with(key)
            .optional(key, size)?
            .unwrap_or(trained_length) as f64;
        let factor = settings.number_or("factor", trained_length as f64 / original_length)?;
        let default_attention_factor = 1.0 + 0.1 * libm::log(factor).max(0.0);
        self.attention_factor =
            settings.number_or("attention_factor", default_attention_factor)? as f32;
        self.stretched_length = (original_length * factor) as usize;

        // Pairs that rotate often within the original context keep their frequency, those that
        // rotate rarely are slowed by the factor, and those on the ramp between are blended.
        let rotary_dims = (2 * self.pairs()) as f64;
        let pair_with_rotations = |rotations: f64| {
            rotary_dims * libm::log(original_length / (rotations * TAU)) / (2.0 * libm::log(theta))
        };
        let mut ramp_start = pair_with_rotations(settings.number_or("beta_fast", 32.0)?);
        let mut ramp_end = pair_with_rotations(settings.number_or("beta_slow", 1.0)?);
        let truncate = settings
            .object_with("truncate")
            .optional("truncate", flag)?;
        if truncate.unwrap_or(true) {
            ramp_start = ramp_start.floor();
            ramp_end = ramp_end.ceil();
        }
        ramp_start = ramp_start.max(0.0);
        ramp_end = ramp_end.min(rotary_dims - 1.0);
        // transformers avoids a division by zero with the same small length.
        let ramp_length = if ramp_start == ramp_end {
            0.001
        } else {
            ramp_end - ramp_start
        };
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let slowed = ((pair as f64 - ramp_start) / ramp_length).clamp(0.0, 1.0) as f32;
            *frequency = *frequency / factor as f32 * slowed + *frequency * (1.0 - slowed);
        }
        Ok(())
    }

    /// The longer of YaRN's length and the config's. Users who turn YaRN on leave
    /// `max_position_embeddings` as it was.
    pub fn context_length(&self, trained_length: usize) -> usize {
        trained_length.max(self.stretched_length)
    }

    /// How many pairs of a head's dimensions rotate.
    pub fn pairs(&self) -> usize {
        self.frequencies.len()
    }

    /// Whether a dimension of a head rotates by less than a radian over a long context.
    pub fn rotates_slowly(&self, dimension: usize) -> bool {
        const LONG_CONTEXT: f32 = 16_384.0;
        dimension >= 2 * self.pairs()
            || self.frequencies[dimension % self.pairs()] * LONG_CONTEXT < 1.0
    }

    /// The tables that rotate a row by its position.
    pub fn tables(&self, positions: impl ExactSizeIterator<Item = RopePosition>) -> RopeTables {
        let mut cos = Vec::with_capacity(positions.len() * self.pairs());
        let mut sin = Vec::with_capacity(cos.capacity());
        for position in positions {
            for (pair, frequency) in self.frequencies.iter().enumerate() {
                let position = self.part_of(position, pair);
                // The angle is rounded to f32, as it is in training.
                let (sine, cosine) = libm::sincosf(position as f32 * frequency);
                cos.push(cosine * self.attention_factor);
                sin.push(sine * self.attention_factor);
            }
        }
        RopeTables { cos, sin }
    }

    /// The tables that undo the rotation of [`tables`](Self::tables), without YaRN's scaling.
    pub fn inverse_tables(
        &self,
        positions: impl ExactSizeIterator<Item = RopePosition>,
    ) -> RopeTables {
        let mut tables = self.tables(positions);
        for cosine in &mut tables.cos {
            *cosine /= self.attention_factor;
        }
        for sine in &mut tables.sin {
            *sine /= -self.attention_factor;
        }
        tables
    }
}
