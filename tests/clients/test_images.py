"""Images, through System One's, OpenAI's and Anthropic's clients, and in Parquet."""

import base64
import json
import subprocess

import anthropic
import openai
import pyarrow as pa
import pyarrow.parquet as pq
import typesafe_sdk
from conftest import BINARY, FIXTURES

MODEL = FIXTURES / "vision/qwen3.5"
WIDE, TALL = (FIXTURES / f"vision/pictures/{name}.png" for name in ("wide", "tall"))
DATA = base64.b64encode(WIDE.read_bytes()).decode()
URL = f"data:image/png;base64,{DATA}"


def test_system_ones_client_uploads_an_image_and_reads_a_box(serve):
    server = serve(MODEL)
    client = typesafe_sdk.TypeSafeClient(api_key="none", base_url=server.url)
    questions = {"red": {"type": "noul", "instructions": "Red?"}, "lamp": {"type": "box", "instructions": "the lamp"}}
    reply = client.system_one(state="PHOTO", questions=questions, assets={"PHOTO": typesafe_sdk.Image(WIDE)})
    expected = server.post_json("/v1/systemone", {"images": [URL], "questions": questions})["answers"]
    assert reply.answers["red"].noul == expected["red"]["noul"]
    assert reply.answers["lamp"].box.model_dump() == expected["lamp"]["box"]


def test_the_chat_clients_get_one_answer(serve):
    url = serve(MODEL).url
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")

    def said(*parts):
        return [{"role": "user", "content": list(parts)}]

    words = {"type": "text", "text": "What?"}
    messages = said({"type": "image_url", "image_url": {"url": URL, "detail": "auto"}}, words)
    chat = client.chat.completions.create(model="m", messages=messages, max_tokens=8, temperature=0)
    items = said({"type": "input_image", "image_url": URL, "detail": "auto"}, {"type": "input_text", "text": "What?"})
    response = client.responses.create(model="m", input=items, max_output_tokens=8, temperature=0)
    blocks = said({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}}, words)
    message = anthropic.Anthropic(base_url=url, api_key="none").messages.create(
        model="m", messages=blocks, max_tokens=8, extra_body={"temperature": 0}
    )
    assert chat.choices[0].message.content == response.output_text == message.content[0].text
    assert chat.usage.prompt_tokens == message.usage.input_tokens + message.usage.cache_read_input_tokens > 50


def test_parquet_holds_images_as_bytes_or_as_hugging_face_does(tmp_path):
    files = [WIDE.read_bytes(), TALL.read_bytes()]
    stored = [{"bytes": files[0], "path": "gone.png"}, {"bytes": None, "path": str(TALL)}]
    pq.write_table(pa.table({"path": [str(WIDE), str(TALL)], "raw": files, "stored": stored}), tmp_path / "in.parquet")

    def probabilities(column):
        flags = ["--model", MODEL, "--ask", "Red?", "--image-column", column, "--json"]
        printed = subprocess.run([BINARY, "decide", tmp_path / "in.parquet", *flags], capture_output=True, check=True)
        return [json.loads(line)["answer_probability"] for line in printed.stdout.splitlines()]

    assert probabilities("path") == probabilities("raw") == probabilities("stored")
    assert len(set(probabilities("path"))) == 2
