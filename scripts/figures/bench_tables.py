"""The tables that come from reports of `furcate bench`."""

from collections.abc import Callable

from .cells import Row, against_aim, digits, table
from .races import MODELS, ONE_STREAM_AIM, WEIGHTS, Weights, against_fastest_peer, race
from .reports import BenchRow

RACE_HEADER = ["furcate, tokens/s", "Fastest peer", "Its tokens/s", "Lead", "Aim"]
PROMPT_KINDS = ["prose", "math", "code"]
DECISIONS = {
    "1 question": "1 question, a decision model",
    "8 questions": "8 questions, a decision model",
    "32 questions": "32 questions, a decision model",
    "8 more": "8 more about the same text",
}


def race_cells(row: BenchRow, aim: float | None) -> Row:
    ours = digits(row.figure("furcate tokens/s"))
    theirs = digits(row.figure("its tokens/s"))
    return [ours, row.label("fastest peer"), theirs, *against_aim(row.figure("furcate is"), aim)]


def race_table(workload: str, aim_of: Callable[[Weights], float | None]) -> str:
    rows = []
    for model in MODELS:
        for weights in WEIGHTS:
            title = f"`{weights.title}`" if weights.title.startswith("--") else weights.title
            rows.append([model, title, *race_cells(race(model, weights, workload), aim_of(weights))])
    return table(["Model", "Weights", *RACE_HEADER], rows)


def prefill() -> str:
    return race_table("prompt", lambda weights: weights.prefill_aim)


def one_stream() -> str:
    return race_table("one stream", lambda _: ONE_STREAM_AIM)


def eight_streams() -> str:
    return race_table("eight streams", lambda weights: weights.eight_streams_aim)


def long_prompt() -> str:
    prefill = against_fastest_peer("context-qwen", "prompt of 8000")
    stream = against_fastest_peer("context-qwen", "one stream at 8000")
    rows = [
        ["Prefill of 8,000 tokens", *race_cells(prefill, aim=2)],
        ["One stream after it", *race_cells(stream, aim=1.5)],
    ]
    return table(["Work", *RACE_HEADER], rows)


def questions() -> str:
    arms = {
        "b_batched": "Each question reads the text again, in padded batches",
        "native": "The text is read once",
        "stored": "The text's state is loaded from disk",
    }
    rows = []
    for arm, title in arms.items():
        row = BenchRow("native", arm=arm)
        rows.append(
            [title, f"{row.figure('tokens'):,.0f}", digits(row.figure("all ms")), digits(row.figure("speed-up"))]
        )
    return table(["Way", "Tokens computed", "Time, ms", "Speed-up"], rows)


def questions_against_peers() -> str:
    def cells(row: BenchRow) -> Row:
        *without_aim, _ = race_cells(row, aim=None)
        return without_aim

    rows = [["32 questions, SmolLM2-360M", *cells(against_fastest_peer("questions", "questions"))]]
    for workload, title in DECISIONS.items():
        rows.append([title, *cells(against_fastest_peer("decisions", workload))])
    return table(["Work", *RACE_HEADER[:-1]], rows)


def batches() -> str:
    rows = []
    for title, task, our_arm in [
        ("Scoring choices", "endings", "shared"),
        ("Generating", "continuations", "continuous"),
    ]:
        arms = [BenchRow("batching", task=task, arm=arm, batch=8) for arm in ("padded", our_arm)]
        rows.append([title, *(digits(arm.figure("speed-up")) for arm in arms)])
    return table(["Work", "Padded batches", "furcate's batches"], rows)


def serving() -> str:
    rows = []
    for text in (512, 2048):
        for count in (1, 4):
            arms = [
                BenchRow("latency", arm=f"{arm} text", text=text, questions=count)
                for arm in ("new", "cached", "stored")
            ]
            rows.append([f"{text:,}", str(count), *(digits(arm.figure("ms at the client")) for arm in arms)])
    return table(["Text, tokens", "Questions", "New text, ms", "Cached text, ms", "Text on disk, ms"], rows)


def speculation_row(report: str, kind: str) -> Row:
    def stream(engine: str, drafting: str) -> BenchRow:
        return BenchRow(report, prompts=kind, engine=engine, drafting=drafting)

    their_streams = [stream("llama.cpp", drafting) for drafting in ("none", "model", "n-grams")]
    their_best = min(their_streams, key=lambda row: row.figure("furcate is"))
    streams = [stream("furcate", "none"), stream("furcate", "model+lookup"), stream("llama.cpp", "none"), their_best]
    rates = [digits(row.figure("tokens/s")) for row in streams]
    same_texts = [f"{row.figure('same text'):.0f}" for row in (streams[1], stream("llama.cpp", "model"))]
    return [kind.capitalize(), *rates, digits(their_best.figure("furcate is")), *same_texts]


def speculation() -> str:
    rows = [speculation_row("speculation", kind) for kind in PROMPT_KINDS]
    rows.append(speculation_row("schema", "schema"))
    rates = ["furcate, plain", "furcate, speculating", "llama.cpp, plain", "llama.cpp at its best"]
    return table(["Prompts", *rates, "Lead", "Same texts, furcate", "Same texts, llama.cpp"], rows)


def drafter_table(report: str, arms: dict[str, str]) -> str:
    prompts = [*PROMPT_KINDS, "edit"]
    rows = []
    for arm, title in arms.items():
        cells = [BenchRow(report, table="Every arm", prompt=prompt, arm=arm) for prompt in prompts]
        rows.append([title, *(digits(cell.figure("speed-up")) for cell in cells)])
    return table(["Drafter", *map(str.capitalize, prompts)], rows)


def drafters() -> str:
    arms = {
        "adaptive": "The 135M and lookup",
        "model": "The 135M alone",
        "lookup": "Lookup alone",
        "useless": "Always wrong",
    }
    return drafter_table("drafters", arms)


def head() -> str:
    arms = {"adaptive": "The head and lookup", "head": "The head alone", "lookup": "Lookup alone"}
    return drafter_table("head", arms)


TABLES = [
    prefill,
    one_stream,
    eight_streams,
    long_prompt,
    questions,
    questions_against_peers,
    batches,
    serving,
    speculation,
    drafters,
    head,
]
