"""Pools and convolutions."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..graph import Builder, Unsupported, Value, viewed
from .elementwise import add
from .joins import pad
from .products import linear
from .table import op
from .views import moved, reshaped


def per_size(given: Any, count: int) -> list[int]:
    """PyTorch lets one number stand for all."""
    return [given] * count if isinstance(given, int) else list(given) * (count // len(given))


def windows(
    b: Builder,
    dtype: Any,
    x: Value,
    taps: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    fill: float = 0,
) -> Value:
    """A view of the padded value, with one more size for each window's elements."""
    count = len(taps)
    stride, padding, dilation = (per_size(x, count) for x in (stride or taps, padding, dilation))

    def view(tensor: Any) -> Any:
        for size, step, gap in zip(taps, stride, dilation, strict=True):
            # Each adds a last size, so the next one to cut is as far from the end.
            tensor = tensor.unfold(-count, (size - 1) * gap + 1, step)[..., ::gap]
        return tensor.flatten(-count)

    return viewed(pad(b, dtype, x, [n for n in reversed(padding) for _ in range(2)], fill), view)


@op("max_pool2d_with_indices")
def max_pool(
    b: Builder,
    dtype: Any,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Value:
    if ceil_mode or not dtype.is_floating_point:
        raise Unsupported("it has ceil_mode, or integers")
    rows = windows(b, dtype, x, per_size(size, 2), stride, padding, dilation, -math.inf)
    return b.reduce("max({x})", dtype, x=rows), Unsupported("a pool gives no indices")


@op("avg_pool2d")
def average_pool(
    b: Builder,
    dtype: Any,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    if ceil_mode or not dtype.is_floating_point:
        raise Unsupported("it has ceil_mode, or integers")
    shape = per_size(size, 2), stride, padding, 1
    rows = windows(b, dtype, x, *shape)
    count = divisor_override or rows.shape[-1]
    if not count_include_pad and not divisor_override:
        count = windows(b, torch.float32, torch.ones(x.shape[-2:]), *shape).sum(-1, True)
    return b.reduce("sum({x}) / {count}", dtype, x=rows, count=count)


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
