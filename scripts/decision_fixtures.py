"""Makes tests/fixtures/decisions: tiny decision models of each kind, with their own programs' answers.

Usage: decision_fixtures.py CONVERT_HF_TO_GGUF_PY LLAMA_SERVER
       decision_fixtures.py CONVERT_HF_TO_GGUF_PY CONFIG_JSON TOKENIZER_FOLDER OUT_GGUF

The second form makes a Q8_0 pointer-head model of random weights at a config's shape, for `bench peers --decisions`.
A kind that transformers runs is saved as the files that it adds to the folder `base`, and one that llama.cpp runs as
a GGUF file.
"""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import gguf_fixtures
import peft
import tiny_checkpoints as tiny
import torch
import transformers
from safetensors.torch import save_file
from tiny_checkpoints import Json, write_json

HIDDEN = 32
BASE = tiny.Fixture(
    "base",
    "qwen3_5_text",
    {
        **tiny.HYBRID,
        "architectures": ["Qwen3_5ForCausalLM"],
        "hidden_size": HIDDEN,
        "intermediate_size": 32,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "full_attention_interval": 2,
        "tie_word_embeddings": False,
    },
)
POINTER_TOKENS = ["<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<|box_start|>", "<|box_end|>"]
TRANSFORMERS_KINDS = ["usual", "marked", "joint", "jev", "judge", "pplx", "d3"]
LLAMA_CPP_KINDS = ["openjev", "lev", "kev", "nimble", "pplx-decider", "h2o-lightning"]
LETTERS = list("ABCDEFGH")
REQUESTS: list[Json] = [
    {
        "state": "The lamp arrived in pieces.\nIs 1 < 2?",
        "questions": {
            "team": {"type": "choice", "instructions": "Who?", "criteria": {"sales": None, "returns": "a", "b": "c"}},
            "broken": {"type": "noul", "instructions": " Is it broken?"},
            "anger": {"type": "score", "instructions": "How upset?", "criteria": ["calm", "cross", "furious"]},
        },
    },
    {
        "state": {"z": [1, True, None, {"é": 2.5}], "a": {"b": "c"}},
        "questions": {
            "fine": {"type": "noul", "instructions": {"y": "é", "x": [1]}, "criteria": {"false": {"b": 1, "a": 2}}},
            "pick": {"type": "choice", "instructions": "Which?", "criteria": {"y": ["p", "q"], "x": None}},
            "rank": {"type": "score", "instructions": "How?", "criteria": [{"b": 1, "a": 2}, "high"]},
        },
    },
    {
        "state": [{"type": "text", "text": "A part."}, {"type": "text", "text": " More."}],
        "questions": {"only": {"type": "noul", "instructions": "Two?", "criteria": {"true": "yes, two"}}},
    },
]
ONE_AT_A_TIME = """<|im_start|>{{ state if state is string else state | tojson }} T<|split|>he
{{ question.name }} {{ question.type }} {{ question.instructions }}
{% for option in question.options %}
{{ question.labels[loop.index0] }} {{ option }} {{ question.descriptions[loop.index0] }}
{% endfor %}{{ eos_token }}:<|mark|> after"""
JOINT = """{{ state }}{% for q in questions %}
{{ q.instructions }} {{ q.options | join("/") }}<|mark|>{% endfor %}"""
# The converter fetches the base of an adapter, which is a folder here.
LOCAL_HUB = """
import huggingface_hub
huggingface_hub.hf_hub_download = lambda folder, name, **_: f"{folder}/{name}"
huggingface_hub.snapshot_download = lambda folder, **_: folder
"""


def save_adapter(config: Json, folder: Path, base: Path) -> None:
    with torch.device("meta"):
        model = peft.get_peft_model(tiny.build(config), peft.LoraConfig(r=2, lora_alpha=3, target_modules=["up_proj"]))
    factors = {}
    for name, weight in model.named_parameters():
        if "lora_" in name:
            factors[name.replace(".default", "")] = 0.1 * torch.randn(weight.shape)
    folder.mkdir(exist_ok=True)
    save_file(factors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 3, "target_modules": ["up_proj"]}
    write_json(folder / "adapter_config.json", settings | {"base_model_name_or_path": str(base)})


