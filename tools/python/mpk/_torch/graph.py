"""PyTorch's values as tensors of a graph.

A view adds no layer. Each traced value is a tensor of the graph and an *index*: a PyTorch tensor
of the value's shape that holds each element's place in that tensor. A view op runs on the index,
and a layer that needs the value reads the strides off it.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch

from .._core import DType
from .._graph import Graph, number_text, to_text

FLOATS = {torch.float32: DType.f32, torch.bfloat16: DType.bf16, torch.float16: DType.f16}


class Unsupported(Exception):
    """Why one use of an op cannot be compiled."""


@dataclass(frozen=True)
class Stored:
    """A tensor of the graph."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    batched: bool = False


@dataclass(frozen=True, eq=False)
class Traced:
    """A value that is known only when the program runs."""

    stored: Stored
    index: Any
    dtype: Any

    @staticmethod
    def whole(stored: Stored, dtype: Any) -> "Traced":
        return Traced(stored, torch.arange(math.prod(stored.shape)).view(stored.shape), dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.index.shape)

    def items(self, batch: int) -> Any:
        """The item of the batch that each element belongs to."""
        return self.index // (math.prod(self.stored.shape) // batch)

    def is_whole(self) -> bool:
        count = math.prod(self.stored.shape)
        return layout_of(self.index) == (0, [(count, 1)] if count > 1 else [])


# A Traced, or a constant: a PyTorch tensor or a number.
Value: TypeAlias = Any


def viewed(value: Value, view: Any) -> Value:
    """Applies a function that only chooses elements."""
    if isinstance(value, Traced):
        return replace(value, index=view(value.index))
    return view(torch.as_tensor(value))


def shape_of(value: Value) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))


def type_for(dtype: Any) -> DType:
    """Integers and truth values are computed as f32."""
    if dtype not in FLOATS and (dtype.is_floating_point or dtype.is_complex):
        raise Unsupported(f"it has the type {dtype}")
    return FLOATS.get(dtype, DType.f32)


def layout_of(index: Any) -> tuple[int, list[tuple[int, int]]] | None:
    """An offset, and sizes with strides, the outermost first, that give the index's values."""
    flat = index.reshape(-1)
    offset, digits, line = int(flat[0]), list[tuple[int, int]](), flat
    while len(line) > 1:
        stride = int(line[1]) - offset
        breaks = (line.diff() != stride).nonzero()
        size = int(breaks[0]) + 1 if len(breaks) else len(line)
        if stride < 0 or len(line) % size:
            return None
        runs = line.view(-1, size)
        if len(breaks) and not bool((runs.diff() == stride).all()):
            return None
        digits.insert(0, (size, stride))
        line = runs[:, 0]
    return offset, digits


def collapsed(value: Value, dims: range) -> Value:
    """Shortens those of the sizes to 1 along which the value only repeats."""

    def view(tensor: Any) -> Any:
        for dim in dims:
            if tensor.stride(dim) == 0:
                tensor = tensor.narrow(dim, 0, 1)
        return tensor

    return viewed(value, view)


@dataclass(frozen=True)
class Frame:
    """The leading sizes that a layer's operands share. The layer has the batch first.

    PyTorch may have it anywhere: here it lies in size `dim`, with `inner` elements to an item.
    """

    lead: tuple[int, ...]
    batch: int = 1
    dim: int | None = None
    inner: int = 1

    def arrange(self, tensor: Any, core: int) -> Any:
        """Stretches a tensor whose last `core` sizes are its own, and puts the batch first."""
        tensor = tensor.expand(self.lead + tuple(tensor.shape[tensor.dim() - core :]))
        if self.dim is None:
            return tensor if tensor.dim() else tensor[None]
        tensor = tensor.unflatten(self.dim, (-1, self.batch, self.inner))
        tensor = tensor.movedim(self.dim + 1, 0).flatten(self.dim + 1, self.dim + 2)
        return tensor.squeeze(self.dim + 1) if tensor.dim() > 2 else tensor

    def restore(self, tensor: Any, core: int) -> Any:
        """The other way."""
        own = tuple(tensor.shape[tensor.dim() - core :])
        shape = self.arrange(torch.empty(()).expand(own), core).shape
        tensor = tensor.reshape(tensor.shape[-len(shape) :]).expand(shape)
        if self.dim is not None:
            before, after = self.lead[: self.dim], self.lead[self.dim + 1 :]
            tensor = tensor.reshape(self.batch, *before, -1, self.inner, *after, *own)
            tensor = tensor.movedim(0, self.dim + 1)
        return tensor.reshape(self.lead + own)


