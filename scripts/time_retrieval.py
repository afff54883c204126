"""Times embedding, reranking and batches of adapters at Qwen3-0.6B's shape, with random weights.

`make` writes the checkpoints. The other commands run the arms in turns. No text comes twice, so no cache spares an arm
more than a reranker's fixed instruction. Loading a model is not counted.
"""

import argparse
import contextlib
import json
import math
import random
import shutil
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from retrieval_fixtures import RERANKER_END, RERANKER_START, TASK, save_old_modules
from sentence_transformers import CrossEncoder, SentenceTransformer
from timing import REPOSITORY, Report, add_out_flag, manual_text, post, serving
from tokenizers import Tokenizer, processors

ADAPTERS = 8
END_TOKEN = ("<|endoftext|>", 151643)
PAIR_TEMPLATE = (
    f"{RERANKER_START}<Instruct>: {TASK}\n<Query>: {{{{ messages[0].content }}}}\n"
    f"<Document>: {{{{ messages[1].content }}}}{{{{ {json.dumps(RERANKER_END)} }}}}"
)
Arm = Callable[[Any], object]


def make(args: argparse.Namespace) -> None:
    config = transformers.AutoConfig.from_pretrained(args.config)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    reranker, embedder = args.folder / "qwen3-reranker", args.folder / "embedder"
    model.save_pretrained(reranker)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(args.tokenizer / name, reranker)
    shutil.copytree(reranker, embedder, dirs_exist_ok=True)
    tokenizer = Tokenizer.from_file(str(embedder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(f"$A {END_TOKEN[0]}", special_tokens=[END_TOKEN])
    tokenizer.save(str(embedder / "tokenizer.json"))
    save_old_modules(embedder, config.hidden_size, ["lasttoken"])
    for folder in (reranker, embedder):
        wide = f"{folder}-bf16.gguf"
        subprocess.run([args.peers / "convert-to-gguf", folder, "--outtype", "bf16", "--outfile", wide], check=True)
        subprocess.run([args.peers / "llama-quantize", wide, f"{folder}-Q8_0.gguf", "Q8_0"], check=True)

    lora = peft.LoraConfig(r=16, lora_alpha=16, target_modules="all-linear", init_lora_weights=False)
    adapted = peft.get_peft_model(model, lora)
    for index in range(ADAPTERS):
        for name, weight in adapted.named_parameters():
            if "lora_" in name:
                weight.data = 0.01 * torch.randn_like(weight)
        adapted.save_pretrained(args.folder / f"adapter{index}")


class Texts:
    """Stretches of this manual, of given lengths in tokens."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "qwen3-reranker/tokenizer.json"))
        manual = manual_text().replace("<", " ")
        self._tokens = self._tokenizer.encode(" ".join(manual.split())).ids
        self.random = random.Random(0)

    def of(self, length: int) -> str:
        start = self.random.randrange(len(self._tokens) - length)
        return str(self._tokenizer.decode(self._tokens[start : start + length]))

    def of_mixed_lengths(self, count: int, longest: int) -> list[str]:
        """From 8 tokens to `longest`, evenly on a logarithmic scale."""
        lengths = [round(8 * math.exp(math.log(longest / 8) * index / (count - 1))) for index in range(count)]
        self.random.shuffle(lengths)
        return [self.of(length) for length in lengths]


def race(args: argparse.Namespace, arms: dict[str, Arm], warm_up: Any, make_input: Callable[[], Any]) -> None:
    for arm in arms.values():
        arm(warm_up)
    report = Report()
    for _ in range(args.rounds):
        given = make_input()
        for name, arm in arms.items():
            start = time.perf_counter()
            arm(given)
            report.add(name, time.perf_counter() - start)
    report.save(args)


def server_arms(args: argparse.Namespace, stack: contextlib.ExitStack, model: str, route: str) -> dict[str, Arm]:
    gguf = str(args.folder / f"{model}-{args.type}.gguf")
    mode = "--embeddings" if route == "embeddings" else "--reranking"
    commands = {
        "furcate": [args.furcate, "serve", "--model", gguf, "--threads", args.threads],
        "llama.cpp": [str(args.peers / "llama-server"), "-m", gguf, mode, "-t", args.threads, *args.llama.split()],
    }

    def arm_of(url: str) -> Arm:
        return lambda body: post(f"{url}/v1/{route}", body)

    return {name: arm_of(stack.enter_context(serving(command))) for name, command in commands.items()}


def embed(args: argparse.Namespace) -> None:
    texts = Texts(args.folder)
    with contextlib.ExitStack() as stack:
        arms = server_arms(args, stack, "embedder", "embeddings")
        if args.type == "bf16":
            model = SentenceTransformer(str(args.folder / "embedder"), model_kwargs={"dtype": args.torch_type})
            arms["sentence-transformers"] = lambda body: model.encode(body["input"], batch_size=args.torch_batch)
        warm_up = {"input": [texts.of(30), texts.of(40)]}
        race(args, arms, warm_up, lambda: {"input": texts.of_mixed_lengths(args.texts, args.longest)})


def rerank(args: argparse.Namespace) -> None:
    texts = Texts(args.folder)

    def search(count: int) -> dict[str, Any]:
        return {"query": texts.of(12), "documents": [texts.of(100) for _ in range(count)]}

    with contextlib.ExitStack() as stack:
        arms = server_arms(args, stack, "qwen3-reranker", "rerank")
        if args.type == "bf16":
            model = CrossEncoder(
                str(args.folder / "qwen3-reranker"),
                model_kwargs={"dtype": args.torch_type},
                processor_kwargs={"chat_template": PAIR_TEMPLATE},
            )
            arms["sentence-transformers"] = lambda body: model.predict(
                [(body["query"], document) for document in body["documents"]], batch_size=args.torch_batch
            )
        race(args, arms, search(2), lambda: search(32))


def adapters(args: argparse.Namespace) -> None:
    texts = Texts(args.folder)
    # The reranker's GGUF files have no output layer, and so cannot generate.
    model = str(args.folder / "qwen3-reranker")
    command = [args.furcate, "serve", "--model", model, "--threads", args.threads, "--speculate", "off"]
    for index in range(ADAPTERS):
        command += ["--adapter", f"adapter{index}={args.folder}/adapter{index}"]

    with serving([*command, "--cache-mb", "0"]) as url, ThreadPoolExecutor(args.streams) as pool:

        def arm_of(count: int) -> Arm:
            def generate(index: int, prompt: str) -> Any:
                body = {"model": f"adapter{index % count}", "prompt": prompt, "max_tokens": 32, "ignore_eos": True}
                return post(f"{url}/v1/completions", body)

            return lambda prompts: list(pool.map(generate, range(len(prompts)), prompts))

        arms = {"eight adapters": arm_of(ADAPTERS), "one adapter": arm_of(1)}
        race(args, arms, [texts.of(8)], lambda: [texts.of(args.prompt_tokens) for _ in range(args.streams)])


def main() -> None:
    commands = {command.__name__: command for command in (make, embed, rerank, adapters)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("folder", type=Path, help="where the checkpoints are")
    parser.add_argument("--peers", type=Path, help="the folder of llama-server, llama-quantize and convert-to-gguf")
    parser.add_argument("--config", type=Path, help="for make, a folder with Qwen3-0.6B's config.json")
    parser.add_argument("--tokenizer", type=Path, help="for make, a folder with Qwen3's tokenizer")
    parser.add_argument("--furcate", default=str(REPOSITORY / "target/release/furcate"))
    parser.add_argument("--type", choices=["bf16", "Q8_0"], default="bf16")
    parser.add_argument("--llama", default="-np 4 -c 4096 -ub 512 -b 512", help="further flags of llama-server")
    parser.add_argument("--torch-type", default="float32", help="bfloat16 is faster only on processors that have it")
    parser.add_argument("--torch-batch", type=int, default=8)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--texts", type=int, default=256)
    parser.add_argument("--longest", type=int, default=128)
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--prompt-tokens", type=int, default=4)
    add_out_flag(parser)
    args = parser.parse_args()
    torch.set_num_threads(int(args.threads))
    commands[args.command](args)


if __name__ == "__main__":
    main()
