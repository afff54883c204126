"""OpenAI's client, against what `furcate generate` prints."""

import json
import subprocess

import openai
import pytest
from conftest import BINARY, FIXTURES

MODEL = str(FIXTURES / "qwen3.5-mtp")
MESSAGES = [{"role": "user", "content": "The lamp"}]


@pytest.fixture
def client(serve):
    return openai.OpenAI(base_url=serve(MODEL, "--api-key", "sesame").url + "/v1", api_key="sesame")


def generate(*flags):
    return json.loads(subprocess.check_output([BINARY, "generate", "--model", MODEL, *flags]))


def test_completions_equal_the_command_and_their_stream(client):
    settings = {"model": "any", "prompt": ["The", "One reply"], "seed": 7, "n": 2, "logprobs": 2}
    whole = client.completions.create(**settings)
    # The last choice is the second prompt's second sample, which has the next seed.
    expected = generate("--prompt", "One reply", "--temperature", "1", "--seed", "8", "--max-tokens", "16")
    assert whole.choices[3].text == expected["text"]
    assert whole.choices[3].finish_reason == "length"
    assert whole.choices[3].logprobs.token_logprobs == pytest.approx(expected["logprobs"], rel=1e-7)
    chunks = list(client.completions.create(**settings, stream=True, stream_options={"include_usage": True}))
    for choice in whole.choices:
        parts = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
        assert "".join(part.text for part in parts) == choice.text
        assert [top for part in parts[:-1] for top in part.logprobs.top_logprobs] == choice.logprobs.top_logprobs
    assert chunks[-1].usage.completion_tokens == whole.usage.completion_tokens == 64


def test_chat_equals_the_command_and_its_stream(client):
    settings = {"model": "any", "messages": MESSAGES, "temperature": 0, "max_completion_tokens": 20, "stop": "noon"}
    choice = client.chat.completions.create(**settings, logprobs=True, top_logprobs=3).choices[0]
    expected = generate("--chat", "The lamp", "--max-tokens", "20", "--stop", "noon")
    assert choice.message.reasoning_content == expected["reasoning_content"]
    assert choice.message.content == ""
    text = b"".join(bytes(entry.bytes) for entry in choice.logprobs.content)
    assert text.decode(errors="replace") == expected["text"]
    for entry in choice.logprobs.content:
        assert len(entry.top_logprobs) == 3
        assert entry.top_logprobs[0].token == entry.token

    parts = [chunk.choices[0] for chunk in client.chat.completions.create(**settings, stream=True)]
    streamed = "".join(getattr(part.delta, "reasoning_content", "") for part in parts)
    assert streamed == expected["reasoning_content"]
    assert parts[-1].finish_reason == "length"


def test_a_flag_keeps_reasoning_in_the_content(serve):
    client = openai.OpenAI(base_url=serve(MODEL, "--inline-reasoning").url + "/v1", api_key="-")
    reply = client.chat.completions.create(model="any", messages=MESSAGES, temperature=0, max_tokens=20)
    assert reply.choices[0].message.content == generate("--chat", "The lamp", "--max-tokens", "20")["text"]


def test_the_model_list_and_errors(client):
    assert [model.id for model in client.models.list()] == ["qwen3.5-mtp"]
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(model="any", messages=MESSAGES, extra_body={"min_tokens": 3})
    assert refusal.value.param == "min_tokens"
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="sesamf").models.list()
