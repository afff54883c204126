//! `bench peers`: furcate, llama.cpp, OpenVINO GenAI and transformers in turn.

mod callers;
mod decisions;
mod entrants;
mod furcate;
mod llama_bench;
mod llama_server;
mod llama_tuning;
mod openvino;
mod options;
mod peer_run;
mod process;
mod prompts;
mod python;
mod recorder;
mod rounds;
mod run;
mod speculation;
mod transformers;
mod workload;

pub use self::options::{PeersOptions, SpeculationRace};
pub use self::run::peers;
pub use self::workload::PeerWorkload;
