"""Ops along a size: sums, extremes, softmax and norms."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ..graph import Builder, Unsupported, Value, shape_of, viewed
from .elementwise import converted
from .joins import pad
from .table import OPS, op
from .views import moved, narrowed, reshaped

REDUCTIONS = {
    "all": "min({x} != 0)",
    "amax": "max({x})",
    "amin": "min({x})",
    "any": "max({x} != 0)",
    "mean": "mean({x})",
    "sum": "sum({x})",
}
# `sort` and `cumsum` take each pair of a row's values.
MOST_PAIRED = 4096


def as_rows(x: Value, dims: Any) -> tuple[Value, list[int]]:
    """The value with those sizes, or all, joined as its last, and its shape with them as 1."""
    shape = shape_of(x) or (1,)
    dims = [dims] if isinstance(dims, int) else dims or range(len(shape))
    dims = sorted(dim % len(shape) for dim in dims)
    rows = moved(x, dims, list(range(-len(dims), 0)))
    rows = viewed(rows, lambda t: t.flatten(-len(dims)))
    return rows, [1 if dim in dims else size for dim, size in enumerate(shape)]


def reduction(
    formula: str,
    b: Builder,
    result: Any,
    /,
    x: Value,
    dim: Any = None,
    keepdim: bool = False,
    **_: Any,
) -> Value:
    rows, kept = as_rows(x, dim)
    places = {"p": torch.arange(rows.shape[-1])} if "{p}" in formula else {}
    reduced = b.reduce(formula, result, x=rows, **places)
    return reshaped(reduced, kept) if keepdim and shape_of(x) else reduced


def place_of(extreme: str) -> str:
    """The first NaN counts as the largest value, and as the least."""
    return "min(where({x} == " + extreme + "({x}) or {x} != {x}, {p}, inf))"


def extreme(name: str, b: Builder, dtype: Any, /, x: Value, *dim: Any, **keys: Any) -> Value:
    values = reduction(name + "({x})", b, dtype, x, *dim, **keys)
    return (values, reduction(place_of(name), b, torch.int64, x, *dim, **keys)) if dim else values


OPS.update({name: partial(reduction, formula) for name, formula in REDUCTIONS.items()})
OPS.update({name: partial(extreme, name) for name in ("max", "min")})
OPS.update({f"arg{name}": partial(reduction, place_of(name)) for name in ("max", "min")})


@op("var")
def var(
    b: Builder, dtype: Any, x: Value, dim: Any = None, *, correction: Any = None, **keys: Any
) -> Value:
    count = as_rows(x, dim)[0].shape[-1] - (1 if correction is None else correction)
    formula = "sum(({x} - mean({x})) ** 2) / " + repr(max(count, 0))
    return reduction(formula, b, dtype, x, dim, **keys)


@op("var_mean")
def var_mean(b: Builder, dtype: Any, x: Value, dim: Any = None, **keys: Any) -> Value:
    return var(b, dtype, x, dim, **keys), reduction("mean({x})", b, dtype, x, dim, **keys)


@op("prod")
def prod(
    b: Builder, result: Any, /, x: Value, dim: Any = None, keepdim: bool = False, **_: Any
) -> Value:
    """A formula has no product along a size, so the two halves of each row are multiplied."""
    rows, kept = as_rows(converted(b, result, x), dim)
    while (size := rows.shape[-1]) > 1:
        half = (size + 1) // 2
        second = pad(b, result, narrowed(rows, -1, half), [0, size % 2], 1)
        rows = b.map("{x} * {y}", result, x=narrowed(rows, -1, 0, half), y=second)
    return reshaped(rows, kept if keepdim and shape_of(x) else rows.shape[:-1])


@op("_cdist_forward")
def distances(b: Builder, dtype: Any, x: Value, y: Value, p: float, *_: Any) -> Value:
    special = {0: "sum({x} != {y})", math.inf: "max(abs({x} - {y}))"}
    formula = special.get(p, "sum(abs({x} - {y}) ** {p}) ** (1 / {p})")
    x, y = viewed(x, lambda t: t.unsqueeze(-2)), viewed(y, lambda t: t.unsqueeze(-3))
    return b.reduce(formula, dtype, x=x, y=y, p=p)


def along(formula: str, b: Builder, dtype: Any, /, x: Value, dim: int, *_: Any) -> Value:
    return reshaped(moved(b.map(formula, dtype, 1, x=moved(x, dim, -1)), -1, dim), shape_of(x))


OPS.update({f"_{name}": partial(along, name + "({x})") for name in ("softmax", "log_softmax")})


def paired(x: Value, dim: int) -> tuple[Value, Any]:
    """The value as [..., 1, size], and the places along that size."""
    rows = viewed(moved(x, dim, -1), lambda t: t.unsqueeze(-2))
    if rows.shape[-1] > MOST_PAIRED:
        raise Unsupported(f"it runs along more than {MOST_PAIRED} values")
    return rows, torch.arange(rows.shape[-1])


@op("cumsum")
def cumsum(b: Builder, result: Any, /, x: Value, dim: int, **_: Any) -> Value:
    rows, places = paired(x, dim)
    sums = b.reduce("sum(where({p} <= {q}, {x}, 0))", result, x=rows, p=places, q=places[:, None])
    return reshaped(moved(sums, -1, dim), shape_of(x))


@op("layer_norm")
def layer_norm(
    b: Builder,
    dtype: Any,
    x: Value,
    shape: Sequence[int],
    weight: Value = None,
    bias: Value = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    formula = "({x} - mean({x})) * rsqrt(mean(({x} - mean({x})) ** 2) + {eps})"
    formula += " * {weight}" * (weight is not None) + " + {bias}" * (bias is not None)
    rows = {
        name: viewed(value, lambda t: t.flatten(-len(shape)))
        for name, value in {"x": x, "weight": weight, "bias": bias}.items()
        if value is not None
    }
    return reshaped(b.map(formula, dtype, 1, eps=eps, **rows), shape_of(x))
