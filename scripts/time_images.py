"""Times images against llama.cpp's server: the first token after one, and 1 and 16 questions about one.

`make` writes SmolVLM-256M-Instruct, and Qwen3.5-0.8B's shape with random weights, as GGUF, for both servers.
No image comes twice, and both arms must give it the same number of tokens. The arms run in turns.
"""

import argparse
import base64
import contextlib
import io
import json
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from timing import REPOSITORY, Report, add_out_flag, post, serving

# Each model's image, which neither server resizes for Qwen, and the most tokens that it may take.
IMAGES = {"qwen": ((768, 512), 512), "smolvlm": ((1024, 1024), 320)}
THINGS = "box dog lamp person car label tree window table bicycle door cup book sign floor cat".split()


def make(args: argparse.Namespace) -> None:
    import torch
    import transformers
    from huggingface_hub import snapshot_download

    config = transformers.AutoConfig.from_pretrained(args.config)
    model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(args.folder / "qwen")
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(args.tokenizer / name, args.folder / "qwen")
    normalization = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (args.folder / "qwen/preprocessor_config.json").write_text(json.dumps(normalization))

    smolvlm = snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    shutil.copytree(smolvlm, args.folder / "smolvlm", dirs_exist_ok=True)
    # This is the size that furcate picks on a CPU. llama.cpp takes it only from the file.
    settings = args.folder / "smolvlm/preprocessor_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"size": {"longest_edge": 1024}}))

    for name, flags in {"qwen": ["--no-mtp"], "smolvlm": []}.items():
        convert = [args.peers / "convert-to-gguf", args.folder / name]
        for kind in ("bf16", "q8_0"):
            subprocess.run(
                [*convert, *flags, "--outtype", kind, "--outfile", args.folder / f"{name}-{kind}.gguf"], check=True
            )
        for kind in ("f16", "q8_0"):
            out = args.folder / f"mmproj-{name}-{kind}.gguf"
            subprocess.run([*convert, "--mmproj", "--outtype", kind, "--outfile", out], check=True)


def new_image(size: tuple[int, int], random: np.random.Generator) -> str:
    picture = Image.open(REPOSITORY / "examples/parcel.png").convert("RGB").resize(size)
    noise = random.integers(0, 3, (size[1], size[0], 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(np.asarray(picture) ^ noise).save(file, "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def chat(url: str, image: str, words: str) -> Any:
    content = [{"type": "image_url", "image_url": {"url": image}}, {"type": "text", "text": words}]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 1, "temperature": 0}
    return post(f"{url}/v1/chat/completions", body | {"chat_template_kwargs": {"enable_thinking": False}})


def decide(url: str, image: str, count: int) -> None:
    questions = {thing: {"type": "noul", "instructions": f"Is there a {thing}?"} for thing in THINGS[:count]}
    post(f"{url}/v1/systemone", {"images": [image], "state": "", "questions": questions})


def chat_in_turn(url: str, image: str, count: int) -> None:
    """Each question after the first finds the image in the server's prompt cache."""
    for thing in THINGS[:count]:
        chat(url, image, f"Is there a {thing}? Answer yes or no.")


def run(args: argparse.Namespace) -> None:
    size, max_tokens = IMAGES[args.model]
    files = [str(args.folder / f"{args.model}-{args.type}.gguf"), "--mmproj"]
    files.append(str(args.folder / f"mmproj-{args.model}-{args.tower}.gguf"))
    random = np.random.default_rng()
    with contextlib.ExitStack() as stack:
        limit = ["--max-image-tokens", str(max_tokens)]
        ours = stack.enter_context(
            serving([args.furcate, "serve", "--model", *files, "--threads", args.threads, *limit])
        )
        command = [str(args.peers / "llama-server"), "-m", *files, "-t", args.threads, *args.llama.split()]
        theirs = stack.enter_context(serving(command))
        for url in (ours, theirs):
            print("prompt tokens:", chat(url, new_image(size, random), "What is it?")["usage"]["prompt_tokens"])
        arms: dict[str, Callable[[str], object]] = {
            "furcate, first token": lambda image: chat(ours, image, "What is it?"),
            "llama.cpp, first token": lambda image: chat(theirs, image, "What is it?"),
            "furcate, 1 question": lambda image: decide(ours, image, 1),
            "furcate, 16 questions": lambda image: decide(ours, image, 16),
            "llama.cpp, 16 questions as chats": lambda image: chat_in_turn(theirs, image, 16),
        }
        report = Report()
        for _ in range(args.rounds):
            for name, arm in arms.items():
                image = new_image(size, random)
                start = time.perf_counter()
                arm(image)
                report.add(name, time.perf_counter() - start)
    report.save(args)


def main() -> None:
    commands = {command.__name__: command for command in (make, run)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("folder", type=Path, help="where the checkpoints are")
    parser.add_argument("--peers", type=Path, help="the folder of llama-server and convert-to-gguf")
    parser.add_argument("--config", type=Path, help="for make, a folder with Qwen3.5-0.8B's config.json")
    parser.add_argument("--tokenizer", type=Path, help="for make, a folder with Qwen3.5's tokenizer and template")
    parser.add_argument("--model", choices=IMAGES, default="smolvlm")
    parser.add_argument("--type", choices=["bf16", "q8_0"], default="bf16")
    parser.add_argument("--tower", choices=["f16", "q8_0"], default="f16")
    parser.add_argument("--furcate", default=str(REPOSITORY / "target/release/furcate"))
    parser.add_argument("--llama", default="-np 1 -c 4096", help="further flags of llama-server")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=3)
    add_out_flag(parser)
    args = parser.parse_args()
    commands[args.command](args)


if __name__ == "__main__":
    main()
