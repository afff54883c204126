//! The front door to furcate: opens a model, and decides, scores and generates with it.
//!
//! ```no_run
//! use furcate_engine::{DecideOptions, Engine, EngineOptions, Question, Request, Strategy};
//!
//! let engine = Engine::open("Qwen/Qwen3-4B", &EngineOptions::default())?;
//! let decider = engine.decider(&DecideOptions::default())?;
//! let request = Request::new(
//!     "The lamp arrived in pieces. I want my money back.",
//!     [Question::choice("team", "Who should handle this?", ["returns", "sales"])],
//! );
//! let reply = engine.decide(&decider, &request, Strategy::Shared)?;
//! println!("{}", reply.answers[0].best());
//! # Ok::<(), furcate_engine::Error>(())
//! ```

mod engine;
mod generator;
mod request;

pub use engine::{Engine, EngineOptions};
pub use furcate_batching::{
    Evaluation, JobId, Limits, Schedule, ScoreRequest, Scored, Scores, Strategy,
};
pub use furcate_core::{
    Chat, Completion, Error, ErrorKind, Finish, GpuUsage, Input, Message, Piece, Result, Sampling,
    Speculation, StopRules, Usage,
};
pub use furcate_model_qwen::{
    Checkpoint, Device, Download, DraftHead, FoundDevice, LoadOptions, QwenState, Verdict,
};
pub use furcate_speculative::{
    DraftRequest, Drafter, Guess, HeadDrafter, LookupDrafter, Speculate, SpeculateOptions,
};
pub use furcate_state_cache::{
    Answer, CacheStats, DecideOptions, Decider, Layout, PromptTemplate, Question, QuestionKind,
    Readout, Reply, Request,
};
pub use generator::{Event, GenerateOptions, Generator};
pub use request::{GenerateRequest, Start};
