"""Tool loops and typed extractions with openai, pydantic-ai and LangChain.

The model is random, so biases make it call, and grammars make the calls sound.
"""

import json
import shutil
from typing import Literal

import openai
import pydantic
import pytest
from conftest import FIXTURES
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

# The server learns from the template in which of these two syntaxes the model writes its calls.
CALL_SYNTAXES = {"json": "<tool_call>JSON</tool_call>", "tagged": "<tool_call><function=NAME></function></tool_call>"}
TEMPLATE = """{% if tools %}{{ tools | map(attribute='function.name') | join(' ') }}CALL_SYNTAX{% endif %}
{% for message in messages %}<|im_start|>{{ message.role }} {{ message.content }}
{% for call in message.tool_calls %}{{ call.function.arguments | items | list }}{% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant <think>"""
END_OF_TURN = 2
QUESTION = [{"role": "user", "content": "How warm is it?"}]


class Place(pydantic.BaseModel):
    city: Literal["Oslo", "Lima"]
    days: int = pydantic.Field(ge=1, le=9)


@pytest.fixture(params=CALL_SYNTAXES)
def server(request, serve, tmp_path):
    """A tiny model that thinks, with tokens and a template for calls."""
    folder = shutil.copytree(FIXTURES / "qwen3", tmp_path / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    call_start = max(*vocabulary.values(), *(token["id"] for token in tokenizer["added_tokens"])) + 1
    added = {call_start: {"content": "<tool_call>"}, call_start + 1: {"content": "</tool_call>"}}
    config = {"eos_token": "<|im_end|>", "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("CALL_SYNTAX", CALL_SYNTAXES[request.param]))
    server = serve(str(folder), "--max-tokens", "300")
    server.base = server.url + "/v1"
    # With these biases it calls a tool where it may, prefers `weather`, and ends its turn where it may.
    biases = {call_start: 60, vocabulary["w"]: 30, END_OF_TURN: 90}
    server.steering = {"reasoning_budget": 3, "logit_bias": biases, "seed": 1}
    server.brief = {"reasoning_budget": 3, "seed": 1}
    return server


def test_openai_calls_a_tool_whole_and_streamed_and_parses_a_type(server):
    chat = openai.OpenAI(base_url=server.base, api_key="-").chat.completions
    tools = [openai.pydantic_function_tool(Place)]
    settings = {"model": "any", "messages": QUESTION, "tools": tools, "tool_choice": "required"}
    choice = chat.parse(**settings, extra_body=server.steering).choices[0]
    (call,) = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls"
    assert choice.message.content is None
    assert isinstance(call.function.parsed_arguments, Place)
    assert choice.message.reasoning_content
    with chat.stream(**settings, extra_body=server.steering) as stream:
        streamed = stream.get_final_completion().choices[0]
    assert streamed.message.tool_calls[0].id == call.id
    assert streamed.message.tool_calls[0].function == call.function
    assert streamed.message.reasoning_content == choice.message.reasoning_content
    assert streamed.finish_reason == "tool_calls"

    messages = [*QUESTION, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "9 </think>"}]
    reply = chat.parse(model="any", messages=messages, response_format=Place, extra_body=server.brief)
    assert isinstance(reply.choices[0].message.parsed, Place)
    assert reply.choices[0].message.reasoning_content


def test_openais_responses_do_the_same(server):
    responses = openai.OpenAI(base_url=server.base, api_key="-").responses
    settings = {"model": "any", "input": QUESTION, "tools": [openai.pydantic_function_tool(Place)]}
    whole = responses.parse(**settings, tool_choice="required", extra_body=server.steering)
    thought, call = whole.output
    assert thought.content[0].text
    assert isinstance(call.parsed_arguments, Place)
    with responses.stream(**settings, tool_choice="required", extra_body=server.steering) as stream:
        for event in stream:
            type(event).model_validate(event.to_dict(warnings=False))
        assert stream.get_final_response().output[1].arguments == call.arguments

    items = [*QUESTION, *whole.output, {"type": "function_call_output", "call_id": call.call_id, "output": "9"}]
    with responses.stream(model="any", input=items, text_format=Place, extra_body=server.brief) as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        assert stream.get_final_response().output_parsed == Place.model_validate_json(text)
    cut = responses.create(model="any", input="a", instructions="b", max_output_tokens=2, store=False)
    assert cut.status == "incomplete"
    assert cut.incomplete_details.reason == "max_output_tokens"


@pytest.mark.parametrize("api", [OpenAIChatModel, OpenAIResponsesModel])
def test_pydantic_ai_runs_a_tool_loop_and_extracts(server, api):
    model = api("any", provider=OpenAIProvider(base_url=server.base, api_key="-"))
    agent = Agent(model, output_type=Place, model_settings={"extra_body": server.steering})
    asked = []

    # The tool is withdrawn after one call, or the model would call it for ever.
    @agent.tool_plain(prepare=lambda _, definition: None if asked else definition)
    def weather(city: Literal["Oslo", "Lima"]) -> str:
        asked.append(city)
        return "9 degrees"

    assert isinstance(agent.run_sync("How warm is it?").output, Place)
    assert len(asked) == 1
    native = Agent(model, output_type=NativeOutput(Place), model_settings={"extra_body": server.brief})
    assert isinstance(native.run_sync("Where?").output, Place)


def test_langchain_runs_a_tool_loop_and_extracts(server):
    @tool
    def weather(city: Literal["Oslo", "Lima"]) -> str:
        """Says how warm it is."""
        return f"9 degrees in {city}"

    model = ChatOpenAI(model="any", base_url=server.base, api_key="-", extra_body=server.steering)
    messages = [HumanMessage("How warm is it?")]
    first, *chunks = model.bind_tools([weather], tool_choice="any", strict=True).stream(messages)
    called = sum(chunks, first)
    messages += [called, weather.invoke(called.tool_calls[0])]
    assert messages[-1].content in ("9 degrees in Oslo", "9 degrees in Lima")
    assert isinstance(model.with_structured_output(Place).invoke(messages), Place)
    by_function_call = model.with_structured_output(Place, method="function_calling", strict=True)
    assert isinstance(by_function_call.invoke(messages), Place)
