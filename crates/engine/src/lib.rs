#![doc = include_str!("../README.md")]

mod any_task;
mod batch;
mod caller;
mod context;
mod drafters;
mod engine;
mod handle;
mod held_text;
mod inboxes;
mod lineup;
mod loaded_state;
mod loader;
mod loading;
mod options;
mod record;
mod request;
pub mod settings;
mod sharing;
mod stats;
mod stepper;
mod task;
mod tasks;
mod ticket;
mod warm_up;
mod worker;

pub use context::TaskContext;
pub use engine::Engine;
pub use furcate_batching::{Evaluation, Limits, Schedule, ScoreRequest, Scored, Scores, Strategy};
pub use furcate_core;
pub use furcate_core::{
    AnyModel, AnyState, CallEvent, Chat, Completion, Detail, Error, ErrorDetail, ErrorKind, Finish,
    GpuUsage, Image, Input, Message, Parts, Piece, Prediction, Predictions, Result, Sampling,
    Speculation, StopRules, ToolCall, Usage,
};
#[doc(hidden)]
pub use furcate_decide::Extraction;
pub use furcate_decide::{
    Answer, Bounds, Candidate, DecideOptions, Decider, Layout, MinProbability, PromptTemplate,
    Question, QuestionKind, Readout, Reply, Request, ValueFormat,
};
pub use furcate_heads::{
    Calibration, Confusion, Coverage, Example, FitProgress, FitReport, Fitted, Heads, Interval,
    Lead, OptionCounts, Pooling, Quality, check_examples,
};
#[cfg(feature = "device-check")]
pub use furcate_model_qwen::Verdict;
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use furcate_model_qwen::add_package_folders;
pub use furcate_model_qwen::{
    CachedModel, Checkpoint, Device, Download, DraftHead, DraftSource, FoundDevice, KeyValueType,
    LoadOptions, Placement, Precision, Quantize, Qwen, StagePlace, cached_models,
    remove_cached_model,
};
#[doc(hidden)]
pub use furcate_model_qwen::{
    Link, Stage, available_memory, cached_model_names, short_name, timing,
};
pub use furcate_retrieval::{
    EmbedRequest, Embedder, Embedding, PoolingMode, RerankRequest, Reranker, Reranking,
};
pub use furcate_speculative::{
    DraftMemory, DraftNode, DraftRequest, Drafter, Guess, HeadDrafter, LookupDrafter, ModelDrafter,
    Speculate, SpeculateOptions,
};
pub use furcate_state_cache::{CacheStats, DiskOptions, DiskUsage, clear_disk, disk_usage};
pub use furcate_structured::{Constraint, Structure, ToolChoice};
pub use handle::Handle;
pub use held_text::HeldText;
pub use lineup::{Lineup, NamedEngine};
pub use options::{EngineOptions, GenerateOptions};
pub use request::{GenerateRequest, Start};
pub use stats::HandleStats;
pub use stepper::Stepper;
pub use task::{Prefix, Task};
pub use tasks::{
    Decision, DecisionBatch, EmbedBatch, RerankBatch, RetrievalBatch, ScoreBatch, TrieRequest,
};
pub use ticket::Ticket;

/// Runs the guide's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/adding-a-drafter.md")]
struct DrafterGuide;
