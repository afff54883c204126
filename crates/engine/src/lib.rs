#![doc = include_str!("../README.md")]

mod decide;
mod engine;
mod generator;
mod request;
mod work;

pub use engine::{Engine, EngineOptions};
pub use furcate_batching::{
    Evaluation, JobId, Limits, Schedule, ScoreRequest, Scored, Scores, Strategy,
};
pub use furcate_core;
pub use furcate_core::{
    Chat, Completion, Detail, Error, ErrorKind, Finish, GpuUsage, Input, Message, Piece,
    Prediction, Predictions, Result, Sampling, Speculation, StopRules, Usage,
};
pub use furcate_heads::{
    Confusion, Example, FitProgress, FitReport, Fitted, Heads, Pooling, Quality, check_examples,
};
pub use furcate_model_qwen::{
    Checkpoint, Device, Download, DraftHead, FoundDevice, KeyValueType, LoadOptions, Precision,
    Quantize, Qwen, QwenState, Verdict,
};
pub use furcate_speculative::{
    DraftRequest, Drafter, Guess, HeadDrafter, LookupDrafter, Speculate, SpeculateOptions,
};
pub use furcate_state_cache::{
    Answer, CacheStats, Candidate, DecideOptions, Decider, Layout, PromptTemplate, Question,
    QuestionKind, Readout, Reply, Request,
};
pub use generator::{Event, GenerateOptions, Generator};
pub use request::{GenerateRequest, Start};
pub use work::Work;
