"""Text in, text out."""

import operator
import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack, cast, overload

from . import _core
from ._core import DType, Finish, InputError
from ._files import VOCABULARIES, find_files
from ._program import DeviceName, find_device, options_for
from ._text import Decoder, Message, Prompt, Tokenizer, read_generation_config

_CACHE_TOKENS = 8192
_MAX_NEW = 1024


class Settings(TypedDict, total=False):
    """Of one call. What is missing or None comes from the model's generation_config.json."""

    max_new: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    raw: bool
    template: Mapping[str, Any] | None


class Reply:
    """An iterator over a reply's text. Closing it, or dropping it, stops the reply."""

    def __init__(self, model: _core.Service, reply: _core.Job, decoder: Decoder) -> None:
        self._source: tuple[_core.Service, _core.Job] | None = model, reply
        self._decoder = decoder
        self.text = ""
        self.tokens: list[int] = []
        self.finish: str | None = None
        self.tokens_per_second: float | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        try:
            while self._source:
                news = self._source[1].take(True)
                if piece := self._receive(news.tokens, news.finish, news.decode_seconds):
                    return piece
        except BaseException:
            self.close()
            raise
        raise StopIteration

    def close(self) -> None:
        source, self._source = self._source, None
        if source:
            source[1].cancel()

    def __del__(self) -> None:
        self.close()

    def _receive(self, ids: list[int], finish: Finish, seconds: float) -> str:
        if not ids:
            return ""
        self.tokens += ids
        if seconds > 0:
            self.tokens_per_second = (len(self.tokens) - 1) / seconds
        if finish is not Finish.not_yet:
            self.finish = finish.name
            self.close()
        piece = self._decoder.add(ids[:-1] if finish is Finish.eos else ids, bool(self.finish))
        self.text += piece
        return piece


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    """Gives a function that shows the share of the weights that is loaded, on a terminal only."""
    from huggingface_hub.utils import tqdm  # It obeys HF_HUB_DISABLE_PROGRESS_BARS.

    form = "{l_bar}{bar}| {elapsed}"
    with tqdm(desc="Compiling", total=1, bar_format=form, leave=False, disable=None) as bar:

        def show(done: float) -> None:
            if done == 0:
                bar.set_description("Loading")
            bar.update(done - bar.n)

        yield show


class LLM:
    """A checkpoint from the Hugging Face hub or from a folder. Several threads may share it."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        revision: str | None = None,
        base: str | os.PathLike[str] | None = None,
        family: str | os.PathLike[str] | None = None,
        dtype: Literal["bf16", "f16"] | DType | None = None,
        quantize: Literal["fp8", "fp6", "nvfp4", "mxfp4"] | None = None,
        batch: int = 8,
        context: int | None = None,
        cache: int | None = None,
        device: DeviceName = "auto",
        cc: int | None = None,
    ) -> None:
        place = find_device(device)
        dims = {
            "batch": batch,
            "cache": max(context or 0, _CACHE_TOKENS) if cache is None else cache,
        }
        options = options_for(place, dims if context is None else {"context": context} | dims, cc)
        options.quantize = quantize or ""
        options.dtype = dtype.name if isinstance(dtype, DType) else str(dtype or "")
        if family is not None:
            options.family = Path(family).expanduser()
        files = find_files(model, revision, base, lambda at: _core.context_limit(at, options))
        options.base = files.base
        self._config = read_generation_config(files.folder_with("generation_config.json"))
        with _progress_bar() as show:
            # Besides saving time, the thread keeps this frame, and so the model's memory, from
            # being held by the tracebacks that transformers' imports leave behind.
            with ThreadPoolExecutor(1) as pool:
                tokenizer = pool.submit(Tokenizer, files.folder_with(*VOCABULARIES))
                plan = _core.compile_model(files.folder, options)
            self._tokenizer = tokenizer.result()
            self._model = _core.Service(plan, files.folder, place, files.base, show)
        self.tokenizer = self._tokenizer.backend
        self.device = "gpu" if device != "cpu" and _core.find_gpu() else "cpu"

    @overload
    def generate(self, prompts: Prompt, **settings: Unpack[Settings]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, prompts: Sequence[Prompt], **settings: Unpack[Settings]) -> list[str]: ...
    def generate(
        self, prompts: Prompt | Sequence[Prompt], **settings: Unpack[Settings]
    ) -> str | list[str]:
        """The reply to one prompt, or the replies to many, which are decoded together."""
        one = isinstance(prompts, str) or (len(prompts) > 0 and _is_messages(prompts))
        replies = self._start(cast(Sequence[Prompt], [prompts] if one else prompts), settings)
        try:
            texts = ["".join(reply) for reply in replies]
        finally:
            for reply in replies:
                reply.close()
        return texts[0] if one else texts

    def stream(self, prompt: Prompt, **settings: Unpack[Settings]) -> Reply:
        """The reply to a text or to messages, in pieces of whole characters."""
        return self._start([prompt], settings)[0]

    def chat(self, messages: Sequence[Message], **settings: Unpack[Settings]) -> str:
        """The assistant's next message."""
        return "".join(self.stream(messages, **settings))

    def _start(self, prompts: Sequence[Prompt], settings: Settings) -> list[Reply]:
        given: dict[str, Any] = {key: value for key, value in settings.items() if value is not None}
        if unknown := settings.keys() - Settings.__annotations__:
            known = ", ".join(Settings.__annotations__)
            raise InputError(f"unknown setting {min(unknown)}; the known ones are {known}")
        config = self._config | given
        samples = config.get("do_sample") or given.keys() & {"temperature", "top_k", "top_p"}
        numbers = {
            "max_new": config.get("max_new", config.get("max_new_tokens", _MAX_NEW)),
            "temperature": config.get("temperature", 1.0) if samples else 0.0,
            "top_k": config.get("top_k", 50),  # As in transformers.
            "top_p": config.get("top_p", 1.0),
        }
        seed = given.get("seed", secrets.randbits(32))
        raw = given.get("raw", False)
        requests, decoders = [], []
        for index, prompt in enumerate(prompts):
            if not isinstance(prompt, str) and not _is_messages(prompt):
                raise InputError(f"a prompt is a text or a list of messages, not {prompt!r:.80}")
            ids = self._tokenizer.encode(prompt, raw, given.get("template", {}))
            try:
                own_seed = (operator.index(seed) + index) % 2**64
                request = _core.Request()
                for name, value in (numbers | {"prompt": ids, "seed": own_seed}).items():
                    setattr(request, name, value)
            except TypeError:
                raise InputError(
                    f"a setting is of a wrong type or size: {numbers}, seed {seed!r}"
                ) from None
            requests.append(request)
            context = [] if self._tokenizer.is_chat(prompt, raw) else ids
            decoders.append(Decoder(self._tokenizer.decode, context))
        replies = self._model.submit(requests)
        return [Reply(self._model, *pair) for pair in zip(replies, decoders, strict=True)]


def _is_messages(prompt: object) -> bool:
    return isinstance(prompt, Sequence) and all(
        isinstance(m, Mapping) and "role" in m for m in prompt
    )
