"""Writes figures as Markdown."""

from collections.abc import Iterable

Row = list[str]


def digits(value: float) -> str:
    """Three significant digits, or the whole number."""
    decimals = 2 if value < 10 else 1 if value < 100 else 0
    return f"{value:,.{decimals}f}"


def against_aim(ratio: float, aim: float | None) -> Row:
    """A ratio, in bold if it is under its aim, and the aim."""
    if aim is None:
        return [f"{ratio:.2f}", ""]
    return [bold_if(ratio < aim, f"{ratio:.2f}"), f"{aim:g}"]


def bold_if(condition: bool, text: str) -> str:
    return f"**{text}**" if condition else text


def table(header: Row, rows: Iterable[Row]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in [header, *rows]]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)