def random_linear(outputs: int, inputs: int = HIDDEN, prefix: str = "") -> tiny.Tensors:
    weight = torch.randn(outputs, inputs) / inputs**0.5
    bias = 0.3 * torch.randn(outputs)
    return {f"{prefix}weight": weight, f"{prefix}bias": bias}


def add_transformers_files(kind: str, folder: Path, base: Path) -> None:
    labels = {"noul": ["N", "Y"], "score": list("012"), "choice": LETTERS}
    temperatures = {"noul": 0.7, "score": 1.5, "choice": 2}
    if kind == "usual":
        write_json(folder / "decision.json", {"temperature": temperatures})
    elif kind in ("marked", "joint", "jev"):
        settings = {"labels": labels, "temperature": temperatures, "noul_options": ["false", "true"]}
        write_json(folder / "decision.json", settings)
        (folder / "decision_template.jinja").write_text(ONE_AT_A_TIME if kind == "marked" else JOINT)
    elif kind == "judge":
        slots = {"verbalizers": list("NY012") + LETTERS, "num_slots": 13}
        ranges = {"noul": [0, 2], "score": [2, 5], "choice": [5, 13]}
        write_json(folder / "judge_config.json", {"slots": slots | {"ranges": ranges}, "softcap": 1.5})
        write_json(folder / "calibration.json", {"per_kind": temperatures})
        save_file(random_linear(13, prefix="proj."), folder / "head.safetensors")
        save_adapter(BASE.config, folder / "adapter", Path("base"))
    else:
        write_json(folder / "decision_config.json", {"codes": LETTERS, "temperature": 0.8, "prompt": kind})
        save_file({"weight": random_linear(len(LETTERS))["weight"]}, folder / "readout.safetensors")
    if kind == "jev":
        text_config = transformers.AutoConfig.from_pretrained(base)
        config = transformers.JevConfig(hidden_size=HIDDEN, num_verbalizers=16, softcap=2.0, text_config=text_config)
        model = transformers.JevForDecision(config)
        tiny.randomise(model, BASE)
        with tempfile.TemporaryDirectory() as saved:
            model.save_pretrained(saved)
            for name in ("config.json", "model.safetensors"):
                shutil.copy(Path(saved) / name, folder)


def transformers_answers(base: Path, added: Path) -> list[Json]:
    with tempfile.TemporaryDirectory() as folder:
        for source in (base, added):
            shutil.copytree(source, folder, dirs_exist_ok=True)
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        has_head = any(added.glob("*.safetensors"))
        loader = transformers.JevForDecision if has_head else transformers.AutoModelForCausalLM
        model = loader.from_pretrained(folder, dtype=torch.float32)
        decide = transformers.pipeline("decision", model=model, tokenizer=tokenizer)
        return [decide(request) for request in REQUESTS]


def add_pointer_head(folder: Path, config: Json, width: int) -> None:
    queries = random_linear(width, config["hidden_size"], "q.")
    keys = random_linear(width, config["hidden_size"], "k.")
    torch.save({"head": queries | keys, "head_dim": width, "temperature": 1.3}, folder / "head.pt")
    write_json(folder / "training_config.json", {"args": {"head_dim": width}})


