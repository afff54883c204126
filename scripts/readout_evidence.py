"""Prints the accuracy of each readout, with and without its bias, on which the defaults of `decide` rest.

Usage: readout_evidence.py TASKS FIRST COUNT READOUT,... FURCATE [MODEL FLAGS...]

TASKS holds sentiment.jsonl (SST-2), entailment.jsonl (RTE) and banking77.csv. COUNT rows from FIRST on are asked.
"""

import csv
import json
import math
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

Question = dict[str, Any]
Task = tuple[Question, list[tuple[str, int]]]

EMPTY_TEXT = "N/A"
BIAS_SHARES = [0, 0.5, 0.75, 1]


def choice(instructions: str, options: list[str]) -> Question:
    return {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(options)}


def tasks(folder: Path) -> dict[str, Task]:
    def records(name: str) -> list[tuple[str, int]]:
        lines = map(json.loads, (folder / name).read_text().splitlines())
        return [(line["context"].rsplit("\n", 1)[0], line["gold"]) for line in lines]

    reviews = [(text.removeprefix("Review: "), gold) for text, gold in records("sentiment.jsonl")]
    pairs = [
        ("Premise: " + text.removesuffix(" True or False?").replace("\nQuestion:", "\nHypothesis:"), gold)
        for text, gold in records("entailment.jsonl")
    ]
    with (folder / "banking77.csv").open(newline="") as file:
        rows = [(row["text"], row["category"].replace("_", " ")) for row in csv.DictReader(file)]
    draws = random.Random(1)
    intents = draws.sample(sorted({intent for _, intent in rows}), 5)
    queries = [(text, intents.index(intent)) for text, intent in rows if intent in intents]
    draws.shuffle(queries)
    return {
        "sentiment": (choice("What is the sentiment of the review?", ["negative", "positive"]), reviews),
        "entailment": ({"type": "noul", "instructions": "Does the premise imply the hypothesis?"}, pairs),
        "banking77": (choice("What is the customer asking about?", intents), queries),
    }


def log_probabilities(command: list[str], question: Question, texts: list[str]) -> list[list[float]]:
    requests = "".join(json.dumps({"state": text, "questions": {"q": question}}) + "\n" for text in texts)
    output = subprocess.run(command, input=requests, capture_output=True, text=True, check=True).stdout
    answers = [json.loads(line)["answers"]["q"] for line in output.splitlines()]
    shares = [[own["noul"], 1 - own["noul"]] if "noul" in own else own["probabilities"].values() for own in answers]
    return [[math.log(max(share, 1e-300)) for share in own] for own in shares]


def best(scores: list[float], biases: list[float], share: float) -> int:
    return max(range(len(scores)), key=lambda option: scores[option] - share * biases[option])


def main() -> None:
    folder, first, count, readouts, furcate, *flags = sys.argv[1:]
    print("task readout", *(f"less-{share}-of-the-bias" for share in BIAS_SHARES))
    for name, (question, rows) in tasks(Path(folder)).items():
        texts, right = zip(*rows[int(first) :][: int(count)], strict=True)
        for readout in readouts.split(","):
            command = [furcate, "decide", "-", "--readout", readout, *flags]
            biases, *scores = log_probabilities(command, question, [EMPTY_TEXT, *texts])
            pairs = list(zip(scores, right, strict=True))
            hits = [sum(best(own, biases, share) == gold for own, gold in pairs) for share in BIAS_SHARES]
            print(name, readout, *(f"{own / len(pairs):.1%}" for own in hits), flush=True)


if __name__ == "__main__":
    main()
