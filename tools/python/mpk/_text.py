"""The side of a model that Hugging Face's libraries handle: its files, its tokens and its defaults.

Those libraries are slow to import, so that waits until a model is opened.
"""

import json
import logging
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from . import _core
from ._core import InputError

Message: TypeAlias = Mapping[str, Any]
Prompt: TypeAlias = str | Sequence[Message]

_FILES = ["*.json", "*.jinja", "model*.safetensors", "tokenizer.model", "merges.txt"]
_UNFINISHED = "\ufffd"


def find_folder(model: str | os.PathLike[str]) -> Path:
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder
    if not isinstance(model, str) or model.startswith((".", "/", "~")):
        raise InputError(f"{model} is not a folder")
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        # A model that mpk cannot run is refused before its weights are fetched.
        _core.context_limit(Path(hf_hub_download(model, "config.json")).parent)
        return Path(snapshot_download(model, allow_patterns=_FILES))
    except _core.Error:
        raise
    except Exception as error:
        raise InputError(f"{model} is not a folder, and cannot be downloaded: {error}") from error


def read_generation_config(folder: Path) -> dict[str, Any]:
    path = folder / "generation_config.json"
    try:
        config = json.loads(path.read_bytes()) if path.exists() else {}
        settings = {key: value for key, value in config.items() if value is not None}
    except (OSError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from error
    if settings.get("repetition_penalty", 1) != 1:
        warnings.warn(f"mpk does not apply the repetition_penalty of {path}", stacklevel=3)
    return settings


def _is_relevant(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("PyTorch was not found")


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        # Without these files transformers makes an empty tokenizer, and raises nothing.
        if not any(
            (folder / name).exists() for name in ("tokenizer.json", "tokenizer.model", "vocab.json")
        ):
            raise InputError(f"{folder} has no tokenizer.json")
        logging.getLogger("transformers").addFilter(_is_relevant)
        from transformers import AutoTokenizer

        try:
            self.backend: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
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
        return list(self.backend.encode(prompt, add_special_tokens=not chat, verbose=False))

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
