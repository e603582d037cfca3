"""Ops that read or write by index, and those that sort."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..._core import DType
from ..graph import Builder, Traced, Unsupported, Value, shape_of, type_for, viewed
from .reductions import paired
from .table import OPS, op
from .views import expanded, is_known, moved, narrowed, reshaped

MOST_PUTS = 16


@op("topk")
def topk(
    b: Builder, dtype: Any, x: Value, k: int, dim: int = -1, largest: bool = True, *_: Any
) -> Value:
    """A value's rank counts those before it. NaN is the largest, and ties keep their order."""
    rows, places = paired(x, dim)
    before = "{x} > {y} or {x} != {x} and {y} == {y}"
    before = before if largest else before.format(x="{y}", y="{x}")
    formula = "sum(" + before + " or {p} < {q} and ({x} == {y} or {x} != {x} and {y} != {y}))"
    ranks = b.reduce(
        formula, torch.int64, x=rows, y=moved(rows, -1, -2), p=places, q=places[:, None]
    )
    ranks = viewed(ranks, lambda t: t.unsqueeze(-2))
    order = b.reduce("sum(({r} == {q}) * {p})", torch.int64, r=ranks, p=places, q=places[:k, None])
    return [moved(each, -1, dim) for each in (looked_up(b, dtype, rows, order), order)]


@op("sort")
def sort(
    b: Builder, dtype: Any, x: Value, dim: int = -1, descending: bool = False, **_: Any
) -> Value:
    return topk(b, dtype, x, paired(x, dim)[0].shape[-1], dim, descending)


def looked_up(b: Builder, dtype: Any, table: Value, places: Value) -> Value:
    """table[..., places[...]], where the other sizes broadcast."""
    frame = b.frame([(table, 1), (places, 0)])
    table = b.arranged(table, frame, 1)
    places = b.arranged(viewed(places, lambda t: t.unsqueeze(-1)), frame, 1)
    shape = torch.broadcast_shapes(table.shape[:-1], places.shape[:-1])
    # The indexed size goes where the table has it, so that a weight needs no copy.
    strides = (table if is_known(table) else table.index).stride()
    later = [i for i, size in enumerate(table.shape[:-1]) if size > 1 and strides[i] < strides[-1]]
    axis = max(later[0], frame.dim is not None) if later else len(shape)
    table, places = moved(table, -1, axis), moved(places, -1, axis)
    name = b.layer(
        "gather",
        input=b.tensor(table, type_for(dtype)),
        indices=b.tensor(places, DType.i32),
        axis=axis,
    )
    result = b.result(name, (*shape, 1), dtype, frame, 1)
    stored = replace(result.stored, shape=(*shape[:axis], 1, *shape[axis:]))
    return Traced(stored, result.index[..., 0], dtype)


@op("embedding")
def embedding(b: Builder, dtype: Any, table: Value, ids: Value, *_: Any) -> Value:
    if not is_known(table):
        return index_select(b, dtype, table, 0, ids)
    frame = b.frame([(ids, 0)])
    rows = b.arranged(viewed(ids, lambda t: t.unsqueeze(-1)), frame, 1)
    flat = b.tensor(reshaped(rows, rows.shape[:-1] or (1,)), DType.i32)
    name = b.layer("embedding", input=flat, weight=b.tensor(table))
    shape = (*(rows.shape[:-1] or (1,)), table.shape[1])
    return b.result(name, shape, dtype, frame, 1)


def checked(b: Builder, index: Value, size: int) -> Value:
    """The same index, but one that is out of range makes the run fail."""
    places = torch.arange(size)
    return places[index] if is_known(index) else looked_up(b, torch.int64, places, index)


@op("one_hot")
def one_hot(b: Builder, dtype: Any, x: Value, num_classes: int) -> Value:
    own = viewed(checked(b, x, num_classes), lambda t: t.unsqueeze(-1))
    return b.map("{x} == {y}", dtype, x=own, y=torch.arange(num_classes))


def scatter(
    formula: str, b: Builder, dtype: Any, /, x: Value, dim: int, index: Value, source: Value
) -> Value:
    """Each element of `x` looks for its own place among the indices."""
    rows = moved(x, dim, -1)
    places, _ = paired(checked(b, index, rows.shape[-1]), dim)
    if places.shape[:-2] != rows.shape[:-1]:
        raise Unsupported("its indices must have the tensor's other sizes")
    if shape_of(source):
        source, _ = paired(viewed(source, lambda t: t[tuple(map(slice, index.shape))]), dim)
    own = torch.arange(rows.shape[-1])[:, None]
    rows = viewed(rows, lambda t: t.unsqueeze(-1))
    result = b.reduce(formula, dtype, x=rows, at=places, own=own, new=source)
    return reshaped(moved(result, -1, dim), shape_of(x))


