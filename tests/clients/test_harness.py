import json
import os
import random
import shutil
import subprocess
import sys

import pytest
from conftest import BINARY, FIXTURES

WORDS = "the lamp text question answer reply arrived is right there in pieces today again".split()


@pytest.mark.parametrize(("model", "reads"), [("qwen3", 1), ("qwen3.5", 2)])
@pytest.mark.parametrize(("batch", "calls"), [(1, 1), (8, 4)])
def test_log_likelihoods_equal_scores_and_contexts_are_not_read_again(serve, tmp_path, model, reads, batch, calls):
    draw = random.Random(0)
    # Two choices start alike, so the first fork that the server sees may not be the context's end.
    choices = [" in pieces today", " in pieces now", " right", " there", " no"]
    contexts = [f"{nth} " + " ".join(draw.choices(WORDS, k=150)) for nth in range(6)]
    records = [json.dumps({"context": context, "choices": choices, "gold": 0}) for context in contexts]
    (tmp_path / "task.jsonl").write_text("\n".join(records))
    shutil.copy(FIXTURES / "harness-task.json", tmp_path / "local.yaml")
    server = serve(str(FIXTURES / model))
    harness = [sys.executable, "-m", "lm_eval", "--model", "local-completions", "--tasks", "local", "--log_samples"]
    settings = f"base_url={server.url}/v1/completions,tokenizer_backend=remote,num_concurrent={calls}"
    environment = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    flags = ["--model_args", settings, "--batch_size", str(batch), "--include_path", ".", "--output_path", "out"]
    subprocess.run(harness + flags, cwd=tmp_path, env=environment, check=True)

    samples = map(json.loads, next(tmp_path.glob("out/**/samples_*")).read_text().splitlines())
    found = [[float(value) for value, _ in sample["filtered_resps"]] for sample in samples]
    scores = subprocess.check_output([BINARY, "score", "task.jsonl", "--model", FIXTURES / model], cwd=tmp_path)
    assert found == [json.loads(line)["logprobs"] for line in scores.splitlines()]

    def tokens(text):
        return json.loads(server.call("/tokenize", {"prompt": text})[1])["count"]

    # A choice also takes the token before it, whose prediction it needs.
    each = sum(tokens(choice) + reads**2 for choice in choices)
    assert server.metric("computed_tokens_total") <= sum(reads * tokens(context) + each for context in contexts)
