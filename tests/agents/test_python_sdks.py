"""Tool loops with `anthropic`, `openai` and LiteLLM."""

import json

import anthropic
import litellm
import openai
import pydantic
import pytest
from conftest import KEY, answer, call

QUERY = ' "desk" lamp\n'
ARGUMENTS = {"query": QUERY, "count": 12345678901234567890123}
SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}, "query": {"type": "string"}}}
QUESTION = {"role": "user", "content": "Look for lamps."}

litellm.telemetry = False


@pytest.fixture
def server(serve):
    return serve(call("search", **ARGUMENTS), answer("Four."))


def anthropic_client(server, key=KEY):
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0)


def test_anthropic_runs_a_tool_loop_whole_and_streamed(server):
    client = anthropic_client(server)
    request = {
        "model": "any",
        "messages": [QUESTION],
        "system": "Be brief.",
        "tools": [{"name": "search", "input_schema": SCHEMA}, {"type": "web_search_20250305", "name": "web_search"}],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
    }
    whole = client.messages.create(**request, max_tokens=2048)
    anthropic.types.Message.model_validate(whole.to_dict())
    thought, use = whole.content
    assert (thought.thinking, use.input, whole.stop_reason) == ("I need search.", ARGUMENTS, "tool_use")
    assert client.messages.count_tokens(**request).input_tokens == whole.usage.input_tokens

    with client.messages.stream(**request, max_tokens=2048) as stream:
        deltas = [event.partial_json for event in stream if event.type == "input_json"]
        streamed = stream.get_final_message()
    assert len(deltas) > 3
    assert [block.to_dict() for block in streamed.content] == [block.to_dict() for block in whole.content]

    result = {"type": "tool_result", "tool_use_id": use.id, "content": [{"type": "text", "text": "4"}]}
    request["messages"] += [{"role": "assistant", "content": whole.content}, {"role": "user", "content": [result]}]
    last = client.beta.messages.create(**request, max_tokens=2048)
    assert (last.content[-1].text, last.stop_reason) == ("Four.", "end_turn")
    assert last.usage.cache_read_input_tokens > whole.usage.input_tokens


def test_anthropic_parses_a_type_and_knows_errors(serve):
    class Lamp(pydantic.BaseModel):
        watts: int

    server = serve('{"watts": 40}')
    messages = anthropic_client(server).messages
    request = {"model": "any", "max_tokens": 99, "messages": [QUESTION]}
    assert messages.parse(**request, output_format=Lamp).parsed_output == Lamp(watts=40)
    assert anthropic_client(server).models.retrieve("a/b").display_name == "scripted"
    with pytest.raises(anthropic.AuthenticationError):
        anthropic_client(server, "wrong").messages.create(**request)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    with pytest.raises(anthropic.BadRequestError, match="messages.0.content.0"):
        messages.create(**request | {"messages": [{"role": "user", "content": [image]}]})


def test_openai_continues_a_stored_response(server):
    client = openai.OpenAI(base_url=server.url + "/v1", api_key=KEY)
    request = {"model": "any", "tools": [{"type": "function", "name": "search", "parameters": SCHEMA}]}
    with client.responses.stream(**request, input=[QUESTION]) as stream:
        first = stream.get_final_response()
    assert json.loads(first.output[-1].arguments) == ARGUMENTS
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "4"}
    request |= {"input": [result], "previous_response_id": first.id}
    last = client.responses.create(**request)
    assert last.output_text == "Four."
    assert client.responses.input_tokens.count(**request).input_tokens == last.usage.input_tokens
    assert client.models.retrieve("any").id == "scripted"
    assert "any" not in server.logged()


def litellm_settings(server, provider):
    base = server.url if provider == "anthropic" else server.url + "/v1"
    return {"model": f"{provider}/any", "api_base": base, "api_key": KEY, "num_retries": 0}


PROVIDERS = ["openai", "hosted_vllm", "openai/responses", "anthropic"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_litellm_runs_a_tool_loop(server, provider):
    settings = litellm_settings(server, provider)
    settings["tools"] = [{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}]
    chunks = list(litellm.completion(**settings, messages=[QUESTION], stream=True))
    message = litellm.stream_chunk_builder(chunks).choices[0].message
    (called,) = message.tool_calls
    assert json.loads(called.function.arguments) == ARGUMENTS
    result = {"role": "tool", "tool_call_id": called.id, "content": "4"}
    last = litellm.completion(**settings, messages=[QUESTION, message, result])
    assert last.choices[0].message.content.endswith("Four.")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_litellm_recognises_an_overflow(serve, provider):
    settings = litellm_settings(serve("a", CONTEXT_LENGTH="100"), provider)
    with pytest.raises(litellm.ContextWindowExceededError):
        litellm.completion(**settings, messages=[{"role": "user", "content": "la " * 99}])
