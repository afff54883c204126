"""OpenAI's decisions route, through openai and LangChain, against System One's."""

import openai
import pytest
from conftest import FIXTURES
from langchain_openai.decisions import Choice, Level, OpenAIDecisions, Predicate, Score

TEXT = "The lamp arrived in pieces."
QUESTIONS = [
    {"type": "predicate", "name": "broken", "instructions": "Is it broken?"},
    {
        "type": "choice",
        "instructions": "Who?",
        "choices": [{"value": "sales"}, {"value": "returns", "description": "a"}],
    },
    {
        "type": "score",
        "name": "broken",
        "instructions": "How upset?",
        "levels": [{"label": "calm"}, {"label": "cross"}],
    },
]
SYSTEM_ONE = {
    "a": {"type": "noul", "instructions": "Is it broken?"},
    "b": {"type": "choice", "instructions": "Who?", "criteria": {"sales": None, "returns": "a"}},
    "c": {"type": "score", "instructions": "How upset?", "criteria": ["calm", "cross"]},
}


def decisions(server):
    """A function that asks `server` questions about an input, with a client that checks each reply's schema."""
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", _strict_response_validation=True)
    return lambda given, questions: client.decisions.create(model="any", input=given, questions=questions)


@pytest.mark.parametrize("model", ["qwen3.5", "decisions/kev.gguf"])
def test_both_routes_give_the_same_answers(serve, model):
    server = serve(str(FIXTURES / model))
    expected = server.post_json("/v1/systemone", {"state": TEXT, "questions": SYSTEM_ONE})["answers"]
    for given in [TEXT, [{"role": "user", "content": [{"type": "input_text", "text": TEXT}]}]]:
        reply = decisions(server)(given, QUESTIONS)
        broken, team, anger = reply.answers
        assert [broken.name, team.name, anger.name] == ["broken", None, "broken"]
        assert broken.probability == expected["a"]["noul"]
        assert team.choice == expected["b"]["choice"]
        assert anger.score == expected["c"]["score"]
        assert {option.value: option.probability for option in team.probabilities} == expected["b"]["probabilities"]
        assert [(option.value, option.label) for option in anger.probabilities] == [(0, "calm"), (1, "cross")]
        assert 0 < reply.usage.input_tokens_details.cached_tokens < reply.usage.input_tokens

    questions = {
        "broken": Predicate(instructions="Is it broken?"),
        "team": Choice(instructions="Who?", choices={"sales": None, "returns": "a"}),
        "anger": Score(instructions="How upset?", levels=[Level(label="calm"), Level(label="cross")]),
    }
    model = OpenAIDecisions(model="any", base_url=f"{server.url}/v1", api_key="none")
    answers = model.invoke({"input": TEXT, "questions": questions}).answers
    assert answers["broken"].probability == broken.probability
    assert answers["anger"].score == anger.score


def test_typed_choices_transcripts_refusals_and_images(serve):
    decide = decisions(serve("random:tiny-qwen3"))
    typed = [{"type": "choice", "instructions": "Is it?", "choices": [{"value": True}, {"value": "true"}]}]
    transcript = [
        {"role": "system", "content": "Be brief."},
        {"type": "function_call", "call_id": "1", "name": "weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "rain"},
        {"role": "user", "content": [{"type": "input_json", "data": {"a": 1}}]},
    ]
    assert [option.value for option in decide(transcript, typed).answers[0].probabilities] == [True, "true"]
    with pytest.raises(openai.BadRequestError, match="no URL is fetched") as refused:
        decide([{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}], typed)
    assert refused.value.param == "input.0.content.0.image_url"

    decide_if_certain = decisions(serve("random:tiny-qwen3", "--min-probability", "1"))
    unsure = decide_if_certain(TEXT, QUESTIONS[:1]).answers[0]
    assert unsure.type == "refusal"
    assert unsure.name == "broken"


def test_a_question_has_its_own_threshold_on_both_routes(serve):
    # With random weights, only options of one letter get enough probability not to be unsure anyway.
    thresholds = ["--min-probability", "1", "--min-probability", "broken=0"]
    server = serve("random:tiny-qwen3", "--readout", "likelihood", *thresholds)
    answers = decisions(server)(TEXT, QUESTIONS[:2]).answers
    assert [answer.type for answer in answers] == ["predicate", "refusal"]
    questions = {name: {"type": "choice", "criteria": ["a", "b"]} for name in ["broken", "team"]}
    reply = server.post_json("/v1/systemone", {"state": TEXT, "questions": questions})
    assert [answer.get("x_unsure", False) for answer in reply["answers"].values()] == [False, True]
