"""lm-evaluation-harness against the server."""

import json
import os
import random
import shutil
import subprocess
import sys

import pytest
from conftest import BINARY, FIXTURES

WORDS = "the lamp text question answer reply arrived is right there in pieces today again".split()


# A hybrid cannot cut its state back to a fork, so it may read a context twice.
@pytest.mark.parametrize(("model", "reads"), [("qwen3", 1), ("qwen3.5", 2)])
@pytest.mark.parametrize(("batch_size", "concurrency"), [(1, 1), (8, 4)])
def test_log_likelihoods_equal_scores_and_contexts_are_not_read_again(
    serve, tmp_path, model, reads, batch_size, concurrency
):
    draw = random.Random(0)
    # Two choices start alike, so the first fork that the server sees may not be the context's end.
    choices = [" in pieces today", " in pieces now", " right", " there", " no"]
    contexts = [f"{index} " + " ".join(draw.choices(WORDS, k=150)) for index in range(6)]
    records = [json.dumps({"context": context, "choices": choices, "gold": 0}) for context in contexts]
    (tmp_path / "task.jsonl").write_text("\n".join(records))
    shutil.copy(FIXTURES / "harness-task.json", tmp_path / "local.yaml")
    server = serve(str(FIXTURES / model))
    harness = [sys.executable, "-m", "lm_eval", "--model", "local-completions", "--tasks", "local", "--log_samples"]
    settings = f"base_url={server.url}/v1/completions,tokenizer_backend=remote,num_concurrent={concurrency}"
    environment = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    flags = ["--model_args", settings, "--batch_size", str(batch_size), "--include_path", ".", "--output_path", "out"]
    subprocess.run(harness + flags, cwd=tmp_path, env=environment, check=True)

    samples_file = next(tmp_path.glob("out/**/samples_*"))
    samples = map(json.loads, samples_file.read_text().splitlines())
    found = [[float(value) for value, _ in sample["filtered_resps"]] for sample in samples]
    scores = subprocess.check_output([BINARY, "score", "task.jsonl", "--model", FIXTURES / model], cwd=tmp_path)
    assert found == [json.loads(line)["logprobs"] for line in scores.splitlines()]

    def count_tokens(text):
        return server.post_json("/tokenize", {"prompt": text})["count"]

    # A choice also takes the token before it, whose prediction it needs.
    choice_tokens = sum(count_tokens(choice) + reads**2 for choice in choices)
    max_tokens = sum(reads * count_tokens(context) + choice_tokens for context in contexts)
    assert server.metric("computed_tokens_total") <= max_tokens
