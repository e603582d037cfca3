"""A checkpoint's generation_config.json, read as transformers reads it.

Each key that changes transformers' reply is either applied or refused.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ._core import InputError
from ._files import has_any, read_object


def _is_integer(value: Any) -> bool:
    return type(value) is int


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_list(value: Any, is_item: Callable[[Any], bool] = _is_integer) -> bool:
    return isinstance(value, list) and all(map(is_item, value))


def _is_bias(value: Any) -> bool:
    match value:
        case [[int()], int() | float()]:
            return True
    return False


# The keys that are applied, and the values that each may have.
APPLIED: dict[str, Callable[[Any], bool]] = {
    "do_sample": lambda value: type(value) is bool,
    "max_new_tokens": _is_integer,
    "max_length": _is_integer,
    "min_new_tokens": _is_integer,
    "min_length": _is_integer,
    "temperature": _is_number,
    "top_k": _is_integer,
    "top_p": _is_number,
    "min_p": _is_number,
    "repetition_penalty": _is_number,
    "no_repeat_ngram_size": _is_integer,
    "suppress_tokens": _is_list,
    "begin_suppress_tokens": _is_list,
    "bad_words_ids": lambda value: _is_list(value, _is_list),
    "sequence_bias": lambda value: _is_list(value, _is_bias),  # Of single tokens.
    "stop_strings": lambda value: type(value) is str or _is_list(value, lambda s: type(s) is str),
}

# The keys that are refused, and the values with which they do nothing.
_ALWAYS: dict[str, list[Any]] = {
    "num_beams": [1],
    "constraints": [],
    "force_words_ids": [],
    "dola_layers": [],
    "guidance_scale": [1],
    "token_healing": [False],
    "watermarking_config": [],
    "forced_eos_token_id": [],
    "exponential_decay_length_penalty": [],
    "encoder_repetition_penalty": [1],
    "encoder_no_repeat_ngram_size": [0],
    "max_time": [],
    "is_assistant": [False],
    "assistant_ensemble_weight": [],
}
_WHEN_SAMPLING: dict[str, list[Any]] = {
    "typical_p": [1],
    "top_h": [],
    "epsilon_cutoff": [0],
    "eta_cutoff": [0],
}
_WHEN_GREEDY: dict[str, list[Any]] = {"penalty_alpha": [0]}
_AFTER_ONE_TOKEN: dict[str, list[Any]] = {
    "forced_bos_token_id": [],
    "force_bos_token_to_be_generated": [False],
}
REFUSED = {*_ALWAYS, *_WHEN_SAMPLING, *_WHEN_GREEDY, *_AFTER_ONE_TOKEN, "cache_implementation"}


class GenerationConfig:
    def __init__(self, folder: Path, overrides: Mapping[str, Any]) -> None:
        """An override of None removes its key."""
        if not isinstance(overrides, Mapping):
            raise InputError(f"generation_config must be a dict, but it is {overrides!r:.80}")
        if unknown := overrides.keys() - APPLIED.keys() - REFUSED:
            raise InputError(
                f"generation_config cannot set {unknown.pop()}; it can set {', '.join(APPLIED)}"
            )
        name = "generation_config.json"
        self._path = folder / (name if has_any(folder, name) else "config.json")
        self._overridden = set(overrides)
        merged = read_object(self._path) | dict(overrides)
        self.values = {key: value for key, value in merged.items() if value is not None}
        for key, is_valid in APPLIED.items():
            if key in self.values and not is_valid(self.values[key]):
                raise self.refusal(key)
        self._refuse(_ALWAYS)
        if self.values.get("cache_implementation") == "quantized":
            raise self.refusal("cache_implementation")

    def check_use(self, samples: bool, prompt_tokens: int) -> None:
        """Refuses the keys that change only some replies."""
        if samples:
            self._refuse(_WHEN_SAMPLING, "temperature=0")
        elif not self.values.get("do_sample") and self.values.get("top_k") not in (0, 1):
            self._refuse(_WHEN_GREEDY)
        if prompt_tokens == 1:
            self._refuse(_AFTER_ONE_TOKEN, "a prompt of more than one token")

    def refusal(self, key: str, alternative: str = "") -> InputError:
        source = "generation_config" if key in self._overridden else self._path
        return InputError(
            f"mpk cannot apply {key} = {self.values[key]!r:.80} of {source}. To go without it, "
            f"give {alternative and f'{alternative}, '}generation_config={{{key!r}: None}} "
            f"or --generation-config '{json.dumps({key: None})}'"
        )

    def _refuse(self, keys: Mapping[str, list[Any]], alternative: str = "") -> None:
        for key, neutral in keys.items():
            if key in self.values and self.values[key] not in neutral:
                raise self.refusal(key, alternative)
