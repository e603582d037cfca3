"""Pools and convolutions."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ..graph import Builder, Unsupported, Value, viewed
from .elementwise import add
from .joins import pad
from .products import linear
from .table import OPS, op
from .views import moved, reshaped


def per_size(given: Any, count: int) -> list[int]:
    """PyTorch lets one number stand for all."""
    return [given] * count if isinstance(given, int) else list(given) * (count // len(given))


def edges(padding: Sequence[int], more: Sequence[int]) -> list[int]:
    """As `pad` takes them: before and after each size, from the last."""
    return [
        n for edge, end in zip(padding[::-1], more[::-1], strict=True) for n in (edge, edge + end)
    ]


def windows(
    b: Builder,
    dtype: Any,
    x: Value,
    taps: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    more: Any = 0,
    fill: float = 0,
) -> Value:
    """A view of the padded value, with one more size for each window's elements.

    `more` is further padding at the end of each size.
    """
    count = len(taps)
    given = stride or taps, padding, dilation, more
    stride, padding, dilation, more = (per_size(each, count) for each in given)

    def view(tensor: Any) -> Any:
        for size, step, gap in zip(taps, stride, dilation, strict=True):
            # Each adds a last size, so the next one to cut is as far from the end.
            tensor = tensor.unfold(-count, (size - 1) * gap + 1, step)[..., ::gap]
        return tensor.flatten(-count)

    return viewed(pad(b, dtype, x, edges(padding, more), fill), view)


def overhang(x: Value, taps: Any, stride: Any, padding: Any, dilation: Any) -> list[int]:
    """How far past the padding of each size the last window reaches with `ceil_mode`."""
    sizes = (per_size(each, len(taps)) for each in (stride or taps, padding, dilation))
    reaches = []
    for size, tap, step, edge, gap in zip(x.shape[-len(taps) :], taps, *sizes, strict=True):
        room = size + 2 * edge - (tap - 1) * gap - 1
        reach = -room % step
        reaches.append(reach if room + reach < size + edge else 0)  # It may not start in padding.
    return reaches


def check_floats(dtype: Any) -> None:
    if not dtype.is_floating_point:
        raise Unsupported("it pools integers")


def max_pool(
    count: int,
    b: Builder,
    dtype: Any,
    /,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Value:
    check_floats(dtype)
    shape = per_size(size, count), stride, padding, dilation
    more = overhang(x, *shape) if ceil_mode else 0
    return largest(b, dtype, windows(b, dtype, x, *shape, more, -math.inf))


@op("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(b: Builder, dtype: Any, x: Value, counts: Sequence[int]) -> Value:
    """A window that is shorter than the others repeats its last element."""

    def view(tensor: Any) -> Any:
        rank = len(counts)
        for size, count in zip(x.shape[-rank:], counts, strict=True):
            bounds = torch.arange(count + 1)[:, None] * size
            first, end = bounds[:-1] // count, (bounds[1:] + count - 1) // count
            places = (first + torch.arange(int((end - first).max()))).minimum(end - 1)
            tensor = tensor.movedim(-rank, -1)[..., places].movedim(-2, -rank - 1)
        return tensor.flatten(-rank)

    return largest(b, dtype, viewed(x, view))


def largest(b: Builder, dtype: Any, rows: Value) -> Value:
    return b.reduce("max({x})", dtype, x=rows), Unsupported("a pool gives no indices")


def average_pool(
    count: int,
    b: Builder,
    dtype: Any,
    /,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    check_floats(dtype)
    taps = per_size(size, count)
    more = overhang(x, taps, stride, padding, 1) if ceil_mode else 0
    rows = windows(b, dtype, x, taps, stride, padding, 1, more)
    divisor = divisor_override or rows.shape[-1]
    if not divisor_override and (ceil_mode or not count_include_pad):
        around = edges(per_size(padding, count), [0] * count)
        counted = pad(b, torch.float32, torch.ones(x.shape[-count:]), around, count_include_pad)
        divisor = windows(b, torch.float32, counted, taps, stride, 0, 1, more).sum(-1, True)
    return b.reduce("sum({x}) / {count}", dtype, x=rows, count=divisor)


for rank in (2, 3):
    OPS[f"max_pool{rank}d_with_indices"] = partial(max_pool, rank)
    OPS[f"avg_pool{rank}d"] = partial(average_pool, rank)


@op("convolution")
def convolution(
    b: Builder,
    dtype: Any,
    x: Value,
    weight: Value,
    bias: Value,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    """The windows are a view, which a linear reads, or with groups a formula."""
    taps = weight.shape[2:]
    if transposed:  # The same as the reversed filter, over an input with zeros between its values.
        sizes = (per_size(each, len(taps)) for each in (stride, padding, dilation, output_padding))
        for dim, (tap, step, cut, gap, more) in enumerate(zip(taps, *sizes, strict=True), 2):
            spread = pad(b, dtype, viewed(moved(x, dim, -1), lambda t: t[..., None]), [0, step - 1])
            edge = (tap - 1) * gap - cut
            ends = [edge, edge + more - (step - 1)]
            x = moved(pad(b, dtype, viewed(spread, lambda t: t.flatten(-2)), ends), -1, dim)
        weight = viewed(
            weight, lambda t: t.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        )
        weight = viewed(weight, lambda t: t.flip(list(range(2, t.dim()))))
        stride, padding = [1], [0]
    rows = windows(b, dtype, x, taps, stride, padding, dilation)
    rows = viewed(rows, lambda t: t.movedim(1, -2).flatten(-2).unflatten(-1, (groups, -1)))
    if groups == 1:
        y = linear(
            b,
            dtype,
            viewed(rows, lambda t: t[..., 0, :]),
            reshaped(weight, (weight.shape[0], -1)),
            bias,
        )
    else:
        own = reshaped(weight, (groups, weight.shape[0] // groups, -1))
        y = b.reduce("sum({x} * {w})", dtype, x=viewed(rows, lambda t: t.unsqueeze(-2)), w=own)
        y = viewed(y, lambda t: t.flatten(-2))
        y = y if bias is None else add(b, dtype, y, bias)
    return moved(y, -1, 1)
