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
# A question, and texts with the index of their right option.
Task = tuple[Question, list[tuple[str, int]]]

# A readout's bias is what it answers for this text. Each share of the bias is subtracted in turn.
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


def option_probabilities(answer: dict[str, Any]) -> list[float]:
    if "noul" in answer:
        return [answer["noul"], 1 - answer["noul"]]
    return list(answer["probabilities"].values())


def log_probabilities(command: list[str], question: Question, texts: list[str]) -> list[list[float]]:
    """The log-probability of each option, for each text."""
    requests = "".join(json.dumps({"state": text, "questions": {"q": question}}) + "\n" for text in texts)
    output = subprocess.run(command, input=requests, capture_output=True, text=True, check=True).stdout
    rows = []
    for line in output.splitlines():
        probabilities = option_probabilities(json.loads(line)["answers"]["q"])
        rows.append([math.log(max(probability, 1e-300)) for probability in probabilities])
    return rows


def best_option(scores: list[float], biases: list[float], share: float) -> int:
    return max(range(len(scores)), key=lambda option: scores[option] - share * biases[option])


def main() -> None:
    folder, first, count, readouts, furcate, *flags = sys.argv[1:]
    print("task readout", *(f"less-{share}-of-the-bias" for share in BIAS_SHARES))
    for name, (question, rows) in tasks(Path(folder)).items():
        texts, right_options = zip(*rows[int(first) :][: int(count)], strict=True)
        for readout in readouts.split(","):
            command = [furcate, "decide", "-", "--readout", readout, *flags]
            biases, *scores_by_text = log_probabilities(command, question, [EMPTY_TEXT, *texts])
            accuracies = []
            for share in BIAS_SHARES:
                chosen = [best_option(scores, biases, share) for scores in scores_by_text]
                hits = sum(option == right for option, right in zip(chosen, right_options, strict=True))
                accuracies.append(f"{hits / len(texts):.1%}")
            print(name, readout, *accuracies, flush=True)


if __name__ == "__main__":
    main()
