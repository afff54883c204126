"""A progress bar, which shows only once work has taken a while."""

from typing import Any

DELAY_SECONDS = 2


class Progress:
    def __init__(self, shown: bool, total: int | None = None, unit: str = "row") -> None:
        self._bar: Any = None
        if shown:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=total, unit=unit, delay=DELAY_SECONDS, leave=False, unit_scale=unit == "B")

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, count: int = 1) -> None:
        if self._bar is not None:
            self._bar.update(count)

    def step(self, note: dict[str, Any]) -> None:
        """Follows work in several named steps."""
        if self._bar is not None:
            self._bar.desc = note["step"]
            self._bar.total = note["total"]
            self._bar.update(note["done"] - self._bar.n)
