"""lm-evaluation-harness, with no server."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from conftest import FIXTURES, MODEL, command
from furcate import InputError
from furcate.lm_eval import FurcateLM
from lm_eval.api.instance import Instance

CHOICES = [" in pieces today", " in pieces now", " right", " no"]


def requests(kind, *argument_tuples):
    return [Instance(kind, {}, arguments, 0) for arguments in argument_tuples]


def test_the_harness_gets_the_scores_of_the_command(tmp_path):
    records = [{"context": f"{number} the lamp arrived", "choices": CHOICES, "gold": 0} for number in [3, 1, 2]]
    (tmp_path / "task.jsonl").write_text("\n".join(map(json.dumps, records)))
    shutil.copy(FIXTURES / "harness-task.json", tmp_path / "local.yaml")
    harness = [sys.executable, "-m", "furcate.lm_eval", "--model", "furcate", "--model_args", f"pretrained={MODEL}"]
    flags = ["--tasks", "local", "--include_path", ".", "--output_path", "out", "--log_samples"]
    environment = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    subprocess.run(harness + flags, cwd=tmp_path, env=environment, check=True)

    samples = map(json.loads, next(tmp_path.glob("out/**/samples_*")).read_text().splitlines())
    found = [[float(value) for value, _ in sample["filtered_resps"]] for sample in samples]
    assert found == [result["logprobs"] for result in command("score", "-", records=records)]


def test_a_context_is_computed_once_for_all_its_choices(engine):
    model = FurcateLM(engine)
    context = "the lamp arrived " * 30 + "there"
    model.loglikelihood(requests("loglikelihood", *((context, choice) for choice in CHOICES)))
    assert engine._describe()["computed_tokens"] < len(model.tok_encode(context + "".join(CHOICES)))


def test_only_what_greedy_decoding_gives_is_greedy(engine):
    model = FurcateLM(engine)
    context = model.tok_encode("the lamp")
    best = engine.generate({"prompt": context, "max_tokens": 3, "ignore_eos": True})["tokens"]
    tried = [best, best[:1], [best[0], best[1] + 1], [best[0] + 1, *best[1:]]]
    results = model._loglikelihood_tokens([(None, context, tokens) for tokens in tried])
    assert [is_greedy for _, is_greedy in results] == [True, True, False, False]


def test_a_long_text_is_scored_in_windows(engine):
    text = "the lamp arrived in pieces today " * 3
    whole = FurcateLM(engine)
    windowed = FurcateLM(engine, max_length=8)
    tokens = whole.tok_encode(text)
    [(expected, _)] = whole._loglikelihood_tokens([(None, [whole.prefix_token_id], tokens)])
    assert whole.loglikelihood_rolling(requests("loglikelihood_rolling", (text,))) == [expected]
    [in_windows] = windowed.loglikelihood_rolling(requests("loglikelihood_rolling", (text,)))
    assert len(tokens) > 16 and in_windows != expected and in_windows == pytest.approx(expected, rel=0.25)


def test_generation_stops_where_the_task_says(engine):
    text = engine.generate({"prompt": "the lamp", "max_tokens": 20})["text"]
    stop = next(letter for letter in text[3:] if letter.isascii() and letter not in text[:3])
    settings = [{"until": [], "max_gen_toks": 20}, {"until": [stop], "max_gen_toks": 20, "do_sample": False}]
    arguments = [("the lamp", task_settings) for task_settings in settings]
    found = FurcateLM(engine).generate_until(requests("generate_until", *arguments))
    assert found == [text, text.split(stop)[0]]


def test_choices_are_never_scored_inside_a_thought(tmp_path):
    always_thinks = tmp_path / "template.jinja"
    always_thinks.write_text("{{ messages[0].content }} {{ enable_thinking }}{{ '<think>\\n' }}")
    chat = [{"role": "user", "content": "a"}]
    plain = FurcateLM(MODEL, chat_template=always_thinks)
    assert plain.apply_chat_template(chat) == "a False<think>\n\n</think>\n\n"
    thinking = FurcateLM(MODEL, chat_template=always_thinks, enable_thinking=True)
    assert thinking.apply_chat_template(chat) == "a True<think>\n"
    assert thinking.tokenizer_name != plain.tokenizer_name
    with pytest.raises(InputError, match="inside a thought"):
        thinking.loglikelihood(requests("loglikelihood", ("a", " b")))


def test_a_thought_is_no_part_of_the_answer_and_no_stop_string_ends_it(engine):
    text = engine.generate({"prompt": "the lamp", "max_tokens": 20})["text"]
    end = next(letter for letter in text[3:] if letter.isalpha() and letter not in text[:3])
    settings = {"until": [text[:3]], "max_gen_toks": 20}
    found = FurcateLM(engine, think_end_token=end).generate_until(requests("generate_until", ("the lamp", settings)))
    assert found == [text.split(end)[-1].lstrip().split(text[:3])[0]] != [""]