def add_llama_cpp_files(kind: str, folder: Path, base: Path, tokenizer: Any) -> None:
    """Writes the files by which llama.cpp's converter recognises a kind."""
    if kind in ("lev", "kev", "nimble"):
        save_adapter(BASE.config, folder, base)
    else:
        shutil.copytree(base, folder, dirs_exist_ok=True)
    if kind == "openjev":
        (folder / "helper").mkdir()
        (folder / "helper/shim.py").touch()
    elif kind == "lev":
        write_json(folder / "lev_release.json", {})
        write_json(folder / "calibration.json", {"temperatures": {"choice:A:small": 0.6, "choice:A": 3, "noul:A": 0.5}})
    elif kind == "kev":
        add_pointer_head(folder, BASE.config, width=12)
    elif kind == "nimble":
        write_json(folder / "schema_config.json", {"task": "schema_candidate_classification_v2"})
    elif kind == "pplx-decider":
        tensors = tiny.load_file(folder / "model.safetensors")
        save_file({"weight": tensors.pop("lm_head.weight")[: len(LETTERS)].clone()}, folder / "readout.safetensors")
        save_file(tensors, folder / "model.safetensors")
        ids = [tokenizer.token_to_id(letter) for letter in LETTERS]
        write_json(folder / "decision_config.json", {"token_ids": ids, "temperature": 0.8})
    else:
        (folder / "h2o_lightning_shim.py").touch()
        prompt = {"max_state_tokens": 32000, "system": "Decide.", "prefill": "Answer:"}
        temperatures = {"temperature": {"choice": 0.9, "noul": 1.2, "score": 2}, "image": {"temperature": 1}}
        settings = {"prompt": prompt, "labels": ["the", "answer", "text"], **temperatures}
        write_json(folder / "serve_config.json", settings)


def convert(folder: Path, out: Path, precision: str) -> None:
    program = LOCAL_HUB + gguf_fixtures.CONVERT.replace('"qwen2"', '"qwen35"')
    flags = ["--outtype", precision, "--outfile", str(out), "--no-mtp"]
    subprocess.run([sys.executable, "-c", program, sys.argv[1], str(folder), *flags], check=True)


def llama_cpp_answers(model: Path) -> list[Json]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--port {port} -t 1 -c 8192 -np 4 -fa off -ctk f32 -ctv f32".split()
    # The server is on loopback, so a proxy from the environment must not be used.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([sys.argv[2], "-m", model, *flags], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr and any("listening on" in line for line in server.stderr), "it did not start"
            time.sleep(1)
            url = f"http://127.0.0.1:{port}/v1/systemone"
            return [json.load(opener.open(url, json.dumps(request).encode()))["answers"] for request in REQUESTS]
        finally:
            server.kill()


def make_fixtures() -> None:
    torch.manual_seed(0)
    root = tiny.fresh_folder("decisions")
    tokenizer = tiny.make_tokenizer()
    model = tiny.build(BASE.config)
    base = root / "base"
    base.mkdir()
    tiny.randomise(model, BASE)
    tiny.save_checkpoint(base, BASE, tiny.published_tensors(model, BASE))
    tokenizer.add_special_tokens(POINTER_TOKENS)
    tiny.save_text_files(base, tokenizer)
    answers = {}
    for kind in TRANSFORMERS_KINDS:
        (root / kind).mkdir()
        add_transformers_files(kind, root / kind, base)
        answers[kind] = transformers_answers(base, root / kind)
    for kind in LLAMA_CPP_KINDS:
        with tempfile.TemporaryDirectory() as parent:
            folder = Path(parent) / kind
            folder.mkdir()
            add_llama_cpp_files(kind, folder, base, tokenizer)
            convert(folder, root / f"{kind}.gguf", "f32")
        answers[f"{kind}.gguf"] = llama_cpp_answers(root / f"{kind}.gguf")
    write_json(root / "expected.json", {"requests": REQUESTS, "answers": answers}, indent=None)


def make_large(config_path: Path, tokenizer_folder: Path, out: Path) -> None:
    config = json.loads(config_path.read_text())["text_config"] | {"architectures": ["Qwen3_5ForCausalLM"]}
    with torch.device("meta"):
        shapes = {name: weight.shape for name, weight in tiny.build(config).named_parameters()}
    with tempfile.TemporaryDirectory() as parent:
        base = Path(parent) / "base"
        folder = Path(parent) / "kev"
        shutil.copytree(tokenizer_folder, base)
        write_json(base / "config.json", config)
        tensors = {
            name: torch.empty(shape, dtype=torch.bfloat16).uniform_(-0.03, 0.03) for name, shape in shapes.items()
        }
        save_file(tensors, base / "model.safetensors")
        save_adapter(config, folder, base)
        add_pointer_head(folder, config, width=256)
        convert(folder, out, "q8_0")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        make_fixtures()
    else:
        make_large(*map(Path, sys.argv[2:]))
