"""The model `furcate` for lm-evaluation-harness, which importing this registers. It needs `furcate[lm-eval]`.

The harness loads no plug-ins, so `python -m furcate.lm_eval` runs its command with this model known.
"""

import zlib
from collections import defaultdict
from typing import Any

# The harness registers its own models only while it knows none.
import lm_eval.models  # noqa: F401
from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from . import _waiting
from ._engine import Engine
from ._errors import InputError, LimitError
from ._options import Path
from ._progress import Progress
from ._records import to_json

__all__ = ["FurcateLM"]

_SAMPLING = {"temperature", "top_k", "top_p", "min_p", "seed"}
_PENALTIES = {"repetition_penalty", "presence_penalty", "frequency_penalty"}
# A context with more continuations is split, which bounds one request.
_MAX_CHOICES_PER_TRIE = 256
_OPEN_THOUGHT = "<think>"
_CLOSE_THOUGHT = "</think>"


def _without_open_thought(prompt: str) -> str:
    """Closes a thought that a chat template has opened, as Qwen's templates do when thinking is off."""
    before, tag, after = prompt.rpartition(_OPEN_THOUGHT)
    if not tag or after.strip():
        return prompt
    return f"{before}{_OPEN_THOUGHT}\n\n{_CLOSE_THOUGHT}\n\n"


