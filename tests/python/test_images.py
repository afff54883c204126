"""Images in records and in tables."""

import furcate
import pandas as pd
import PIL.Image
import pytest
from conftest import FIXTURES, command

MODEL = FIXTURES / "vision/qwen3.5"
WIDE = FIXTURES / "vision/pictures/wide.png"
TURNED = FIXTURES / "vision/pictures/saved/turned.png"
QUESTIONS = {"answer": {"type": "noul", "instructions": "Red?"}}


@pytest.fixture
def engine():
    return furcate.Engine(MODEL, threads=1)


@pytest.mark.parametrize("path", [WIDE, TURNED])
def test_a_path_bytes_and_a_pillow_image_give_the_commands_answer(engine, path):
    [expected] = command("decide", "--image", path, "--ask", "Red?", model=MODEL)
    for source in (path, str(path), path.read_bytes(), PIL.Image.open(path)):
        reply = engine.decide({"images": [furcate.image(source)], "questions": QUESTIONS})
        assert reply["answers"] == expected["answers"]
    with pytest.raises(furcate.FileError, match="none.png"):
        furcate.image("none.png")


def test_generation_takes_an_image_url(engine):
    [expected] = command("generate", "--image", WIDE, "--chat", "What?", "--max-tokens", "5", model=MODEL)
    parts = [{"type": "image_url", "image_url": {"url": furcate.image(WIDE)}}, {"type": "text", "text": "What?"}]
    assert engine.generate({"messages": [{"role": "user", "content": parts}], "max_tokens": 5}) == expected


def test_a_cell_is_an_image_by_its_type_and_a_string_never_is(engine):
    data = WIDE.read_bytes()
    cells = [WIDE, data, PIL.Image.open(WIDE), {"bytes": data, "path": None}, str(WIDE), WIDE.with_name("none.png")]
    table = engine.decide_table(pd.DataFrame({"photo": cells}), QUESTIONS, "photo", progress=False)
    *images, text, _ = table["answer_probability"]
    assert len(set(images)) == 1
    assert text != images[0]
    assert "none.png" in table["error"].iloc[-1]
