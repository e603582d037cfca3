"""Ops that put tensors side by side."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..graph import Builder, Unsupported, Value, type_for, viewed
from .elementwise import converted
from .table import op
from .views import is_known, moved, narrowed

# A formula can choose among this many tensors.
MOST_PARTS = 6


@op("cat")
def cat(b: Builder, dtype: Any, parts: Sequence[Value], dim: int = 0) -> Value:
    parts = [converted(b, dtype, part) for part in parts if math.prod(part.shape)]
    if all(map(is_known, parts)):
        return torch.cat(parts, dim)
    if len(parts) == 1:
        return parts[0]
    if len(parts) > MOST_PARTS:
        return cat(b, dtype, [cat(b, dtype, parts[:MOST_PARTS], dim), *parts[MOST_PARTS:]], dim)
    core = len(parts[0].shape) - dim % len(parts[0].shape)
    try:
        frame = b.frame([(part, core) for part in parts])
    except Unsupported:
        if core == 1:
            raise
        return moved(cat(b, dtype, [moved(part, dim, -1) for part in parts], -1), -1, dim)
    parts = [viewed(part, lambda t: frame.arrange(t, core)) for part in parts]
    name = b.layer("concat", inputs=[b.tensor(part, type_for(dtype)) for part in parts], axis=-core)
    shape = list(parts[0].shape)
    shape[-core] = sum(part.shape[-core] for part in parts)
    return b.result(name, shape, dtype, frame, core)


@op("stack")
def stack(b: Builder, dtype: Any, parts: Sequence[Value], dim: int = 0) -> Value:
    """PyTorch would join them along a size that they have, which may be the batch."""
    return cat(b, dtype, [viewed(part, lambda t: t.unsqueeze(dim)) for part in parts], dim)


@op("constant_pad_nd")
def pad(b: Builder, dtype: Any, x: Value, sizes: Sequence[int], value: Any = 0) -> Value:
    for dim, (before, after) in enumerate(zip(sizes[::2], sizes[1::2], strict=True), 1):
        x = narrowed(x, -dim, max(-before, 0), after if after < 0 else None)
        fills = [
            torch.tensor(value, dtype=dtype).expand(*x.shape[:-dim], max(n, 0), *x.shape[-dim:][1:])
            for n in (before, after)
        ]
        x = cat(b, dtype, [fills[0], x, fills[1]], -dim)
    return x


@op("slice_scatter")
def slice_scatter(
    b: Builder,
    dtype: Any,
    x: Value,
    source: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    size = x.shape[dim]
    places = range(size)[start:end:step]
    if step == 1:
        stop = places.start + len(places)
        return cat(
            b, dtype, [narrowed(x, dim, 0, places.start), source, narrowed(x, dim, stop)], dim
        )
    order = torch.arange(size)
    order[start:end:step] = torch.arange(len(places)) + size
    return viewed(cat(b, dtype, [x, source], dim), lambda t: t.index_select(dim, order))


@op("select_scatter")
def select_scatter(b: Builder, dtype: Any, x: Value, source: Value, dim: int, index: int) -> Value:
    index %= x.shape[dim]
    source = viewed(source, lambda t: t.unsqueeze(dim))
    return slice_scatter(b, dtype, x, source, dim, index, index + 1)
