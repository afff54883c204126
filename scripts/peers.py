"""Times furcate against llama.cpp and transformers, in turns, and prints each ratio of medians.

Run it with a Python that has torch and transformers, after `cargo build --release`.
"""

import argparse
import copy
import json
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

TEXT_TOKENS, QUESTIONS, QUESTION_TOKENS, NEW_TOKENS, STREAMS = 256, 32, 34, 48, 8
# Each workload's rates, by contender and settings.
Rates = dict[tuple[str, str], float]


def output(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, capture_output=True, text=True).stdout


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


class Contest:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        torch.set_num_threads(options.threads)
        torch.set_grad_enabled(False)
        if {"questions", "choices"} & set(options.workloads):
            self.model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)

    def furcate(self, *arguments: object) -> str:
        return output(self.options.furcate, *arguments, "--model", self.options.model, "--threads", self.options.threads)

    def bench(self, *arguments: object) -> str:
        with tempfile.TemporaryDirectory() as folder:
            self.furcate("bench", *arguments, "--samples", 1, "--out", f"{folder}/report")
            return Path(folder, "report").read_text()

    def llama(self, workload: str, program: str, arguments: list[object], field: str) -> Rates:
        rates = {}
        for file in self.options.gguf:
            for flash in ("on", "off"):
                command = [self.options.llama / program, "-m", file, "-t", self.options.threads, "-fa", flash]
                lines = output(*command, *arguments).splitlines()
                result = json.loads(next(line for line in lines if line.startswith("{")))
                rates[workload, f"llama.cpp {file.stem}, flash attention {flash}"] = result[field]
        return rates

    def prompt(self) -> Rates:
        report = json.loads(self.bench("native", "--questions", 1))
        rate = TEXT_TOKENS / report["native"][str(TEXT_TOKENS)]["4"]["native"][0]["t_state_ms"] * 1e3
        ours = {("prompt", "furcate"): rate, ("peak GFLOP/s", "furcate"): report["machine"]["multiply_add_gflops"]}
        return ours | self.llama("prompt", "llama-bench", ["-p", TEXT_TOKENS, "-n", 0, "-r", 1, "-o", "jsonl"], "avg_ts")

    def streams(self) -> Rates:
        report = self.bench("decode", "--speculate", "off", "--waves", STREAMS, "--max-tokens", NEW_TOKENS)
        lines = [json.loads(line) for line in report.splitlines()]
        batched: list[object] = ["-npp", 40, "-ntg", NEW_TOKENS, "-npl", STREAMS, "-c", 2048, "--output-format", "jsonl"]
        return {
            ("one stream", "furcate"): statistics.median(line["decode_tps"] for line in lines if "rep" in line),
            ("eight streams", "furcate"): lines[-1]["combined_decode_tps"],
            ("bandwidth GB/s", "furcate"): lines[-1]["machine"]["memory_gb_per_s"],
            **self.llama("one stream", "llama-bench", ["-p", 0, "-n", NEW_TOKENS, "-r", 1, "-o", "jsonl"], "avg_ts"),
            **self.llama("eight streams", "llama-batched-bench", batched, "speed_tg"),
        }

    def questions(self) -> Rates:
        """One text with many questions. transformers reads the text once, and copies its cache."""
        text, questions = torch.randint(1000, (1, TEXT_TOKENS)), torch.randint(1000, (QUESTIONS, QUESTION_TOKENS))

        def answer(rows: int) -> None:
            cache = self.model(text, logits_to_keep=1).past_key_values
            for batch in questions.split(rows):
                copied = copy.deepcopy(cache)
                copied.batch_repeat_interleave(rows)
                self.model(batch, past_key_values=copied, logits_to_keep=1).logits.log_softmax(-1)

        cell = json.loads(self.bench("native", "--questions", QUESTIONS))["native"][str(TEXT_TOKENS)]["4"]
        ours, recomputed = (QUESTIONS / cell[arm][0]["t_queries_ms"] * 1e3 for arm in ("native", "b_batched"))
        theirs = {("questions", f"transformers, {rows} rows"): QUESTIONS / seconds(answer, rows) for rows in (8, 32)}
        return {("questions", "furcate"): ours, ("questions", "b_batched"): recomputed, **theirs}

    def choices(self) -> Rates:
        """Multiple-choice records. furcate's time includes loading the model."""
        lines = [line for task in self.options.tasks for line in task.read_text().splitlines()[: self.options.limit]]

        def padded(size: int) -> None:
            rows = [
                (self.tokenizer(record["context"] + choice).input_ids, len(self.tokenizer(record["context"]).input_ids))
                for record in map(json.loads, lines)
                for choice in record["choices"]
            ]
            rows.sort(key=lambda row: -len(row[0]))
            for start in range(0, len(rows), size):
                batch = rows[start : start + size]
                ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(ids[:-1]) for ids, _ in batch], batch_first=True)
                for hidden, (tokens, context) in zip(self.model.model(ids, use_cache=False)[0], batch, strict=True):
                    self.model.lm_head(hidden[context - 1 : len(tokens) - 1]).log_softmax(-1)

        with tempfile.NamedTemporaryFile("w") as file:
            print(*lines, sep="\n", file=file, flush=True)
            ours = len(lines) / seconds(self.furcate, "score", file.name)
        theirs = {("choices", f"transformers, {size} rows"): len(lines) / seconds(padded, size) for size in (4, 8, 16)}
        return {("choices", "furcate"): ours, **theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=["prompt", "streams", "questions", "choices"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--furcate", type=Path, default="target/release/furcate")
    parser.add_argument("--llama", type=Path, help="the folder of llama-bench and llama-batched-bench")
    parser.add_argument("--gguf", type=Path, nargs="*", default=[], help="the same weights, for llama.cpp")
    parser.add_argument("--tasks", type=Path, nargs="*", default=[], help="input files of `furcate score`")
    parser.add_argument("--limit", type=int, default=4, help="the records to take from each task")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    contest: Any = Contest(options)
    samples = defaultdict(list)
    for workload in options.workloads * options.rounds:
        for key, rate in getattr(contest, workload)().items():
            samples[key].append(rate)
    for (workload, contender), rates in sorted(samples.items()):
        middle, ours = statistics.median(rates), statistics.median(samples[workload, "furcate"])
        spread = f"{min(rates):.2f} to {max(rates):.2f}"
        print(f"{workload:15} {contender:40} {middle:8.2f}/s  ({spread})  furcate is {ours / middle:.2f}x")


if __name__ == "__main__":
    main()
