"""The tables that come from reports of the `time_*.py` scripts."""

from .cells import against_aim, bold_if, digits, table
from .races import MODELS
from .reports import ScriptReport

RETRIEVAL_PEERS = ["llama.cpp", "sentence-transformers"]
STORED_TEXT_AIM = 30
MAX_COST_OF_16_QUESTIONS = 1.3


def retrieval() -> str:
    rows = []
    works = [
        ("embed", "Embedding 256 texts of 8 to 128 tokens", 2),
        ("rerank", "Reranking 32 documents of 100 tokens", 3),
    ]
    for name, title, aim in works:
        report = ScriptReport(name)
        seconds = [digits(report.median(arm)) for arm in ["furcate", *RETRIEVAL_PEERS]]
        lead = min(report.ratio(peer, "furcate") for peer in RETRIEVAL_PEERS)
        rows.append([title, *seconds, *against_aim(lead, aim)])
    return table(["Work", "furcate, s", "llama.cpp, s", "sentence-transformers, s", "Lead", "Aim"], rows)


def adapters() -> str:
    report = ScriptReport("adapters")
    seconds = [digits(report.median(arm)) for arm in ("one adapter", "eight adapters")]
    kept = report.ratio("one adapter", "eight adapters")
    return table(
        ["One adapter, s", "Eight adapters, s", "Share of the rate kept", "Aim"], [[*seconds, *against_aim(kept, 0.85)]]
    )


def image_reports() -> dict[str, ScriptReport]:
    return {"SmolVLM-256M": ScriptReport("images-smolvlm"), "Qwen3.5-0.8B": ScriptReport("images-qwen")}


def images() -> str:
    works = [
        ("The first token", "furcate, first token", "llama.cpp, first token", 2),
        ("16 questions", "furcate, 16 questions", "llama.cpp, 16 questions as chats", 3),
    ]
    rows = []
    for model, report in image_reports().items():
        for title, our_arm, their_arm, aim in works:
            ours = report.median(our_arm)
            theirs = report.median(their_arm)
            lead = report.ratio(their_arm, our_arm)
            rows.append([model, title, digits(ours), digits(theirs), *against_aim(lead, aim)])
    return table(["Model", "Work", "furcate, s", "llama.cpp, s", "Lead", "Aim"], rows)


def image_questions() -> str:
    rows = []
    for model, report in image_reports().items():
        one = report.median("furcate, 1 question")
        sixteen = report.median("furcate, 16 questions")
        ratio = report.ratio("furcate, 16 questions", "furcate, 1 question")
        cost = bold_if(ratio > MAX_COST_OF_16_QUESTIONS, digits(ratio))
        rows.append([model, digits(one), digits(sixteen), cost, f"At most {MAX_COST_OF_16_QUESTIONS}"])
    return table(["Model", "One question, s", "16 questions, s", "Ratio", "Aim"], rows)


def stored_texts() -> str:
    rows = []
    for model, suffix in MODELS.items():
        report = ScriptReport(f"stored-{suffix}")
        for server in ("furcate", "llama.cpp"):
            cold = report.median(f"{server}, cold")
            cached = report.median(f"{server}, from the system's cache")
            on_disk = report.median(f"{server}, from the disk")
            misses_aim = server == "furcate" and cold / on_disk < STORED_TEXT_AIM
            gain = bold_if(misses_aim, f"{cold / on_disk:.0f}")
            megabytes = report.median(f"{server}, MB of files")
            rows.append([model, server, *map(digits, [cold, cached, on_disk]), gain, digits(megabytes)])
    header = [
        "Model",
        "Server",
        "Cold, s",
        "From the system's cache, s",
        "From disk, s",
        "Times sooner from disk",
        "Files, MB",
    ]
    return table(header, rows)


def agent() -> str:
    report = ScriptReport("agent")
    servers = {
        "furcate": "furcate",
        "llama.cpp -fa off": "llama.cpp, flash attention off",
        "llama.cpp -fa on": "llama.cpp, flash attention on",
    }

    def seconds(server: str) -> list[float]:
        return [report.median(f"{server}, {part}") for part in ("first prompt", "later turns")]

    rows = []
    for server, title in servers.items():
        ratio = sum(seconds(server)) / sum(seconds("furcate"))
        repeated = report.median(f"{server}, most tokens computed again")
        rows.append([title, *map(digits, seconds(server)), digits(ratio), f"{repeated:.0f}"])
    return table(
        ["Server", "First prompt, s", "20 turns, s", "Times furcate's whole time", "Most tokens computed again"], rows
    )


def stages() -> str:
    report = ScriptReport("stages")
    rows = []
    for work, aim in [("a prefill of 2,048 tokens", 1.6), ("one stream", 0.85), ("16 streams", 1.6)]:
        arms = [f"{work}, one process", f"{work}, two stages"]
        seconds = [digits(report.median(arm)) for arm in arms]
        rows.append([work.capitalize(), *seconds, *against_aim(report.ratio(*arms), aim)])
    return table(["Work", "One process, s", "Two stages, s", "Speed-up", "Aim"], rows)


def stage_costs() -> str:
    report = ScriptReport("stages")
    rows = [
        ["A hop between two actors on one machine, ms", digits(1000 * report.median("a hop"))],
        ["A stage's peak memory with a tiny model, MB", digits(report.median("peak MB of the runtime"))],
        [
            "The same after loading the 1.7B, whose weights take 3,423 MB",
            digits(report.median("peak MB after loading")),
        ],
        ["The same after the long prefill", digits(report.median("peak MB after the prefill"))],
    ]
    return table(["Cost", "Measured"], rows)


TABLES = [retrieval, adapters, images, image_questions, stored_texts, agent, stages, stage_costs]
