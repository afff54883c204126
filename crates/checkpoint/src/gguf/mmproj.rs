//! Tells the files that hold a vision tower by their names, as llama.cpp does.

use crate::files::is_gguf;

/// Whether a file is an `mmproj` file.
pub fn is_mmproj(name: &str) -> bool {
    is_gguf(name) && name.to_lowercase().contains("mmproj")
}

/// Of several such files, the one with the lowest rank is taken. 16 bits lose nothing, and are faster
/// than 32.
pub fn mmproj_rank(name: &str) -> usize {
    const TYPES: [&str; 3] = ["bf16", "f16", "f32"];
    let name = name.to_lowercase();
    let rank = TYPES.iter().position(|word| name.contains(word));
    rank.unwrap_or(TYPES.len())
}
