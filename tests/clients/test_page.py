"""The server's page in headless Chromium, and its description of the routes."""

import json
import os
import shutil
import subprocess
import sys

import jsonschema
import pytest
from conftest import FIXTURES
from playwright.sync_api import expect, sync_playwright

MODEL = FIXTURES / "vision/qwen3.5"
MARKUP = "<img src=x onerror=alert(1)> 'a' \"b\" $HOME"
SHORT_REPLIES = ("--max-tokens", "8")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """A function that opens a server's page. The page may neither fail nor fetch from elsewhere."""
    faults = []

    def open_page(server, **options):
        page = browser.new_page(**options)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda sent: sent.url.startswith((server.url, "data:")) or faults.append(sent.url))
        page.goto(server.url)
        return page

    yield open_page
    assert faults == []


def ask(page):
    """Returns the server's reply, once the page shows it."""
    page.get_by_label("Kind of answer").last.select_option("noul")
    with page.expect_response("**/v1/systemone") as response:
        page.get_by_role("button", name="Ask", exact=True).click()
    expect(page.locator("#answers")).to_contain_text("The saved state spared")
    return response.value.json()


def test_the_bars_are_the_servers_answers_and_markup_stays_text(serve, visit):
    page = visit(serve(MODEL))
    expect(page.locator("#model option")).to_have_count(1)
    page.get_by_label("Question", exact=True).last.fill(MARKUP)
    page.get_by_label("Add a picture").set_input_files(FIXTURES / "vision/pictures/wide.png")
    expect(page.locator("#pictures img")).to_have_count(1)
    answers = ask(page)["answers"]

    probabilities = [*answers["q1"]["probabilities"].values(), answers["q2"]["noul"], 1 - answers["q2"]["noul"]]
    shown = page.locator(".bar span:last-child").all_inner_texts()
    assert [int(text.removesuffix("%")) for text in shown] == pytest.approx([100 * p for p in probabilities], abs=0.5)
    expect(page.locator("#answers h3").last).to_contain_text(MARKUP)
    assert page.locator("#answers img").count() == 0
    ask(page)
    expect(page.locator("#answers")).not_to_contain_text("spared 0 of")


@pytest.mark.parametrize(("name", "interpreter"), [("curl", "bash"), ("Python", sys.executable)])
def test_the_code_that_it_shows_gets_the_same_answers(serve, visit, name, interpreter):
    page = visit(serve(MODEL, "--api-key", "secret"))
    page.get_by_label("API key").fill("secret")
    page.keyboard.press("Enter")
    expect(page.locator("#model option")).to_have_count(1)
    page.locator("#text").fill(f"{MARKUP}\nJSON\n")
    reply = ask(page)

    page.get_by_text(f"This request as {name}").click()
    code = page.locator("details[open] pre")
    expect(code).to_contain_text("FURCATE_API_KEY")
    assert "secret" not in code.inner_text()
    environment = os.environ | {"FURCATE_API_KEY": "secret"}
    run = subprocess.run([interpreter, "-c", code.inner_text()], env=environment, capture_output=True, text=True)
    assert json.dumps(reply["answers"]["q2"]["noul"]) in run.stdout, run.stderr


def test_a_chat_by_keyboard_on_a_dark_phone(serve, visit):
    server = serve(MODEL, *SHORT_REPLIES)
    page = visit(server, viewport={"width": 340, "height": 700}, color_scheme="dark")
    expect(page.locator("#model option")).to_have_count(1)
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == "message":
            break
    page.keyboard.type(MARKUP + "x" * 80)
    page.keyboard.press("Enter")

    expect(page.locator("#chat-summary")).to_contain_text("tokens in")
    expect(page.locator("#messages .user")).to_contain_text(MARKUP)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    red = page.evaluate("getComputedStyle(document.body).color").removeprefix("rgb(").split(",")[0]
    assert int(red) > 200


def test_the_description_has_the_routes_that_a_404_lists(serve):
    server = serve(MODEL)
    _, description = server.call("/openapi.json")
    response, missing = server.call("/v1/chat")
    assert response.status == 404
    listed = json.loads(missing)["error"]["message"].split("these are: ")[1].split(", ")
    assert sorted(listed) == sorted(json.loads(description)["paths"])


def test_the_descriptions_examples_run_and_fit_its_schemas(serve):
    others = ["--model", FIXTURES / "retrieval/embedder", "--model", FIXTURES / "retrieval/reranker"]
    server = serve(MODEL, *SHORT_REPLIES, *others)
    description = json.loads(server.call("/openapi.json")[1])

    def check(value, content):
        schema = content["application/json"]["schema"]
        jsonschema.validate(value, schema | {"components": description["components"]})

    posts = {route: methods["post"] for route, methods in description["paths"].items() if "post" in methods}
    assert len(posts) > 10
    for route, post in posts.items():
        example = post["requestBody"]["content"]["application/json"]["example"]
        check(example, post["requestBody"]["content"])
        response, reply = server.call(route, example)
        assert response.status == 200, f"{route}: {reply}"
        check(json.loads(reply), post["responses"]["200"]["content"])