@register_model("furcate")
class FurcateLM(TemplateLM):
    """Scores all the continuations of a context in one trie. Other arguments go to `furcate.Engine`.

    The model does not think, unless `enable_thinking` or `think_end_token` is given.
    """

    def __init__(
        self,
        pretrained: Path | Engine | None = None,
        max_length: int | None = None,
        max_gen_toks: int = 256,
        device: str | None = None,
        batch_size: int | str | None = None,
        max_batch_size: int | None = None,
        enable_thinking: bool | None = None,
        think_end_token: str | int | None = None,
        chat_template_args: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        # The harness passes cuda:0 and a batch of 1 unless it is told otherwise. The engine batches by itself.
        options["device"] = None if device == "cuda:0" else device
        self.engine = pretrained if isinstance(pretrained, Engine) else Engine(pretrained, **options)
        self._facts = self.engine._describe()
        self.max_length = max_length or min(self._facts["context_length"], self._facts["max_request_tokens"])
        self.max_gen_toks = max_gen_toks
        variables = dict(chat_template_args or {})
        if enable_thinking is None:
            enable_thinking = variables.get("enable_thinking", think_end_token is not None)
        self.enable_thinking = bool(enable_thinking)
        self._template_variables = variables | {"enable_thinking": self.enable_thinking}
        self.think_end_token = self._token_text(think_end_token or _CLOSE_THOUGHT) if self.enable_thinking else None

    def _token_text(self, token: str | int) -> str:
        """The harness takes a token as its text or as its id."""
        return self.engine._native.detokenize([int(token)]) if str(token).isdigit() else str(token)

    @property
    def eot_token_id(self) -> int:
        return int(self._facts["end_tokens"][0])

    @property
    def prefix_token_id(self) -> int:
        return self.eot_token_id if self._facts["start_token"] is None else int(self._facts["start_token"])

    @property
    def tokenizer_name(self) -> str:
        """The harness keeps rendered prompts under this name, so it says how they are rendered too."""
        settings = to_json([self._facts["chat_template"], self._template_variables])
        name = str(self._facts["model"]).replace("/", "__")
        return f"{name}__{zlib.crc32(settings.encode()):08x}"

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **kwargs: Any) -> list[int]:
        return self.engine._native.tokenize(string, add_special_tokens is not False)

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        return self._facts["chat_template"] if chat_template else None

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        variables = to_json(self._template_variables)
        prompt = self.engine._native.render_chat(to_json(chat_history), add_generation_prompt, variables)
        return prompt if self.enable_thinking else _without_open_thought(prompt)

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[tuple[float, bool]]:
        if self.enable_thinking:
            raise InputError("choices cannot be scored inside a thought; leave out enable_thinking and think_end_token")
        scores: list[tuple[float, bool]] = super().loglikelihood(requests, disable_tqdm)
        return scores

    def _loglikelihood_tokens(
        self, requests: list[tuple[Any, list[int], list[int]]], disable_tqdm: bool = False, **kwargs: Any
    ) -> list[tuple[float, bool]]:
        cache_keys = [key for key, _, _ in requests]
        continuations = [continuation for _, _, continuation in requests]
        by_context = defaultdict(list)
        for index, (_, context, continuation) in enumerate(requests):
            # As in the harness's own models, a long context loses its start.
            room = self.max_length + 1 - len(continuation)
            if room < 1:
                raise LimitError(f"a continuation has {len(continuation)} tokens, and max_length is {self.max_length}")
            by_context[tuple(context[-room:])].append(index)
        # In this order, contexts that start alike find each other in the prefix cache.
        groups = [
            (list(context), indices[first : first + _MAX_CHOICES_PER_TRIE])
            for context, indices in sorted(by_context.items())
            for first in range(0, len(indices), _MAX_CHOICES_PER_TRIE)
        ]

        def start(group: tuple[list[int], list[int]]) -> Any:
            context, indices = group
            return self.engine._native.continuations(context, [continuations[index] for index in indices])

        results = [(0.0, True)] * len(requests)
        with Progress(not disable_tqdm, len(requests), "request") as bar, _waiting.ahead(groups, start) as calls:
            for (_, indices), call in calls:
                for index, (log_probability, is_greedy) in zip(indices, _waiting.result(call), strict=True):
                    results[index] = (log_probability, is_greedy)
                    if cache_keys[index] is not None:
                        self.cache_hook.add_partial("loglikelihood", cache_keys[index], results[index])
                bar.advance(len(indices))
        return results

    def loglikelihood_rolling(self, requests: list[Instance], disable_tqdm: bool = False) -> list[float]:
        request_indices = []
        windows = []
        for index, request in enumerate(requests):
            tokens = self.tok_encode(request.args[0])
            for window in get_rolling_token_windows(tokens, self.prefix_token_id, self.max_length, context_len=1):
                request_indices.append(index)
                context, continuation = make_disjoint_window(window)
                windows.append((None, context, continuation))
        sums = [0.0] * len(requests)
        scores = self._loglikelihood_tokens(windows, disable_tqdm)
        for index, (log_probability, _) in zip(request_indices, scores, strict=True):
            sums[index] += log_probability
        for request, total in zip(requests, sums, strict=True):
            self.cache_hook.add_partial("loglikelihood_rolling", request.args, total)
        return sums

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        records = (self._record(*request.args) for request in requests)
        texts = []
        with Progress(not disable_tqdm, len(requests), "request") as bar:
            for request, result in zip(requests, self.engine.generate_each(records), strict=True):
                if "error" in result:
                    raise InputError(result["error"]["message"])
                _, settings = request.args
                stops = normalize_gen_kwargs(settings, self.max_gen_toks)["until"]
                text = postprocess_generated_text(result["text"], stops, self.think_end_token)
                texts.append(text)
                self.cache_hook.add_partial("generate_until", request.args, text)
                bar.advance()
        return texts

    def _record(self, context: str, given: dict[str, Any]) -> dict[str, Any]:
        settings = dict(normalize_gen_kwargs(given, self.max_gen_toks))
        max_tokens = settings.pop("max_gen_toks")
        until = settings.pop("until")
        if unknown := settings.keys() - _SAMPLING - _PENALTIES - {"do_sample"}:
            raise InputError(f"furcate does not generate with {', '.join(sorted(unknown))}")
        max_prompt_tokens = self.max_length - max_tokens
        if max_prompt_tokens < 1:
            raise LimitError(
                f"max_gen_toks is {max_tokens}, which leaves no prompt in a max_length of {self.max_length}"
            )
        prompt = self.tok_encode(context)[-max_prompt_tokens:] or [self.prefix_token_id]
        # The harness sets the temperature to 0 where do_sample is false.
        settings.pop("do_sample", None)
        # A stop string does not apply inside a thought, so then the text is cut afterwards.
        stops = [] if self.enable_thinking else [text for text in until if text]
        return {**settings, "prompt": prompt, "max_tokens": max_tokens, "stop": stops}


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
