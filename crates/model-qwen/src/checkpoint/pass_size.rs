//! How large a pass on a discrete GPU is, and the scratch memory that it needs.

use furcate_core::DEFAULT_PASS_TOKENS;

use crate::config::{Config, LayerConfig, MixerConfig, MlpConfig};

/// Larger passes than this gain next to nothing.
const MAX_PASS_TOKENS: usize = 8192;
/// Scratch memory takes at most one part in this many of what is free.
const SCRATCH_SHARE: usize = 4;
/// The rows of a residual stream's width that are alive at once.
const HIDDEN_ROWS: usize = 4;
/// A scratch buffer's size is rounded up to a power of two.
const ROUNDING: usize = 2;
const FLOAT_BYTES: usize = size_of::<f32>();

/// The size of a pass on a discrete GPU.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PassSize {
    pub tokens: usize,
    /// The memory that states must leave free for its activations.
    pub scratch_bytes: usize,
}

/// The activations that a layer has for each token. Logits are not among them, because they are
/// read in chunks of one size.
#[derive(Clone, Copy, Default)]
struct Activations {
    total_floats: usize,
    /// The most that lie in one buffer.
    widest_floats: usize,
}

impl Activations {
    fn add_buffers(&mut self, widths: &[usize]) {
        for &width in widths {
            self.total_floats += width;
            self.widest_floats = self.widest_floats.max(width);
        }
    }

    /// The gate's and the up projection's results share a buffer.
    fn add_mlp(&mut self, width: usize) {
        self.add_buffers(&[2 * width, width]);
    }

    /// The mixer's buffers are kept for the next layer, so they count beside the MLP's.
    fn of(config: &Config, layer: &LayerConfig) -> Self {
        let mut activations = Self::default();
        activations.add_buffers(&[layer.stream_count() * config.hidden_size; HIDDEN_ROWS]);
        match layer.mixer {
            MixerConfig::Attention(_) => {
                let queries = config.heads.query_heads * config.heads.head_size;
                let keys_and_values = 2 * config.heads.kv_heads * config.heads.head_size;
                let gates = if config.gated_attention { queries } else { 0 };
                let projected = queries + gates + keys_and_values;
                activations.add_buffers(&[projected, keys_and_values, queries, gates]);
            }
            MixerConfig::DeltaNet(net) => {
                let (channels, values) = (net.channels(), net.value_width());
                activations.add_buffers(&[channels + values, channels, channels, values, values]);
            }
        }
        match layer.mlp {
            MlpConfig::Dense { width } => activations.add_mlp(width),
            MlpConfig::Experts(experts) => {
                let dispatched = experts.active * config.hidden_size;
                activations.add_buffers(&[experts.count, dispatched, dispatched]);
                activations.add_mlp(experts.active * experts.width);
                activations.add_mlp(experts.shared_width.unwrap_or(0));
            }
        }
        activations
    }
}

impl PassSize {
    /// Without `tokens`, this is the largest pass that suits the memory.
    pub(super) fn new(
        config: &Config,
        tokens: Option<usize>,
        free_bytes: usize,
        largest_buffer: usize,
    ) -> Self {
        let mut token_bytes = 0;
        let mut widest_bytes = 0;
        for layer in &config.layers {
            let activations = Activations::of(config, layer);
            token_bytes = token_bytes.max(activations.total_floats * FLOAT_BYTES * ROUNDING);
            widest_bytes = widest_bytes.max(activations.widest_floats * FLOAT_BYTES);
        }
        let max_scratch_bytes = free_bytes / SCRATCH_SHARE;
        let fits = |tokens: usize| {
            tokens * token_bytes <= max_scratch_bytes && tokens * widest_bytes < largest_buffer
        };
        let mut default_tokens = MAX_PASS_TOKENS;
        while default_tokens > DEFAULT_PASS_TOKENS && !fits(default_tokens) {
            default_tokens /= 2;
        }
        let tokens = tokens.unwrap_or(default_tokens);
        Self {
            tokens,
            scratch_bytes: tokens.saturating_mul(token_bytes).min(max_scratch_bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: usize = 1_000_000_000;

    fn pass(shape: &str, tokens: Option<usize>, free_bytes: usize, buffer: usize) -> PassSize {
        let config = crate::shapes::config(shape).unwrap();
        PassSize::new(&config, tokens, free_bytes, buffer)
    }

    #[test]
    fn a_pass_is_as_large_as_the_free_memory_and_the_largest_buffer_allow() {
        for (shape, free_bytes, largest_buffer, expected) in [
            ("qwen3-4b", 70 * GB, 20 * GB, 8192),
            ("qwen3-4b", 15 * GB, 6 * GB, 8192),
            ("qwen3-4b", 7 * GB, 4 * GB, 4096),
            ("qwen3-4b", GB / 10, 2 * GB, 512),
            ("qwen3-4b", 70 * GB, GB / 4, 2048),
            ("qwen3-0.6b", 6 * GB, 2 * GB, 8192),
            ("qwen3-30b-a3b", 18 * GB, 20 * GB, 4096),
            ("qwen3.6-27b", 25 * GB, 20 * GB, 4096),
        ] {
            let pass = pass(shape, None, free_bytes, largest_buffer);
            assert_eq!(pass.tokens, expected, "{shape} in {free_bytes} bytes");
            assert!(pass.scratch_bytes <= free_bytes / 4);
        }
    }

    #[test]
    fn a_size_that_is_given_holds() {
        let small = pass("qwen3-4b", Some(512), 70 * GB, 20 * GB);
        assert_eq!((small.tokens, small.scratch_bytes), (512, 211_812_352));
        let huge = pass("qwen3-4b", Some(usize::MAX), 8 * GB, GB);
        assert_eq!((huge.tokens, huge.scratch_bytes), (usize::MAX, 2 * GB));
    }
}
