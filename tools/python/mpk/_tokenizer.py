"""A model's tokenizer, as transformers reads it, and the bytes that each token stands for.

That library is slow to import, so that waits until a model is opened.
"""

import inspect
import logging
import re
import warnings
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any

from ._chat_encoder import ChatEncoder
from ._core import InputError
from ._files import VOCABULARIES, has_any, read_object

# Mistral's tekken.json takes these for granted.
_TEKKEN_DEFAULTS = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}

# A byte-level vocabulary writes a printable byte as itself, and the others as U+0100 onwards.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF_LETTER = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + index): byte for index, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
_BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")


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
        # The first call changes the backend's settings. After it, threads can share the backend.
        self.backend("")
        added = self.backend.added_tokens_decoder
        self.added_ids: dict[str, int] = {token.content: id for id, token in added.items()}
        self.specials: dict[int, str] = {id: t.content for id, t in added.items() if t.special}
        templates = self.backend.chat_template or ""
        self.template_text = "".join(templates.values() if type(templates) is dict else [templates])
        self.knows_tools = re.search(r"\btools\b", self.template_text) is not None
        arguments = inspect.signature(self.backend.apply_chat_template).parameters
        self.not_variables = arguments.keys() - {"tools", "documents"}  # Of the chat template.
        self._bytes = {id: text.encode() for id, text in self.specials.items()}
        self.encode_chat = ChatEncoder(self.backend).encode

    def encode_raw(self, text: str) -> list[int]:
        """The tokenizer may put a BOS first. A text that starts with one gets no second."""
        encoded = self.backend(text, return_special_tokens_mask=True, verbose=False)
        ids = list(encoded["input_ids"])
        added = len(list(takewhile(bool, encoded["special_tokens_mask"])))
        return ids[added:] if ids[:added] == ids[added : 2 * added] else ids

    def token_bytes(self, token: int) -> bytes:
        """What the token adds in the middle of a text. It may be a part of a character."""
        if token not in self._bytes:
            self._bytes[token] = self._find_bytes(token)
        return self._bytes[token]

    def first_bytes(self, token: int) -> bytes:
        """What the token adds at the start of a text, where SentencePiece drops a space."""
        data = self.token_bytes(token)
        if not data.startswith(b" "):
            return data
        piece = self.backend.convert_ids_to_tokens(token)
        return data if self._join([piece]) == self._join(["a", piece])[1:] else data[1:]

    def _find_bytes(self, token: int) -> bytes:
        piece = self.backend.convert_ids_to_tokens(token)
        if piece is None:  # A model's vocabulary may be padded past its tokenizer's.
            return b""
        text = self._join(["a", piece])[1:]
        if "\ufffd" in text:
            if match := _BYTE_TOKEN.fullmatch(piece):
                return bytes.fromhex(match[1])
            if all(letter in _BYTE_OF_LETTER for letter in piece):
                return bytes(_BYTE_OF_LETTER[letter] for letter in piece)
        return text.encode()

    def _join(self, pieces: list[str]) -> str:
        return str(self.backend.convert_tokens_to_string(pieces))
