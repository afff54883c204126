"""Prints the accuracy of `tags` and `score` on public labels, beside that of always giving the commonest label.

Usage: tag_and_score_evidence.py DATA FIRST COUNT FURCATE [FLAGS...]

DATA holds banking77.csv, NLTK's folder reuters, and the ratings that come with VADER, which are
amazonReviewSnippets_GroundTruth.txt and movieReviewSnippets_GroundTruth.txt. COUNT rows from FIRST on are asked.
"""

import bisect
import csv
import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

REUTERS_TOPICS = {"acq": "takeovers", "crude": "crude oil", "grain": "grain", "ship": "shipping"}
NEWS_CHARACTERS = 160
BANKING_INTENTS = ["exchange_rate", "lost_or_stolen_card", "change_pin", "request_refund"]
ROWS = 256


class Task(NamedTuple):
    question: dict[str, Any]
    # Each text, with its tags or the index of its level.
    rows: list[tuple[str, Any]]


def tags(instructions: str, names: list[str]) -> dict[str, Any]:
    return {"type": "tags", "instructions": instructions, "criteria": dict.fromkeys(names)}


def reuters(folder: Path) -> Task:
    """The starts of news stories. Each is drawn from a topic that is drawn first, so that no topic is rare."""
    lines = (folder / "reuters/cats.txt").read_text().splitlines()
    stories = [line.split() for line in lines if line.startswith("training/")]
    draws = random.Random(1)
    rows = []
    for _ in range(ROWS):
        topic = draws.choice(list(REUTERS_TOPICS))
        story = draws.choice([story for story in stories if topic in story])
        stories.remove(story)
        words = (folder / "reuters" / story[0]).read_text(encoding="latin-1").split()
        text = " ".join(words)[:NEWS_CHARACTERS].rsplit(" ", 1)[0]
        rows.append((text, {name for label, name in REUTERS_TOPICS.items() if label in story}))
    return Task(tags("What is the news about?", list(REUTERS_TOPICS.values())), rows)


def banking(folder: Path) -> Task:
    """Two of banking77's queries in one text. Each has one of the tags, or else any other intent."""
    with (folder / "banking77.csv").open(newline="") as file:
        queries = [(row["text"].strip(), row["category"]) for row in csv.DictReader(file)]
    draws = random.Random(1)
    tagged = [query for query in queries if query[1] in BANKING_INTENTS]
    others = [query for query in queries if query[1] not in BANKING_INTENTS]
    draws.shuffle(tagged)
    rows = []
    while len(tagged) >= 2:
        pair = [tagged.pop() if draws.random() < 0.7 else draws.choice(others) for _ in range(2)]
        names = {intent.replace("_", " ") for _, intent in pair if intent in BANKING_INTENTS}
        rows.append((" ".join(text for text, _ in pair), names))
    names_in_order = [intent.replace("_", " ") for intent in BANKING_INTENTS]
    return Task(tags("What does the customer ask about?", names_in_order), rows)


def ratings(path: Path, instructions: str, levels: list[str], cuts: list[float]) -> Task:
    """Sentences with the mean of twenty people's ratings, from -4 to 4, which is cut into levels."""
    lines = [line.split("\t") for line in path.read_text(errors="replace").splitlines()]
    rows = [(text, bisect.bisect(cuts, float(rating))) for _, rating, text in random.Random(1).sample(lines, ROWS)]
    return Task({"type": "score", "instructions": instructions, "criteria": levels}, rows)


def tasks(folder: Path) -> dict[str, Task]:
    return {
        "reuters": reuters(folder),
        "banking": banking(folder),
        "products": ratings(
            folder / "amazonReviewSnippets_GroundTruth.txt",
            "How does the writer feel?",
            ["very negative", "negative", "neutral", "positive", "very positive"],
            [-2, -0.5, 0.5, 2],
        ),
        "films": ratings(
            folder / "movieReviewSnippets_GroundTruth.txt",
            "How good is the film, by this review?",
            ["bad", "average", "good"],
            [-0.5, 0.5],
        ),
    }


def verdicts(task: Task, answer: dict[str, Any], label: Any) -> list[tuple[Any, Any]]:
    """What was answered and what is right: once for a score, and once for each tag."""
    if answer["type"] == "tags":
        return [(name in answer["tags"], name in label) for name in task.question["criteria"]]
    probabilities = list(answer["probabilities"].values())
    return [(probabilities.index(max(probabilities)), label)]


def main() -> None:
    folder, first, count, furcate, *flags = sys.argv[1:]
    print("task verdicts accuracy commonest-label unsure-rows")
    for name, task in tasks(Path(folder)).items():
        rows = task.rows[int(first) :][: int(count)]
        requests = "".join(json.dumps({"state": text, "questions": {"q": task.question}}) + "\n" for text, _ in rows)
        command = [furcate, "decide", "-", *flags]
        output = subprocess.run(command, input=requests, capture_output=True, text=True, check=True).stdout
        answers = [json.loads(line)["answers"]["q"] for line in output.splitlines()]
        by_row = [verdicts(task, answer, label) for answer, (_, label) in zip(answers, rows, strict=True)]
        columns = list(zip(*by_row, strict=True))
        total = len(rows) * len(columns)
        hits = sum(given == right for column in columns for given, right in column)
        commonest = sum(max(Counter(right for _, right in column).values()) for column in columns)
        unsure = sum(answer.get("x_unsure", False) for answer in answers)
        print(name, total, f"{hits / total:.1%}", f"{commonest / total:.1%}", unsure, flush=True)


if __name__ == "__main__":
    main()
