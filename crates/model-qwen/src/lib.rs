//! Qwen2, Qwen2.5, Qwen3, Qwen3.5 to 3.8, their mixtures of experts, and plain Llama, as one
//! decoder on Burn.
//!
//! ```no_run
//! use furcate_core::{Forest, Model, Prompt, Read};
//! use furcate_model_qwen::{Checkpoint, LoadOptions};
//!
//! let options = LoadOptions::default();
//! let checkpoint = Checkpoint::open("HuggingFaceTB/SmolLM2-135M-Instruct", &options)?;
//! let model = checkpoint.load()?;
//! let tokens = checkpoint.tokenizer().encode(&Prompt::markup("The capital of France is"))?;
//!
//! let mut forest = Forest::new();
//! let root = forest.root(model.empty_state());
//! let prompt = forest.extend(root, &tokens);
//! let next = forest.read_last(prompt, Read::TopK(1));
//! println!("{}", checkpoint.tokenizer().decode(&model.forward(forest)?.reading(next).tokens)?);
//! # Ok::<(), furcate_core::Error>(())
//! ```

mod adapter;
mod check;
mod checkpoint;
mod config;
mod decoder;
mod device;
mod files;
mod head;
#[cfg(feature = "hub")]
mod hub;
mod model;
mod options;
mod rope;
mod shapes;
mod tensors;
mod text;

pub use check::Verdict;
pub use checkpoint::Checkpoint;
pub use device::{Device, FoundDevice};
pub use head::DraftHead;
pub use model::{Qwen, QwenDraft, QwenState};
pub use options::{Download, LoadOptions, available_memory};
pub use shapes::random_shapes;
