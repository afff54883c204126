//! `furcate bench`: each benchmark's flags fill its grid.

mod batching;
mod common;
mod decode;
mod latency;
mod mtp;
mod native;
mod peers;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Questions about one text: its state computed once, against recomputation.
    #[command(after_help = "Example:\n  furcate bench native --questions 1,32")]
    Native(native::Args),
    /// Multiple choice and generation, one example at a time and in batches.
    #[command(
        after_help = "Example:\n  furcate bench batching examples/choices.jsonl --batch-sizes 4"
    )]
    Batching(batching::Args),
    /// The rate of generation, alone and in waves.
    #[command(after_help = "Example:\n  furcate bench decode --waves 8")]
    Decode(decode::Args),
    /// Generation with and without speculation, and what verifying costs.
    #[command(
        after_help = "Example:\n  furcate bench mtp --model HuggingFaceTB/SmolLM2-360M-Instruct"
    )]
    Mtp(mtp::Args),
    /// Questions about a new text and a cached one, over HTTP.
    #[command(after_help = "Example:\n  furcate bench latency --text-tokens 2048 --questions 1")]
    Latency(latency::Args),
    /// furcate, llama.cpp, OpenVINO and transformers in turn, on the same weights and threads.
    #[command(
        after_help = "Example:\n  furcate bench peers --model Q4_K_M.gguf --llama llama.cpp/build/bin"
    )]
    Peers(peers::Args),
}

pub fn run(benchmark: &Benchmark) -> anyhow::Result<()> {
    match benchmark {
        Benchmark::Native(args) => native::run(args),
        Benchmark::Batching(args) => batching::run(args),
        Benchmark::Decode(args) => decode::run(args),
        Benchmark::Mtp(args) => mtp::run(args),
        Benchmark::Latency(args) => latency::run(args),
        Benchmark::Peers(args) => peers::run(args),
    }
}
