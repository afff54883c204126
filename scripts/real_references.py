"""Records what transformers gives for real files, in tests/fixtures/real.

Usage: real_references.py REFERENCE_DIR, the folder with `checkpoints` and `tasks`. Those files are
other people's, so only hashes and figures of them are recorded.
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from tiny_checkpoints import Json, fresh_folder, rounded, write_json

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHOICE_TASKS = ["reading", "arc-challenge", "openbookqa", "commonsense", "sentiment", "entailment"]

TEXTS = [
    "The lamp arrived in pieces. I'd like 129.50 EUR back, by 2031-04-05!",
    "  spaces\t\ttabs \n\n\nand lines \r\n",
    "cafe\u0301 caf\u00e9 \u0928\u092e\u0938\u094d\u0924\u0947 \u4f60\u597d \U0001f980\U0001f469\u200d\U0001f52c",
    '<|im_start|>user\nfn main() { println!("WE\'LL"); }<|im_end|><think>',
    "\ufdd0\ufdd1 noncharacters",
    "",
]
QUESTION: Json = {"role": "user", "content": "  Is 17 prime? <b>Say</b> why.\n"}
CALL: Json = {"type": "function", "function": {"name": "factor", "arguments": {"n": 17, "note": "<\u00e9>"}}}
CHATS: list[Json] = [
    {"messages": [QUESTION]},
    {"messages": [QUESTION], "thinking": False},
    {"messages": [{"role": "system", "content": "Be brief."}, QUESTION], "thinking": True},
    {"messages": [QUESTION, {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes."}, QUESTION]},
    {"messages": [QUESTION, {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}, QUESTION]},
    {
        "messages": [
            QUESTION,
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "content": "[17]"},
        ],
        "tools": [{"type": "function", "function": {"name": "factor", "description": "n's <factors> & 1.5"}}],
    },
]
GENERATIONS: list[Json] = [
    {"prompt": "The three primary colours are"},
    {"prompt": "def is_prime(n):\n"},
    {"messages": [{"role": "user", "content": "Name one planet."}]},
]
# Choices that start in mid-word, after white space, and after nothing.
EDGES: list[Json] = [
    {"context": "It was a won", "choices": ["derful day", "ky table"]},
    {"context": "The capital of France is ", "choices": ["Paris", "Rome"]},
    {"context": "Shopping list:\n", "choices": ["eggs", "- milk"]},
    {"context": "", "choices": ["Hello there", "xq"]},
]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def render(tokenizer: Any, chat: Json, template: str | None = None) -> str:
    thinking = {"enable_thinking": chat["thinking"]} if "thinking" in chat else {}
    return str(
        tokenizer.apply_chat_template(
            chat["messages"],
            tools=chat.get("tools"),
            chat_template=template,
            add_generation_prompt=True,
            tokenize=False,
            **thinking,
        )
    )


def text_references(checkpoints: Path) -> Json:
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoints / "tokenizer-qwen3")
    templates = {}
    for path in sorted(checkpoints.glob("*/chat_template*.jinja")):
        prompts = [render(tokenizer, chat, path.read_text()) for chat in CHATS]
        templates[path.relative_to(checkpoints).as_posix()] = [
            {"text": digest(prompt), "tokens": digest(str(tokenizer.encode(prompt)))} for prompt in prompts
        ]
    texts = [{"text": text, "tokens": tokenizer.encode(text)} for text in TEXTS]
    return {"texts": texts, "chats": CHATS, "templates": templates}


def token_log_probs(model: Any, tokens: list[int]) -> torch.Tensor:
    """The log-probability of each token after the first."""
    ids = torch.tensor(tokens)
    log_probs = model(ids[None, :-1]).logits[0].log_softmax(-1)
    return log_probs.gather(1, ids[1:, None])[:, 0]


def score(model: Any, tokenizer: Any, record: Json) -> list[list[float]]:
    """The log-probabilities of each choice's tokens, from the first token in which any choice leaves the context."""
    context = tokenizer.encode(record["context"].rstrip())
    sequences = [tokenizer.encode(record["context"] + choice) for choice in record["choices"]]
    shared = len(context)
    while any(tokens[:shared] != context[:shared] for tokens in sequences):
        shared -= 1
    if shared == 0:
        sequences = [[tokenizer.bos_token_id, *tokens] for tokens in sequences]
        shared = 1
    return [rounded(token_log_probs(model, tokens)[shared - 1 :]) for tokens in sequences]


def generate(model: Any, tokenizer: Any, record: Json) -> Json:
    prompt = tokenizer.encode(record.get("prompt") or render(tokenizer, record))
    output = model.generate(
        torch.tensor([prompt]), max_new_tokens=40, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    tokens = output.sequences[0, len(prompt) :].tolist()
    best_two = torch.cat(output.logits).topk(2).values
    text = tokenizer.decode(tokens, skip_special_tokens=True)
    return {"request": record, "tokens": tokens, "text": text, "margins": rounded(best_two[:, 0] - best_two[:, 1])}


@torch.no_grad()
def model_references(tasks: Path) -> Json:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    text = " ".join(TEXTS[:4] * 4)
    tokens = tokenizer.encode(text)
    scores = {}
    for task in CHOICE_TASKS:
        lines = (tasks / f"{task}.jsonl").read_text().splitlines()[:4]
        scores[task] = [score(model, tokenizer, json.loads(line)) for line in lines]
    return {
        "text": text,
        "tokens": tokens,
        "next": rounded(token_log_probs(model, tokens)),
        "generations": [generate(model, tokenizer, record) for record in GENERATIONS],
        "edges": [{"request": record, "scores": score(model, tokenizer, record)} for record in EDGES],
        "tasks": scores,
    }


def main() -> None:
    references = Path(sys.argv[1])
    folder = fresh_folder("real")
    write_json(folder / "qwen-text.json", text_references(references / "checkpoints"), indent=None)
    write_json(folder / "smollm2.json", model_references(references / "tasks"), indent=None)


if __name__ == "__main__":
    main()
