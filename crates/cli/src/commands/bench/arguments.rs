use std::path::PathBuf;

use clap::ArgGroup;
use furcate_bench::PeerWorkload;

use crate::input::InputArgs;
use crate::model::{ModelArgs, count_up_to};
use crate::speculation::{DrafterArgs, SpeculationArgs};

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Questions about one text: its state computed once, against recomputation.
    #[command(after_help = "Example:\n  furcate bench native --questions 1,32")]
    Native {
        /// The options of a question.
        #[arg(long, value_name = "K,…", value_delimiter = ',', value_parser = count_up_to(1024))]
        options: Option<Vec<usize>>,
        /// The numbers of questions.
        #[arg(long, value_name = "M,…", value_delimiter = ',', value_parser = count_up_to(1024))]
        questions: Option<Vec<usize>>,
        /// The text's length.
        #[arg(long, value_name = "N", value_parser = count_up_to(1 << 24))]
        text_tokens: Option<usize>,
        #[command(flatten)]
        common: Common,
    },
    /// Multiple choice and generation, one example at a time and in batches.
    #[command(
        after_help = "Example:\n  furcate bench batching examples/choices.jsonl --batch-sizes 4"
    )]
    Batching {
        /// Input files of `score` or `generate` [default: a small built-in workload].
        tasks: Vec<PathBuf>,
        /// The examples to take from each file [default: 8, or 32 with --full].
        #[arg(long, value_name = "N", value_parser = count_up_to(1 << 20))]
        limit: Option<usize>,
        /// The batch sizes.
        #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = count_up_to(4096))]
        batch_sizes: Option<Vec<usize>>,
        #[command(flatten)]
        common: Common,
    },
    /// The rate of generation, alone and in waves.
    #[command(after_help = "Example:\n  furcate bench decode --waves 8")]
    Decode {
        /// Input files of `generate`, whose first records are the prompts [default: built-in ones].
        tasks: Vec<PathBuf>,
        /// The prompts to take from each file.
        #[arg(long, value_name = "N", default_value_t = 2, value_parser = count_up_to(1 << 20))]
        limit: usize,
        /// The tokens of each request.
        #[arg(long, value_name = "N", value_parser = count_up_to(1 << 20))]
        max_tokens: Option<usize>,
        /// The sizes of the waves.
        #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = count_up_to(4096))]
        waves: Option<Vec<usize>>,
        /// Measure this OpenAI-compatible server instead. --model is then a name that it knows.
        #[arg(long, conflicts_with_all = ["speculate", "drafter", "draft_depth", "adapter", "quantize", "device", "threads"])]
        url: Option<String>,
        /// That server's key.
        #[arg(long, value_name = "KEY", requires = "url")]
        api_key: Option<String>,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        speculation: SpeculationArgs,
    },
    /// Generation with and without speculation, and what verifying costs.
    #[command(
        after_help = "Example:\n  furcate bench mtp --model HuggingFaceTB/SmolLM2-360M-Instruct"
    )]
    Mtp {
        /// Input files of `generate`, whose first records are the prompts [default: built-in ones].
        tasks: Vec<PathBuf>,
        /// The prompts to take from each file.
        #[arg(long, value_name = "N", default_value_t = 2, value_parser = count_up_to(1 << 20))]
        limit: usize,
        /// The most tokens to generate for each prompt.
        #[arg(long, value_name = "N", value_parser = count_up_to(1 << 20))]
        max_tokens: Option<usize>,
        /// The widths of the verifier.
        #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = count_up_to(64))]
        widths: Option<Vec<usize>>,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        drafter: DrafterArgs,
    },
    /// Questions about a new text and a cached one, over HTTP.
    #[command(after_help = "Example:\n  furcate bench latency --text-tokens 2048 --questions 1")]
    Latency {
        /// The texts' lengths.
        #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = count_up_to(1 << 24))]
        text_tokens: Option<Vec<usize>>,
        /// The numbers of questions.
        #[arg(long, value_name = "M,…", value_delimiter = ',', value_parser = count_up_to(1024))]
        questions: Option<Vec<usize>>,
        #[command(flatten)]
        common: Common,
    },
    /// furcate, llama.cpp, OpenVINO and transformers in turn, on the same weights and threads.
    #[command(
        after_help = "Example:\n  furcate bench peers --model Q4_K_M.gguf --llama llama.cpp/build/bin",
        group = ArgGroup::new("gguf_readers").args(["llama", "openvino"]).multiple(true)
    )]
    Peers {
        /// The folder of llama-bench, llama-batched-bench and llama-server.
        #[arg(long, value_name = "DIR")]
        llama: Option<PathBuf>,
        /// The same weights for llama.cpp and OpenVINO. Of several, the fastest counts [default: the model].
        #[arg(long, value_name = "FILE", requires = "gguf_readers")]
        gguf: Vec<PathBuf>,
        /// A Python with torch and transformers.
        #[arg(long, value_name = "PROGRAM")]
        python: Option<PathBuf>,
        /// A Python with openvino-genai.
        #[arg(long, value_name = "PYTHON", conflicts_with_all = ["speculation", "decisions"])]
        openvino: Option<PathBuf>,
        /// The same weights, exported to OpenVINO's format. It runs these beside the GGUF files.
        #[arg(long, value_name = "PATH", requires = "openvino")]
        openvino_model: Vec<PathBuf>,
        /// Time only these: prompt, one-stream, eight-streams, eight-callers, width-4, context, questions.
        #[arg(long, value_name = "NAME,…", value_delimiter = ',', conflicts_with_all = ["speculation", "decisions"])]
        workloads: Vec<PeerWorkload>,
        /// Also time one stream after a prompt of N tokens [default: 4096 with --full].
        #[arg(long, value_name = "N", value_parser = count_up_to(1 << 24))]
        context: Option<usize>,
        /// Race one stream with and without speculation instead, against llama-server.
        #[arg(long, conflicts_with_all = ["python", "context", "samples"])]
        speculation: bool,
        /// Race a decision model's answers on /v1/systemone instead, against llama-server.
        #[arg(long, conflicts_with_all = ["python", "context", "speculation"])]
        decisions: bool,
        /// The draft model for llama.cpp. Of several, the fastest counts.
        #[arg(long, value_name = "FILE", requires_all = ["llama", "speculation"])]
        draft_gguf: Vec<PathBuf>,
        /// The most tokens to generate for each prompt of that race [default: 96].
        #[arg(long, value_name = "N", requires = "speculation", value_parser = count_up_to(2048))]
        max_tokens: Option<usize>,
        /// Let that race fill a JSON schema of ten short fields.
        #[arg(long, requires = "speculation", conflicts_with = "max_tokens")]
        schema: bool,
        /// The temperature of that race [default: 0].
        #[arg(long, value_name = "T", requires = "speculation")]
        temperature: Option<f32>,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        drafter: DrafterArgs,
    },
}

#[derive(clap::Args)]
pub struct Common {
    /// Run the published run's whole grid. On a CPU that can take days.
    #[arg(long)]
    pub(super) full: bool,
    /// The samples of each arm.
    #[arg(long, value_name = "N", value_parser = count_up_to(1000))]
    pub(super) samples: Option<usize>,
    /// The report's file [default: bench-NAME.json, which each run replaces].
    #[arg(long, value_name = "FILE")]
    pub(super) out: Option<PathBuf>,
    /// Overwrite the --out file.
    #[arg(long)]
    pub(super) force: bool,
    #[command(flatten)]
    pub(super) input: InputArgs,
    #[command(flatten)]
    pub(super) model: ModelArgs,
}
