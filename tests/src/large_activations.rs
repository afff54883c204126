//! Real models have activations that are far past the range of f16, as random weights never do.

use furcate_engine::Device;
use half::bf16;
use safetensors::Dtype;
use tempfile::TempDir;

use crate::support::*;

/// It takes the largest inputs of `down_proj` past a million.
const FACTOR: f32 = (1 << 22) as f32;

/// A copy of a fixture that computes the same, through much larger activations.
fn copy_with_large_activations(name: &str) -> TempDir {
    let folder = copy_fixture(name);
    edit_tensors(&folder, |name, tensor, bytes| {
        let factor = if name.ends_with("up_proj.weight") {
            FACTOR
        } else if name.ends_with("down_proj.weight") {
            1.0 / FACTOR
        } else {
            return;
        };
        match tensor.dtype {
            Dtype::F32 => {
                for value in bytes.as_chunks_mut().0 {
                    *value = (f32::from_le_bytes(*value) * factor).to_le_bytes();
                }
            }
            Dtype::BF16 => {
                for value in bytes.as_chunks_mut().0 {
                    let scaled = bf16::from_le_bytes(*value).to_f32() * factor;
                    *value = bf16::from_f32(scaled).to_le_bytes();
                }
            }
            other => panic!("{name} is in {other:?}"),
        }
    });
    folder
}

/// With default settings. A power of two rounds nothing, so even the bits stay.
pub fn assert_large_activations_change_nothing(device: Device) {
    for name in ["qwen3", "qwen3-moe"] {
        let usual = open_with(name, |options| options.load.device = device);
        let folder = copy_with_large_activations(name);
        let large = open_with(folder.path(), |options| options.load.device = device);
        let tokens = Expected::of(name).tokens;
        // A GPU has other kernels for a few rows than for many.
        for tokens in [&tokens[..3], &tokens] {
            assert_eq!(
                token_log_probs(&large, tokens),
                token_log_probs(&usual, tokens),
                "{name}"
            );
        }
    }
}

#[test]
fn large_activations_change_nothing() {
    assert_large_activations_change_nothing(Device::Cpu);
}
