"""Text in, text out."""

import os
import random
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self, SupportsIndex, Unpack, cast, overload

from . import _core
from ._constraint import Constraints
from ._core import DType, InputError
from ._files import VOCABULARIES, find_drafter, find_files
from ._forms import Forms
from ._generation_config import GenerationConfig
from ._grammar import CONSTRAINTS
from ._message import Splitter
from ._program import DeviceName, find_device, options_for
from ._prompt import Message, Prompt, encode, is_one_prompt
from ._reply import Reply, read_all
from ._settings import RequestMaker, Settings, given_settings
from ._stops import Stops
from ._tokenizer import Tokenizer
from ._tools import find_tools
from ._transcript import Transcript

_BATCH = 8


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
        draft: str | os.PathLike[str] | None = None,
        dtype: Literal["bf16", "f16"] | DType | None = None,
        quantize: Literal["fp8", "fp6", "nvfp4", "mxfp4", "int4"] | None = None,
        lossless: bool | None = None,
        batch: int | None = None,
        context: int | None = None,
        cache: int | None = None,
        kv_cache_dtype: Literal["fp8"] | None = None,
        memory: float = 0.25,
        plan: str | os.PathLike[str] | None = None,
        generation_config: Mapping[str, Any] | None = None,
        device: DeviceName = "auto",
        cc: int | None = None,
    ) -> None:
        place = find_device(device)
        sizes = {"batch": batch, "context": context, "cache": cache}
        choices = sizes | {"family": family, "dtype": dtype, "quantize": quantize, "cc": cc}
        choices |= {"kv_cache_dtype": kv_cache_dtype, "lossless": lossless}
        if plan is not None and (fixed := [k for k, v in choices.items() if v is not None]):
            raise InputError(f"a plan has its {fixed[0]} built in, so give only one of the two")
        if not isinstance(memory, int | float) or not 0 < memory <= 1:
            raise InputError(f"memory must be more than 0 and at most 1, but it is {memory!r:.80}")
        dims = {"batch": _BATCH} | {name: size for name, size in sizes.items() if size is not None}
        options = options_for(place, dims, cc)
        options.kv_cache_dtype = str(kv_cache_dtype or "")
        options.lossless = None if lossless is None else bool(lossless)
        options.quantize = str(quantize or "")
        options.dtype = dtype.name if isinstance(dtype, DType) else str(dtype or "")
        if family is not None:
            options.family = Path(family).expanduser()
        saved = None if plan is None else _core.Plan.load(Path(plan).expanduser())

        def check_config(folder: Path) -> None:
            if not saved:
                _core.context_limit(folder, options)

        files = find_files(model, revision, base, check_config)
        options.base = files.base
        options.draft = find_drafter(draft)
        config = GenerationConfig(
            files.folder_with("generation_config.json"), generation_config or {}
        )
        with _progress_bar() as show:
            # Besides saving time, the thread keeps this frame, and so the model's memory, from
            # being held by the tracebacks that transformers' imports leave behind.
            with ThreadPoolExecutor(1) as pool:
                tokenizer = pool.submit(Tokenizer, files.folder_with(*VOCABULARIES))
                if not saved:
                    options.dims = _core.fit_capacity(files.folder, options, place, memory)
                self._plan = saved or _core.compile_model(files.folder, options)
            self._tokenizer = tokenizer.result()
            self._service = _core.Service(
                self._plan, files.folder, place, files.base, show, options.draft
            )
        self._close = weakref.finalize(self, self._service.close)
        limits, eos = self._service.limits, self._service.stop_tokens
        self.batch, self.context, self.vocabulary = limits.batch, limits.context, limits.vocabulary
        self.tokenizer = self._tokenizer.backend
        self.device = "gpu" if device != "cpu" and _core.find_gpu() else "cpu"
        self.generation_config = config.values
        self._stop_strings: Sequence[str] = config.values.get("stop_strings", [])
        self._requests = RequestMaker(config, self.vocabulary)
        self._seeds = random.Random()
        self._forms = Forms(self._tokenizer)
        self._constraints = Constraints(self._tokenizer, self.vocabulary, eos)

    @overload
    def generate(self, prompts: Prompt, **settings: Unpack[Settings]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, prompts: Sequence[Prompt], **settings: Unpack[Settings]) -> list[str]: ...
    def generate(
        self, prompts: Prompt | Sequence[Prompt], **settings: Unpack[Settings]
    ) -> str | list[str]:
        """The reply to one prompt, or the replies to many, which are decoded together."""
        one = is_one_prompt(prompts)
        texts = self._texts(cast(Sequence[Prompt], [prompts] if one else prompts), settings)
        return texts[0] if one else texts

    def chat(self, messages: Sequence[Message], **settings: Unpack[Settings]) -> str:
        """The text of the assistant's next message."""
        return self._texts([messages], settings)[0]

    def stream(self, prompt: Prompt, **settings: Unpack[Settings]) -> Reply:
        """The reply to a text, to messages or to token ids, in pieces of whole characters."""
        return self._start([prompt], settings)[0]

    def stream_all(self, prompts: Sequence[Prompt], **settings: Unpack[Settings]) -> list[Reply]:
        """Starts a reply to each prompt, or to none if one is refused."""
        if is_one_prompt(prompts):
            raise InputError(f"stream_all takes a list of prompts, not {prompts!r:.80}")
        return self._start(prompts, settings)

    def encode(self, prompt: Prompt, **settings: Unpack[Settings]) -> list[int]:
        """The token ids that the model is given for this prompt and these settings."""
        given = given_settings(settings)
        return encode(self._tokenizer, self.vocabulary, prompt, given, find_tools(given))

    def token_bytes(self, token: int) -> bytes:
        """What one token adds to a text. It may be a part of a UTF-8 character."""
        if not isinstance(token, SupportsIndex) or not 0 <= token < self.vocabulary:
            raise InputError(f"token {token!r:.80} is outside the vocabulary of {self.vocabulary}")
        return self._tokenizer.token_bytes(int(token))

    def stats(self) -> _core.Stats:
        """The counts of requests, of the cache's pages and of tokens."""
        return self._service.stats()

    def save_plan(self, path: str | os.PathLike[str]) -> None:
        """Writes the compiled model, without its weights, for `plan` to load."""
        self._plan.save(Path(path).expanduser())

    def close(self) -> None:
        """Ends the running replies with an error, and stops the model's thread."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _texts(self, prompts: Sequence[Prompt], settings: Settings) -> list[str]:
        replies: list[Reply] = []
        try:  # Ctrl-C can come at any call, so the replies are never held outside this block.
            replies = self._start(prompts, settings)
            read_all(replies)
        finally:
            for reply in replies:
                reply.close()
        return [reply.text for reply in replies]

    def _start(self, prompts: Sequence[Prompt], settings: Settings) -> list[Reply]:
        given = given_settings(settings)
        given.setdefault("seed", self._seeds.getrandbits(32))
        tools = find_tools(given)
        has_answer = any(name in given for name in CONSTRAINTS)
        constrained = has_answer or bool(tools and tools.need_grammar)
        requests, parts = [], []
        for index, prompt in enumerate(prompts):
            ids = encode(self._tokenizer, self.vocabulary, prompt, given, tools)
            form = self._forms.choose(ids, tools, constrained)
            requests.append(self._requests.make(ids, given, index))
            if constrained:
                self._constraints.apply(requests[-1], given, form, tools)
            stops = Stops(given.get("stop", self._stop_strings), "stop" not in given, ids.text)
            parts.append((ids, form, stops))
        jobs, replies = self._service.submit(requests), []
        try:  # What reads the replies is made while their prompts run.
            for job, (ids, form, stops) in zip(jobs, parts, strict=True):
                transcript = Transcript(
                    self._tokenizer,
                    ids,
                    stops,
                    starts_text=ids.starts_message and not has_answer,
                    keep_specials=bool(given.get("keep_special_tokens")),
                    markers=form.markers,
                )
                replies.append(Reply(job, self, len(ids), transcript, Splitter(form, tools)))
            return replies
        except BaseException:  # After Ctrl-C, a traceback can keep the jobs alive.
            for job in jobs:
                job.cancel()
            raise
