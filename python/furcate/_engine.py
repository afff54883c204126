"""A loaded model.

The methods for tables import their modules late, because importing pyarrow is slow.
"""

import json
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeVar, Unpack, overload

from . import _native, _options, _records, _waiting
from ._held_text import HeldText
from ._options import EngineOptions, EvalOptions, Path, PromptOptions, Readout
from ._progress import Progress
from ._records import Record, Result, to_json
from ._stream import Stream

Table = TypeVar("Table")


class Engine:
    """A model and its prefix cache. Calls from any threads and tasks share its forward passes.

    Records and results are dicts with the fields of the command's JSON. One bad record raises its error. Among
    many, it gets a result with `error`, and the others go on.
    """

    # `furcate.ray.Engine` runs its model on the stages at the other end of this.
    _link: _native.Link | None = None

    def __init__(self, model: Path | None = None, *, progress: bool = True, **options: Unpack[EngineOptions]) -> None:
        """Loads a folder, a GGUF file or a Hugging Face id. The keywords are the command's flags."""
        self._prompts = _options.select(options, PromptOptions)
        with Progress(progress, unit="B") as bar:
            call = _native.open(_options.engine_json(model, options), self._link)
            self._native: _native.Engine = _waiting.result(call, bar.step)
        # Python need not free the engine before it exits, and states may still wait to be written then.
        weakref.finalize(self, self._native.flush_cache)
        self._default_asker: _native.Asker | None = None
        with self._issuing_warnings():
            # A bad keyword of prompts is refused now, and not at the first question.
            if self._prompts:
                self._asker({})

    def __repr__(self) -> str:
        facts = self._describe()
        return f"<furcate.Engine {facts['model']} on {facts['device']}>"

    def __reduce__(self) -> Any:
        raise TypeError("an Engine stays in its process; open one in each")

    @overload
    def decide(self, records: Record, /, **options: Unpack[PromptOptions]) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def decide(
        self, records: Iterable[Record], /, *, progress: bool = True, **options: Unpack[PromptOptions]
    ) -> list[Result]: ...
    def decide(self, records: Any, /, *, progress: bool = True, **options: Unpack[PromptOptions]) -> Any:
        """Answers questions about a text: `{"state", "questions"}`."""
        with self._issuing_warnings():
            return _records.run(self._asker(options).decide, records, progress)

    def decide_each(self, records: Iterable[Record], /, **options: Unpack[PromptOptions]) -> Iterator[Result]:
        """As `decide`, but yields each result in order, and reads only a few hundred records ahead."""
        with self._issuing_warnings():
            yield from _records.run_lazily(self._asker(options).decide, records)

    @overload
    async def adecide(self, records: Record, /, **options: Unpack[PromptOptions]) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    async def adecide(self, records: Iterable[Record], /, **options: Unpack[PromptOptions]) -> list[Result]: ...
    async def adecide(self, records: Any, /, **options: Unpack[PromptOptions]) -> Any:
        """As `decide`, for asyncio. Cancelling the task cancels the work."""
        with self._issuing_warnings():
            return await _records.run_async(self._asker(options).decide, records)

    @overload
    def score(self, records: Record, /) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def score(self, records: Iterable[Record], /, *, progress: bool = True) -> list[Result]: ...
    def score(self, records: Any, /, *, progress: bool = True) -> Any:
        """Scores the continuations of a context: `{"context", "choices"}`."""
        with self._issuing_warnings():
            return _records.run(self._native.score, records, progress)

    def score_each(self, records: Iterable[Record], /) -> Iterator[Result]:
        """As `score`, but yields each result in order, and reads only a few hundred records ahead."""
        with self._issuing_warnings():
            yield from _records.run_lazily(self._native.score, records)

    @overload
    async def ascore(self, records: Record, /) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    async def ascore(self, records: Iterable[Record], /) -> list[Result]: ...
    async def ascore(self, records: Any, /) -> Any:
        """As `score`, for asyncio. Cancelling the task cancels the work."""
        with self._issuing_warnings():
            return await _records.run_async(self._native.score, records)

    @overload
    def embed(self, records: Record, /) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def embed(self, records: Iterable[Record], /, *, progress: bool = True) -> list[Result]: ...
    def embed(self, records: Any, /, *, progress: bool = True) -> Any:
        """Gives the `embedding` of `{"text"}`. A query also needs its `prompt_name` or `instruction`."""
        with self._issuing_warnings():
            return _records.run(self._native.embed, records, progress)

    def embed_each(self, records: Iterable[Record], /) -> Iterator[Result]:
        """As `embed`, but yields each result in order, and reads only a few hundred records ahead."""
        with self._issuing_warnings():
            yield from _records.run_lazily(self._native.embed, records)

    @overload
    async def aembed(self, records: Record, /) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    async def aembed(self, records: Iterable[Record], /) -> list[Result]: ...
    async def aembed(self, records: Any, /) -> Any:
        """As `embed`, for asyncio. Cancelling the task cancels the work."""
        with self._issuing_warnings():
            return await _records.run_async(self._native.embed, records)

    @overload
    def rerank(self, records: Record, /) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def rerank(self, records: Iterable[Record], /, *, progress: bool = True) -> list[Result]: ...
    def rerank(self, records: Any, /, *, progress: bool = True) -> Any:
        """Gives the `reranks` of `{"query", "documents"}`, in the order of the documents."""
        with self._issuing_warnings():
            return _records.run(self._native.rerank, records, progress)

    def rerank_each(self, records: Iterable[Record], /) -> Iterator[Result]:
        """As `rerank`, but yields each result in order, and reads only a few hundred records ahead."""
        with self._issuing_warnings():
            yield from _records.run_lazily(self._native.rerank, records)

    @overload
    async def arerank(self, records: Record, /) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    async def arerank(self, records: Iterable[Record], /) -> list[Result]: ...
    async def arerank(self, records: Any, /) -> Any:
        """As `rerank`, for asyncio. Cancelling the task cancels the work."""
        with self._issuing_warnings():
            return await _records.run_async(self._native.rerank, records)

    @overload
    def generate(self, records: Record, /) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, records: Iterable[Record], /, *, progress: bool = True) -> list[Result]: ...
    def generate(self, records: Any, /, *, progress: bool = True) -> Any:
        """Continues a `prompt` or answers `messages`, with any settings of sampling and structure."""
        with self._issuing_warnings():
            return _records.run(self._native.generate, records, progress)

    def generate_each(self, records: Iterable[Record], /) -> Iterator[Result]:
        """As `generate`, but yields each result in order, and reads only a few hundred records ahead."""
        with self._issuing_warnings():
            yield from _records.run_lazily(self._native.generate, records)

    @overload
    async def agenerate(self, records: Record, /) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    async def agenerate(self, records: Iterable[Record], /) -> list[Result]: ...
    async def agenerate(self, records: Any, /) -> Any:
        """As `generate`, for asyncio. Cancelling the task cancels the work."""
        with self._issuing_warnings():
            return await _records.run_async(self._native.generate, records)

    def stream(self, record: Record, /) -> Stream:
        """As `generate` for one record, piece by piece."""
        return Stream(self._native.generate(to_json(record), streams=True))

    def hold_text(self, text: str, /, **options: Unpack[PromptOptions]) -> HeldText:
        """Reads a text, and keeps its state for the questions that are put with the same options."""
        with self._issuing_warnings():
            return HeldText(_waiting.result(self._asker(options).hold_text(text)))

    def load_text(self, path: Path, /, **options: Unpack[PromptOptions]) -> HeldText:
        """Holds a text that was saved. If this engine would give it another state, that is computed."""
        with self._issuing_warnings():
            return HeldText(_waiting.result(self._asker(options).load_text(path)))

    def decide_table(
        self,
        table: Table,
        questions: Record | None = None,
        column: str | Sequence[str] = "text",
        *,
        progress: bool = True,
        **options: Unpack[PromptOptions],
    ) -> Table:
        """Asks about each row of a pandas, Polars or Arrow table, and returns it with the answers' columns.

        Without `questions`, it asks those that `heads` were fitted for.
        """
        from ._frames import Frame
        from ._tables import ColumnPlan

        frame = Frame(table)
        plan = ColumnPlan(frame.header, questions, column, self._prompts | options)
        with self._issuing_warnings():
            return frame.joined(plan.answerer(self._asker(options)).answer(frame, progress))

    def embed_table(
        self,
        table: Table,
        column: str | Sequence[str] = "text",
        *,
        prompt_name: str | None = None,
        instruction: str | None = None,
        dimensions: int | None = None,
        truncate: bool = False,
        progress: bool = True,
    ) -> Table:
        """Returns such a table with the column `embedding`, whose cells are lists of a fixed size."""
        settings = {"prompt_name": prompt_name, "instruction": instruction, "dimensions": dimensions}
        return self._retrieve("embed", table, column, settings | {"truncate": truncate}, progress)

    def rerank_table(
        self,
        table: Table,
        query: str | None = None,
        column: str | Sequence[str] = "text",
        *,
        query_column: str | None = None,
        instruction: str | None = None,
        truncate: bool = False,
        progress: bool = True,
    ) -> Table:
        """Returns such a table with the column `score`, for `query` or else for each row's own in `query_column`."""
        settings = {"query": query, "query_column": query_column, "instruction": instruction, "truncate": truncate}
        return self._retrieve("rerank", table, column, settings, progress)

    def evaluate(
        self,
        table: Table,
        questions: Record | None = None,
        column: str | Sequence[str] = "text",
        *,
        ask: str | None = None,
        labels: str = "answer",
        readout: Readout | Sequence[Readout] | None = None,
        accuracy: float = 0.9,
        progress: bool = True,
        **options: Unpack[EvalOptions],
    ) -> Table:
        """Compares the readouts, and any heads, on a table whose column Q has the right answers to question Q.

        Instead of `questions`, `ask` gives one, whose options are the values in the column `labels`.
        """
        from ._tables import LabelledTable

        settings: dict[str, Any] = {**self._prompts, **options}
        labelled = LabelledTable(table, questions, column, ask=ask, labels=labels, heads=settings.get("heads"))
        prompts = _options.prompts_json(settings)
        keywords = _options.to_json({"readout": readout, "accuracy": accuracy})
        return labelled.findings(self._native.evaluate(labelled.columns, labelled.rows, prompts, keywords), progress)

    def fit_answers(
        self,
        table: Table,
        questions: Record | None = None,
        column: str | Sequence[str] = "text",
        *,
        out: Path,
        ask: str | None = None,
        labels: str = "answer",
        heads: Path | None = None,
        force: bool = False,
        progress: bool = True,
    ) -> Table:
        """Fits a head for each question on such a table, saves them for `heads=`, and returns their quality.

        `ask` and `labels` are as in `evaluate`. Earlier `heads` can also give the questions.
        """
        from ._tables import LabelledTable

        labelled = LabelledTable(table, questions, column, ask=ask, labels=labels, heads=heads)
        return labelled.findings(self._native.fit_answers(labelled.columns, labelled.rows, out, force), progress)

    def _retrieve(
        self,
        purpose: Literal["embed", "rerank"],
        table: Any,
        column: str | Sequence[str],
        settings: Mapping[str, Any],
        progress: bool,
    ) -> Any:
        from ._frames import Frame
        from ._retrieval import RetrievalPlan

        frame = Frame(table)
        plan = RetrievalPlan(purpose, frame.header, column, settings)
        with self._issuing_warnings():
            return frame.joined(plan.answerer(self._native).answer(frame, progress))

    def _asker(self, options: Mapping[str, Any]) -> _native.Asker:
        if options:
            return self._native.asker(_options.prompts_json({**self._prompts, **options}))
        if self._default_asker is None:
            self._default_asker = self._native.asker(_options.prompts_json(self._prompts))
        return self._default_asker

    def _describe(self) -> dict[str, Any]:
        return dict(json.loads(self._native.describe()))

    @contextmanager
    def _issuing_warnings(self) -> Iterator[None]:
        """The engine's threads cannot call Python, so their warnings are issued when a call ends."""
        yield
        for message in self._native.take_warnings():
            _waiting.warn(message)