OPS["scatter_add"] = partial(scatter, "{x} + sum(where({at} == {own}, {new}, 0))")
OPS["scatter"] = partial(
    scatter, "where(max({at} == {own}), max(where({at} == {own}, {new}, -inf)), {x})"
)


@op("gather")
def gather(b: Builder, dtype: Any, x: Value, dim: int, index: Value, **_: Any) -> Value:
    dim %= len(x.shape)
    for other, size in enumerate(index.shape):
        x = x if other == dim else narrowed(x, other, 0, size)
    return looked_up(b, dtype, viewed(moved(x, dim, -1), lambda t: t.unsqueeze(dim)), index)


@op("index_select")
def index_select(b: Builder, dtype: Any, x: Value, dim: int, index: Value) -> Value:
    dim %= len(x.shape)
    index = viewed(index, torch.atleast_1d)
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    table = reshaped(moved(x, dim, -1), (*before, *[1] * len(index.shape), *after, -1))
    return looked_up(b, dtype, table, reshaped(index, (*index.shape, *[1] * len(after))))


def from_start(b: Builder, index: Value, size: int) -> Value:
    """A negative index counts from the end."""
    if index.dtype in (torch.bool, torch.uint8):
        raise Unsupported("its result's shape depends on a mask's values")
    if is_known(index):
        return torch.where(index < 0, index + size, index)
    return b.map("where({i} < 0, {i} + {size}, {i})", torch.int64, i=index, size=size)


@op("index")
def index(b: Builder, dtype: Any, x: Value, indices: Sequence[Value]) -> Value:
    """Constant indices are a view. The others are joined into one, for a gather."""
    dims = [dim for dim, each in enumerate(indices) if each is not None]
    own = {dim: from_start(b, indices[dim], x.shape[dim]) for dim in dims}
    rank = max(len(each.shape) for each in own.values())
    own = {dim: viewed(each, lambda t: t[(None,) * (rank - t.dim())]) for dim, each in own.items()}
    known, traced = ([dim for dim in dims if is_known(own[dim]) == kind] for kind in (True, False))
    places = own[traced[0]]
    for dim in traced[1:]:
        formula = "where({i} < 0 or {i} >= {size}, -1, {earlier} * {size} + {i})"
        places = b.map(formula, torch.int64, earlier=places, i=own[dim], size=x.shape[dim])
    table = moved(x, known + traced, [*range(len(known)), *range(-len(traced), 0)])
    chosen = tuple(own[dim] for dim in known) or (None,) * rank
    table = viewed(table, lambda t: t.flatten(-len(traced))[chosen])
    places = reshaped(places, (*places.shape, *[1] * (len(x.shape) - len(dims))))
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    result = looked_up(b, dtype, table, places)
    return viewed(result, lambda t: t.movedim([*range(rank)], [*range(first, first + rank)]))


def put_along(
    b: Builder, x: Value, indices: Sequence[Value], values: Value
) -> tuple[int, Value, Value]:
    """The size that an index_put writes along, and its places and values with the rank of `x`."""
    dims = [dim for dim, each in enumerate(indices) if each is not None]
    if len(dims) > 1 or len(indices[dims[0]].shape) > 1:
        raise Unsupported("it takes one index, with at most one size")
    dim, shape = dims[0], list(x.shape)
    places = from_start(b, indices[dim], shape[dim])
    if not places.shape:
        values = viewed(
            expanded(values, shape[:dim] + shape[dim + 1 :]), lambda t: t.unsqueeze(dim)
        )
    shape[dim] = math.prod(places.shape)
    places = reshaped(places, [-1 if each == dim else 1 for each in range(len(shape))])
    return dim, places, expanded(values, shape)


@op("index_put")
def index_put(
    b: Builder,
    dtype: Any,
    x: Value,
    indices: Sequence[Value],
    values: Value,
    accumulate: bool = False,
) -> Value:
    if is_mask(indices) and not accumulate and math.prod(shape_of(values)) == 1:
        mask = reshaped(
            indices[0], (*indices[0].shape, *[1] * (len(x.shape) - len(indices[0].shape)))
        )
        return b.map("where({mask}, {new}, {x})", dtype, mask=mask, new=reshaped(values, ()), x=x)
    dim, places, values = put_along(b, x, indices, values)
    if places.shape[dim] > MOST_PUTS:
        raise Unsupported(f"it writes more than {MOST_PUTS} places of a tensor that is no buffer")
    own = torch.arange(x.shape[dim]).view(
        [-1 if each == dim else 1 for each in range(len(x.shape))]
    )
    formula = "where({own} == {place}, {new}" + " + {x}" * accumulate + ", {x})"
    for i in range(places.shape[dim]):
        place, new = narrowed(places, dim, i, i + 1), narrowed(values, dim, i, i + 1)
        x = b.map(formula, dtype, own=own, place=place, new=new, x=x)
    return x


def is_mask(indices: Sequence[Value]) -> bool:
    return len(indices) == 1 and indices[0].dtype is torch.bool
