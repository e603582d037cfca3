"""The side of a model that transformers handles: its tokens and its chat template.

That library is slow to import, so that waits until a model is opened.
"""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeAlias

from ._core import InputError
from ._files import VOCABULARIES, has_any, read_object

Message: TypeAlias = Mapping[str, Any]
Prompt: TypeAlias = str | Sequence[Message]

_UNFINISHED = "\ufffd"
# Mistral's tekken.json takes these for granted.
_TEKKEN_DEFAULTS = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}


def read_generation_config(folder: Path) -> dict[str, Any]:
    path = folder / "generation_config.json"
    settings = read_object(path)
    if settings.get("repetition_penalty", 1) != 1:
        warnings.warn(f"mpk does not apply the repetition_penalty of {path}", stacklevel=3)
    return settings


def _is_relevant(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("PyTorch was not found")


def _open_with_tekken(folder: Path) -> Any:
    """AutoTokenizer would hand this folder to mistral_common if that is installed, which ignores
    the folder's chat template, and splits the control tokens in a text."""
    from transformers import TokenizersBackend

    settings: dict[str, Any] = {}
    if not has_any(folder, "tokenizer.json"):
        stated = read_object(folder / "tokenizer_config.json")
        settings = {key: value for key, value in _TEKKEN_DEFAULTS.items() if key not in stated}
    # Some of Mistral's tokenizer.json files split a text otherwise than their tekken.json does.
    backend = TokenizersBackend.from_pretrained(folder, fix_mistral_regex=True, **settings)
    if backend.chat_template:
        return backend
    if find_spec("mistral_common"):
        from mistral_common.integrations.chat_templates import chat_templates

        template = chat_templates.convert_tokenizer_to_chat_template(folder / "tekken.json")
        backend.chat_template = template
    else:
        warnings.warn(f"{folder} has no chat template without mistral-common", stacklevel=1)
    return backend


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        # Without these files transformers makes an empty tokenizer, and raises nothing.
        if not has_any(folder, *VOCABULARIES):
            raise InputError(f"{folder} has no tokenizer.json")
        logging.getLogger("transformers").addFilter(_is_relevant)
        from transformers import AutoTokenizer

        try:
            self.backend: Any = (
                _open_with_tekken(folder)
                if has_any(folder, "tekken.json")
                else AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            )
        except Exception as error:
            raise InputError(f"cannot read the tokenizer in {folder}: {error}") from error

    def is_chat(self, prompt: Prompt, raw: bool) -> bool:
        return not isinstance(prompt, str) or (bool(self.backend.chat_template) and not raw)

    def encode(self, prompt: Prompt, raw: bool, template: Mapping[str, Any]) -> list[int]:
        chat = self.is_chat(prompt, raw)
        if chat:
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            try:
                prompt = self.backend.apply_chat_template(
                    list(messages), tokenize=False, add_generation_prompt=True, **template
                )
            except Exception as error:
                raise InputError(f"cannot apply the model's chat template: {error}") from error
        try:
            str(prompt).encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the prompt is not valid Unicode: {error.reason}") from None
        if chat:
            return list(self.backend.encode(prompt, add_special_tokens=False, verbose=False))
        return self._encode_raw(str(prompt))

    def _encode_raw(self, text: str) -> list[int]:
        """The tokenizer may put a BOS first. A text that starts with one gets no second."""
        encoded = self.backend(text, return_special_tokens_mask=True, verbose=False)
        ids = list(encoded["input_ids"])
        added = len(list(takewhile(bool, encoded["special_tokens_mask"])))
        return ids[added:] if ids[:added] == ids[added : 2 * added] else ids

    def decode(self, ids: list[int]) -> str:
        return str(
            self.backend.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )


class Decoder:
    """Turns ids into text as they come, and holds back a character until all its bytes are in.

    A token's text can depend on what precedes it, so the latest piece is decoded along with it.
    """

    def __init__(self, decode: Callable[[list[int]], str], context: Sequence[int]) -> None:
        self._decode = decode
        self._given = list(context)
        self._held: list[int] = []

    def add(self, ids: list[int], last: bool) -> str:
        # One at a time, since a tokenizer may spoil a whole run of bytes for its unfinished end.
        text = "".join(self._add([token], False) for token in ids)
        return text + self._add([], True) if last else text

    def _add(self, ids: list[int], last: bool) -> str:
        self._held += ids
        text = self._decode(self._given + self._held)[len(self._decode(self._given)) :]
        if last:
            return text.rstrip(_UNFINISHED)
        if not text or text.endswith(_UNFINISHED):
            return ""
        self._given, self._held = self._held, []
        return text