class Builder:
    """Adds the layers and the weights for PyTorch's values to a graph."""

    def __init__(self, name: str, batch: int) -> None:
        self.graph = Graph(name, DType.f32, batch=batch)
        self.batch = batch
        self.weights: dict[str, Any] = {}
        self.names: dict[tuple[int, int], str] = {}  # Of the module's tensors, by their memory.
        self.outputs: list[str] = []
        self.prefix = "value"  # Of the names of new tensors.
        self._constants: dict[object, tuple[str, Any]] = {}
        self._layers: dict[str, str] = {}

    def layer(self, op: str, **fields: Any) -> str:
        """Adds a layer, unless the graph has an equal one."""
        key = to_text([op, fields])
        if key not in self._layers:
            output = f"{self.prefix}#{len(self.graph.json['layers'])}"
            self._layers[key] = str(self.graph.op(op, **fields, output=output))
        return self._layers[key]

    def sizes(self, shape: Sequence[int], batched: bool) -> list[int | str]:
        return ["batch", *shape[1:]] if batched else list(shape)

    def weight(self, tensor: Any, dtype: DType) -> str:
        key = tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), tensor.dtype, dtype
        if key not in self._constants:
            name = self.names.get((tensor.data_ptr(), tensor.numel()))
            if name is None or name in self.weights or not tensor.is_contiguous():
                name = f"{name or self.prefix}#constant{len(self.weights)}"
            self.graph.weight(name, tensor.shape, dtype)
            wanted = next(each for each in FLOATS if FLOATS[each] is dtype)
            self.weights[name] = tensor.to(wanted).contiguous()
            self._constants[key] = name, tensor  # So that no other tensor gets its memory.
        return self._constants[key][0]

    def tensor(self, value: Value, dtype: DType | None = None) -> str:
        """A tensor of the graph with the value's shape. Any batch must be its first size."""
        if isinstance(value, Traced):
            name, own = self._read(value), value.stored.dtype
        else:
            own = type_for(value.dtype) if dtype in (None, DType.i32) else dtype
            name = self.weight(value, own)
        if dtype in (None, own):
            return name
        return self.layer("map", inputs={"x": name}, formula="x", dtype=dtype)

    def _read(self, value: Traced) -> str:
        stored, shape = value.stored, value.shape
        name, items = stored.name, self.batch if stored.batched else 1
        if stored.batched:
            own = value.items(items).reshape(shape[0], -1)
            if shape[0] != items or not bool((own == torch.arange(items)[:, None]).all()):
                raise Unsupported("it mixes the items of the batch")
        if value.is_whole():
            if shape == stored.shape:
                return name
        elif (layout := layout_of(value.index.reshape(items, -1)[0])) and (
            items == 1 or layout_of(value.index)
        ):
            offset, digits = layout
            digits = digits or [(1, 0)]
            if stored.batched:
                digits.insert(0, (items, math.prod(stored.shape) // items))
            sizes, strides = zip(*digits, strict=True)
            sizes_written = self.sizes(sizes, stored.batched)
            name = self.layer(
                "view", input=name, shape=sizes_written, strides=strides, offset=offset
            )
        else:
            name = self._gather(value, items)
        return self.layer("reshape", input=name, shape=self.sizes(shape, stored.batched))

    def _gather(self, value: Traced, items: int) -> str:
        """Reads an order that no strides give."""
        count = math.prod(value.stored.shape) // items
        if count > 2**23:
            raise Unsupported(f"it reorders more than {2**23} elements")
        flat = self.layer("reshape", input=value.stored.name, shape=[items, count])
        places = self.tensor((value.index % count).reshape(items, -1), DType.i32)
        return self.layer("gather", input=flat, indices=places)

    def frame(self, operands: Sequence[tuple[Value, int]]) -> Frame:
        """For operands that each have this many last sizes of their own."""
        leads = [shape_of(value)[: len(shape_of(value)) - core] for value, core in operands]
        lead = tuple(torch.broadcast_shapes(*leads))
        for value, core in operands:
            if not isinstance(value, Traced) or not value.stored.batched:
                continue
            first = viewed(value, lambda t, core=core: t[(..., *[0] * core)].expand(lead))
            for dim in range(len(lead)):
                line = viewed(first, lambda t, dim=dim: t.movedim(dim, -1)[(0,) * (t.dim() - 1)])
                changes = line.items(self.batch).nonzero()
                if len(changes) and int(changes[0]) and lead[dim] % (changes[0] * self.batch) == 0:
                    return Frame(lead, self.batch, dim, int(changes[0]))
            raise Unsupported("it mixes the items of the batch")
        return Frame(lead)

    def arranged(self, value: Value, frame: Frame, core: int) -> Value:
        value = viewed(value, lambda tensor: frame.arrange(tensor, core))
        return collapsed(value, range(len(value.shape) - core))

    def result(
        self, name: str, shape: Sequence[int], dtype: Any, frame: Frame, core: int
    ) -> Traced:
        stored = Stored(name, tuple(shape), type_for(dtype), frame.dim is not None)
        traced: Traced = viewed(Traced.whole(stored, dtype), lambda t: frame.restore(t, core))
        return traced

    def map(self, formula: str, dtype: Any, core: int = 0, **operands: Value) -> Traced:
        """A formula with {names}. With `core` 1 it may reduce along the operands' last size."""
        texts, tensors = {}, {}
        for name, value in operands.items():
            if isinstance(value, Traced) or (isinstance(value, torch.Tensor) and value.dim()):
                tensors[name] = value
            else:
                texts[name] = number_text(value)
        frame = self.frame([(value, core) for value in tensors.values()])
        tensors = {name: self.arranged(value, frame, core) for name, value in tensors.items()}
        name = self.layer(
            "map",
            inputs={name: self.tensor(value) for name, value in tensors.items()},
            formula=formula.format(**texts, **{name: name for name in tensors}),
            dtype=type_for(dtype),
        )
        shape = torch.broadcast_shapes(*(value.shape for value in tensors.values()))
        return self.result(name, shape, dtype, frame, core)

    def reduce(self, formula: str, dtype: Any, **operands: Value) -> Traced:
        """A formula that has one value for each row. The result lacks the last size."""
        row = self.map(formula, dtype, 1, **operands)
        stored = replace(row.stored, shape=(*row.stored.shape[:-1], 1))
        return Traced(stored, row.index[..., 0] // row.stored.shape[-1], dtype)

    def output(self, value: Value, dtype: DType) -> None:
        name = self.tensor(value, dtype)
        if name in self.outputs or name not in self._layers.values():
            sizes = self.sizes(value.shape, isinstance(value, Traced) and value.stored.batched)
            name = str(self.graph.reshape(name, shape=sizes, output=f"output#{len(self.outputs)}"))
        self.outputs.append(name)

    def name_outputs(self) -> None:
        """Calls them output.0, output.1 and so on. No layer may be added afterwards."""
        layers = json.dumps(self.graph.json["layers"])
        for number, name in enumerate(self.outputs):
            layers = layers.replace(json.dumps(name), f'"output.{number}"')
            self.graph.output(f"output.{number}")
        self.graph.json["layers"] = json.loads(layers)
