"""The C++ side, in tools/python/core."""

from collections.abc import Callable
from enum import Enum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

version: str

class Error(Exception): ...
class InputError(Error, ValueError): ...
class RunError(Error, RuntimeError): ...

class DType(Enum):
    bf16 = ...
    f16 = ...
    f32 = ...
    i32 = ...
    fp8_e4m3 = ...
    fp8_e5m2 = ...
    fp6_e2m3 = ...
    fp6_e3m2 = ...
    fp4_e2m1 = ...
    ue8m0 = ...
    int4 = ...

class TensorInfo:
    name: str
    dtype: DType
    shape: tuple[int, ...]

def encode(values: NDArray[np.float32], dtype: DType, out: NDArray[np.uint8], /) -> None: ...

class Device(Enum):
    auto = ...
    gpu = ...
    cpu = ...

class CompileOptions:
    cc: int | None
    dims: dict[str, int]
    quantize: str
    kv_cache_dtype: str
    lossless: bool | None
    dtype: str
    family: Path
    base: Path
    draft: str
    def __init__(self, device: Device, /) -> None: ...

class Plan:
    source: str
    dims: dict[str, int]
    @staticmethod
    def load(path: Path, /) -> Plan: ...
    def save(self, path: Path, /) -> None: ...

def write_file(path: Path, text: str, /) -> None: ...
def save_tensors(path: Path, tensors: list[tuple[TensorInfo, object, object]], /) -> None: ...
def compile_file(path: Path, options: CompileOptions, /) -> Plan: ...
def compile_text(text: str, options: CompileOptions, /) -> Plan: ...
def compile_model(folder: Path, options: CompileOptions, /) -> Plan: ...
def context_limit(folder: Path, options: CompileOptions = ..., /) -> int: ...
def fit_capacity(
    folder: Path, options: CompileOptions, device: Device, memory_share: float, /
) -> dict[str, int]: ...

class Runner:
    gpu: int
    batch: int
    def __init__(self, plan: Plan, device: Device, /) -> None: ...
    def tensors(self) -> list[list[TensorInfo]]: ...
    def bind(
        self, name: str, array: object, export: Callable[..., object], stream: int, /
    ) -> None: ...
    def bind_file(self, path: Path, stream: int, /) -> list[str]: ...
    def run(
        self,
        arrays: list[object],
        export: Callable[..., object],
        staged: bool,
        stream: int,
        rows: int,
        /,
    ) -> None: ...
    def synchronize(self, stream: int, /) -> None: ...

class Finish(Enum):
    not_yet = ...
    eos = ...
    length = ...

class Request:
    prompt: list[int]
    max_new: int
    min_new: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    logit_bias: dict[int, float]
    first_suppressed: list[int]
    bad_words: list[list[int]]
    no_repeat_ngram: int
    stop_at_eos: bool
    stop_tokens: list[int]
    logprobs: int | None
    prompt_logprobs: int | None
    repeatable: bool
    cache_salt: str
    constraint: Callable[[int | None, memoryview], None] | None

class Logprobs:
    token: int
    logprob: float
    top: list[tuple[int, float]]

class News:
    tokens: list[int]
    logprobs: list[Logprobs]
    prompt_logprobs: list[Logprobs]
    finish: Finish
    cached_tokens: int
    drafted_tokens: int
    accepted_tokens: int
    queue_seconds: float | None
    first_token_seconds: float | None
    decode_seconds: float

class Inbox:
    def fileno(self) -> int: ...
    def drain(self) -> list[int]: ...

class Job:
    def take(self, wait: bool, /) -> News: ...
    def cancel(self) -> None: ...
    def watch(self, inbox: Inbox, key: int, /) -> None: ...

class Stats:
    running: int
    waiting: int
    pages: int
    used_pages: int
    window_pages: int
    used_window_pages: int
    cached_pages: int
    prompt_tokens: int
    cached_tokens: int
    new_tokens: int
    drafted_tokens: int
    accepted_tokens: int
    preemptions: int
    healthy: bool

class Limits:
    batch: int
    context: int
    cache: int
    vocabulary: int

class Service:
    limits: Limits
    stop_tokens: list[int]
    def __init__(
        self,
        plan: Plan,
        folder: Path,
        device: Device,
        base: Path = ...,
        progress: Callable[[float], None] | None = None,
        draft: str = "",
        /,
    ) -> None: ...
    def submit(self, requests: list[Request], /) -> list[Job]: ...
    def stats(self) -> Stats: ...
    def close(self) -> None: ...

class Gpu:
    name: str
    cc: int
    sms: int
    shared_bytes: int

class Rung:
    target: str
    shared_bytes: int
    bulk_copy: bool
    task_set: str

def driver_version() -> tuple[int, int]: ...
def nvrtc_version() -> tuple[int, int]: ...
def find_gpu() -> Gpu | None: ...
def find_rung(cc: int, /) -> Rung: ...
