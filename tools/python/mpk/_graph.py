"""Writes a graph's JSON. The compiler does all the checking."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._core import DType, InputError

Size: TypeAlias = int | str


def _operator(formula: str) -> Callable[..., Any]:
    def apply(a: "Tensor", b: object = None) -> Any:
        if isinstance(b, Tensor) and b.graph is not a.graph:
            raise InputError(f'"{a}" and "{b}" belong to different graphs')
        if isinstance(b, Tensor):
            return a.graph.op("map", inputs={"a": a, "b": b}, formula=formula.format("b"))
        if b is not None and not isinstance(b, Real):
            return NotImplemented
        return a.graph.op("map", inputs={"a": a}, formula=formula.format(number_text(b or 0)))

    return apply


def number_text(value: Any) -> str:
    """A number as a formula has it."""
    number = float(value)
    return "(inf - inf)" if math.isnan(number) else f"({number!r})"


class Tensor(str):
    """The name of a graph's tensor. Python's operators on it, and on numbers, add layers."""

    graph: "Graph"
    __array_ufunc__ = None  # So that a NumPy number on the left leaves the operator to this class.

    @staticmethod
    def of(graph: "Graph", name: str) -> "Tensor":
        tensor = Tensor(name)
        tensor.graph = graph
        return tensor

    def __add__(self, other: Any) -> Any:
        if isinstance(other, str) and not isinstance(other, Tensor):
            return str(self) + other
        return _operator("a + {}")(self, other)

    def __matmul__(self, other: "Tensor") -> "Tensor":
        return self.graph.op("matmul", self, other=other)

    __radd__ = _operator("{} + a")
    __sub__, __rsub__ = _operator("a - {}"), _operator("{} - a")
    __mul__, __rmul__ = _operator("a * {}"), _operator("{} * a")
    __truediv__, __rtruediv__ = _operator("a / {}"), _operator("{} / a")
    __floordiv__, __rfloordiv__ = _operator("a // {}"), _operator("{} // a")
    __mod__, __rmod__ = _operator("a % {}"), _operator("{} % a")
    __pow__, __rpow__ = _operator("a ** {}"), _operator("{} ** a")
    __lt__, __le__ = _operator("a < {}"), _operator("a <= {}")
    __gt__, __ge__ = _operator("a > {}"), _operator("a >= {}")
    __and__, __or__ = _operator("a and {}"), _operator("a or {}")
    __neg__, __abs__, __invert__ = _operator("-a"), _operator("abs(a)"), _operator("not a")


class Graph:
    """A graph, built call by call. Each call returns the tensor that it adds."""

    def __init__(self, name: str = "graph", dtype: DType = DType.bf16, **dims: Any) -> None:
        self.json: dict[str, Any] = _plain(version=1, name=name, dims=dims, dtype=dtype)
        self.json |= {"inputs": {}, "layers": [], "outputs": []}

    def input(
        self, name: str, shape: Sequence[Size], dtype: DType | None = None, **keys: Any
    ) -> Tensor:
        return self._declare("inputs", name, _plain(shape=list(shape), dtype=dtype, **keys))

    def weight(
        self, name: str, shape: Sequence[Size], dtype: DType | None = None, **keys: Any
    ) -> Tensor:
        return self._declare("weights", name, _plain(shape=list(shape), dtype=dtype, **keys))

    def state(
        self, name: str, shape: Sequence[Size], dtype: DType | None = None, **keys: Any
    ) -> Tensor:
        return self._declare("state", name, _plain(shape=list(shape), dtype=dtype, **keys))

    def define(self, name: str, source: str | PathLike[str], **keys: Any) -> str:
        """Declares a custom op."""
        return self._declare("ops", name, _plain(source=source, **keys))

    def op(self, op: str, input: str | None = None, **fields: Any) -> Tensor:
        """Adds a layer. `graph.linear(...)` is short for `graph.op("linear", ...)`."""
        layers = self.json["layers"]
        output: str = fields.pop("output", f"{op}.{len(layers)}")
        layers.append(_plain(op=op, input=input, **fields, output=output))
        return Tensor.of(self, output)

    def output(self, *names: str) -> None:
        self.json["outputs"] += map(str, names)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the graph's file."""
        text = json.dumps(self.json, indent=1, default=_to_json)
        _core.write_file(Path(path).expanduser(), text + "\n")

    def __getattr__(self, op: str) -> Callable[..., Tensor]:
        if op.startswith("_"):
            raise AttributeError(op)
        return partial(self.op, op)

    def _declare(self, section: str, name: str, entry: dict[str, Any]) -> Tensor:
        if self.json.setdefault(section, {}).setdefault(str(name), entry) is not entry:
            raise InputError(f'"{name}" is in the graph\'s "{section}" already')
        return Tensor.of(self, name)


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
