"""Writes a graph's JSON. The compiler does all the checking."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike, fspath
from typing import Any, TypeAlias

import numpy as np

from ._core import DType, InputError

Size: TypeAlias = int | str


class Graph:
    """A graph, built call by call. Each call returns the name of the tensor that it adds."""

    def __init__(self, name: str = "graph", dtype: DType = DType.bf16, **dims: Any) -> None:
        self.json: dict[str, Any] = _plain(version=1, name=name, dims=dims, dtype=dtype)
        self.json |= {"inputs": {}, "layers": [], "outputs": []}

    def input(
        self, name: str, shape: Sequence[Size], dtype: DType | None = None, **keys: Any
    ) -> str:
        return self._declare("inputs", name, _plain(shape=list(shape), dtype=dtype, **keys))

    def weight(
        self, name: str, shape: Sequence[Size], dtype: DType | None = None, **keys: Any
    ) -> str:
        return self._declare("weights", name, _plain(shape=list(shape), dtype=dtype, **keys))

    def state(
        self, name: str, shape: Sequence[Size], dtype: DType | None = None, **keys: Any
    ) -> str:
        return self._declare("state", name, _plain(shape=list(shape), dtype=dtype, **keys))

    def define(self, name: str, source: str | PathLike[str], **keys: Any) -> str:
        """Declares a custom op."""
        return self._declare("ops", name, _plain(source=source, **keys))

    def op(self, op: str, input: str | None = None, **fields: Any) -> str:
        """Adds a layer. `graph.linear(...)` is short for `graph.op("linear", ...)`."""
        layers = self.json["layers"]
        output: str = fields.pop("output", f"{op}.{len(layers)}")
        layers.append(_plain(op=op, input=input, **fields, output=output))
        return output

    def output(self, *names: str) -> None:
        self.json["outputs"] += names

    def __getattr__(self, op: str) -> Callable[..., str]:
        if op.startswith("_"):
            raise AttributeError(op)
        return partial(self.op, op)

    def _declare(self, section: str, name: str, entry: dict[str, Any]) -> str:
        if self.json.setdefault(section, {}).setdefault(name, entry) is not entry:
            raise InputError(f'"{name}" is in the graph\'s "{section}" already')
        return name


def _plain(**keys: Any) -> dict[str, Any]:
    """The keys that are not None, with values that the json module can write."""
    return {key: json.loads(to_text(value)) for key, value in keys.items() if value is not None}


def to_text(value: object) -> str:
    return json.dumps(value, default=_to_json)


def _to_json(value: object) -> object:
    if isinstance(value, DType):
        return value.name
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    raise InputError(f"a graph holds names and numbers, and cannot hold a {type(value).__name__}")
