#![doc = include_str!("../README.md")]

mod batch;
mod context;
mod drafters;
mod engine;
mod generator;
mod handle;
mod options;
mod request;
mod task;
mod tasks;
mod texts;
mod work;
mod worker;

pub use context::TaskContext;
pub use engine::Engine;
pub use furcate_batching::{
    Evaluation, JobId, Limits, Schedule, ScoreRequest, Scored, Scores, Strategy,
};
pub use furcate_core;
pub use furcate_core::{
    AnyModel, AnyState, Chat, Completion, Detail, Error, ErrorDetail, ErrorKind, Finish, GpuUsage,
    Input, Message, Parts, Piece, Prediction, Predictions, Result, Sampling, Speculation,
    StopRules, ToolCall, Usage,
};
pub use furcate_decide::{
    Answer, Candidate, DecideOptions, Decider, Layout, PromptTemplate, Question, QuestionKind,
    Readout, Reply, Request, ValueFormat,
};
pub use furcate_heads::{
    Calibration, Confusion, Coverage, Example, FitProgress, FitReport, Fitted, Heads, Pooling,
    Quality, check_examples,
};
#[doc(hidden)]
pub use furcate_model_qwen::timing;
pub use furcate_model_qwen::{
    CachedModel, Checkpoint, Device, Download, DraftHead, DraftSource, FoundDevice, KeyValueType,
    LoadOptions, Precision, Quantize, Qwen, QwenState, Verdict, cached_models,
};
pub use furcate_speculative::{
    DraftRequest, Drafter, Guess, HeadDrafter, LookupDrafter, ModelDrafter, Speculate,
    SpeculateOptions,
};
pub use furcate_state_cache::CacheStats;
pub use furcate_structured::{Constraint, Structure, ToolChoice};
pub use generator::{Event, Generator};
pub use handle::{Handle, Prepared, Ticket};
pub use options::{EngineOptions, GenerateOptions};
pub use request::{GenerateRequest, Start};
pub use task::{Prefix, Task};
pub use tasks::Decision;
pub use work::Work;
pub use worker::HandleStats;
