"""The settings of a call, and the request that they make along with the model's defaults."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from . import _core
from ._core import InputError
from ._generation_config import GenerationConfig

_MAX_NEW = 1024
_TOP_K = 50  # As in transformers.


class Settings(TypedDict, total=False):
    """Of one call. What is missing or None comes from the model's generation_config.json."""

    max_new: int | None
    min_new: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    seed: int | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    suppress_tokens: Sequence[int] | None
    bad_words: Sequence[Sequence[int]] | None
    no_repeat_ngram: int | None
    stop: str | Sequence[str] | None
    stop_tokens: Sequence[int] | None
    ignore_eos: bool | None
    logprobs: int | None
    prompt_logprobs: int | None
    json_schema: Mapping[str, Any] | None
    regex: str | None
    choice: Sequence[str] | None
    grammar: str | None
    tools: Sequence[Mapping[str, Any] | Callable[..., Any]] | None
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    continue_final: bool | None
    keep_special_tokens: bool | None
    repeatable: bool | None
    cache_salt: str | None
    raw: bool | None
    template: Mapping[str, Any] | None


# The settings that a Request has under the same name, and their keys in generation_config.json.
_PLAIN = {
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "temperature": "temperature",
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram": "no_repeat_ngram_size",
    "max_new": "max_new_tokens",
    "min_new": "min_new_tokens",
    "bad_words": "bad_words_ids",
    "presence_penalty": "",
    "frequency_penalty": "",
    "stop_tokens": "",
    "logprobs": "",
    "prompt_logprobs": "",
    "repeatable": "",
    "cache_salt": "",
}
_SAMPLING = {"temperature", "top_k", "top_p", "min_p"}
_FLAGS = ("ignore_eos", "parallel_tool_calls", "continue_final", "keep_special_tokens", "raw")
_COUNTS_OF_LOGPROBS = ("logprobs", "prompt_logprobs")  # False would count as 0, which is on.
_TYPES: dict[str, type] = {
    **dict.fromkeys(_FLAGS, int),
    **dict.fromkeys(("regex", "grammar", "cache_salt"), str),
    **dict.fromkeys(("logit_bias", "json_schema", "template"), Mapping),
    **dict.fromkeys(("suppress_tokens", "stop", "choice", "tools"), Sequence),
}


def _wrong_type(name: str, value: object) -> InputError:
    return InputError(f"{name} is of a wrong type or size: {value!r:.80}")


def given_settings(settings: Settings) -> dict[str, Any]:
    """Those that are not None."""
    if unknown := settings.keys() - Settings.__annotations__:
        known = ", ".join(Settings.__annotations__)
        raise InputError(f"unknown setting {min(unknown)}; the known ones are {known}")
    given = {name: value for name, value in settings.items() if value is not None}
    for name, value in given.items():
        is_flag_for_count = name in _COUNTS_OF_LOGPROBS and isinstance(value, bool)
        if is_flag_for_count or not isinstance(value, _TYPES.get(name, object)):
            raise _wrong_type(name, value)
    return given


def _integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise _wrong_type(name, value) from None


class RequestMaker:
    def __init__(self, config: GenerationConfig, vocabulary: int) -> None:
        self._config, self._vocabulary = config, vocabulary
        values = config.values
        self._defaults: dict[str, Any] = {"temperature": 1.0, "top_k": _TOP_K}
        self._defaults |= {name: values[key] for name, key in _PLAIN.items() if key in values}
        # transformers passes over ids that it cannot suppress.
        self._suppressed, self._first_suppressed = (
            [token for token in values.get(key, []) if 0 <= token < vocabulary]
            for key in ("suppress_tokens", "begin_suppress_tokens")
        )
        self._bias = {token: bias for [token], bias in values.get("sequence_bias", [])}

    def make(self, prompt: list[int], given: Mapping[str, Any], index: int) -> _core.Request:
        """`index` is the prompt's place in its call."""
        fields = self._defaults | {name: given[name] for name in given.keys() & _PLAIN.keys()}
        if not (self._config.values.get("do_sample") or given.keys() & _SAMPLING):
            fields |= {"temperature": 0.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
        if "max_new" not in fields:
            fields["max_new"] = self._default_max_new(len(prompt))
        if "min_new" not in fields:
            fields["min_new"] = max(self._config.values.get("min_length", 0) - len(prompt), 0)
        suppressed = map(self._suppressed_id, given.get("suppress_tokens", self._suppressed))
        fields["logit_bias"] = dict(given.get("logit_bias", self._bias))
        fields["logit_bias"] |= dict.fromkeys(suppressed, -math.inf)
        fields["first_suppressed"] = self._first_suppressed
        fields["stop_at_eos"] = not given.get("ignore_eos")
        fields["seed"] = (_integer("seed", given["seed"]) + index) % 2**64
        fields["prompt"] = prompt
        request = _core.Request()
        for name, value in fields.items():
            try:
                setattr(request, name, value)
            except TypeError:
                raise _wrong_type(name, value) from None
        self._config.check_use(request.temperature != 0, len(prompt))
        return request

    def _suppressed_id(self, value: object) -> int:
        if not 0 <= (token := _integer("suppress_tokens", value)) < self._vocabulary:
            raise InputError(
                f"suppress_tokens has token {token}, outside the vocabulary of {self._vocabulary}"
            )
        return token

    def _default_max_new(self, prompt_tokens: int) -> int:
        if "max_length" not in self._config.values:
            return _MAX_NEW
        if (room := int(self._config.values["max_length"]) - prompt_tokens) < 1:
            raise self._config.refusal("max_length", "max_new, a shorter prompt")
        return room
