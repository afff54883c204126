//! The library crates together, on tiny checkpoints. The command's own tests are in `crates/cli`.

mod bad_checkpoints;
mod batching;
mod cache;
mod chat_templates;
mod code_map;
mod decide;
mod decisions;
mod draft_models;
mod expert_adapters;
mod experts_on_disk;
mod extraction;
mod fit_mtp;
mod formats;
mod generation;
#[cfg(feature = "wgpu")]
mod gpu;
mod handle;
mod head_files;
mod heads;
mod kv_cache;
mod misread_models;
mod own_burn_model;
mod predictions;
mod published;
mod quantized;
mod qwen4;
mod reading_reports;
mod real_weights;
mod reference;
mod reports;
mod serving;
mod serving_access;
mod serving_queue;
mod speculation;
mod structured;
mod support;
