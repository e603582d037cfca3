"""Ops on each element: most are one formula."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..._core import DType
from ..graph import Builder, Unsupported, Value, shape_of, type_for
from .table import OPS, op
from .views import expanded, is_known

FUNCTIONS = ("abs", "ceil", "cos", "erf", "exp", "expm1", "floor", "log", "log1p", "relu", "rsqrt")
FORMULAS = {
    name: name + "({x})" for name in (*FUNCTIONS, "sigmoid", "silu", "sin", "sqrt", "tanh", "trunc")
} | {
    "acos": "2 * atan(sqrt((1 - {x}) / (1 + {x})))",
    "acosh": "log1p({x} - 1 + sqrt({x} - 1) * sqrt({x} + 1))",
    "asin": "atan({x} / sqrt((1 - {x}) * (1 + {x})))",
    "asinh": "where({x} < 0, -1, 1) * "
    "log1p(abs({x}) + abs({x}) / (abs(1 / {x}) + sqrt(1 + 1 / {x} ** 2)))",
    "atan": "atan({x})",
    # The sum with a reciprocal is negative for -0 too.
    "atan2": "atan({x} / where({x} == 0 and {y} == 0, 1, {y})) + "
    "({y} + 1 / {y} < 0) * where({x} + 1 / {x} < 0, -pi, pi)",
    "atanh": "(log1p({x}) - log1p(-{x})) / 2",
    "copysign": "where({y} + 1 / {y} < 0, -abs({x}), abs({x}))",
    "cosh": "(exp({x}) + exp(-{x})) / 2",
    "eq": "{x} == {y}",
    "exp2": "2 ** {x}",
    "fmax": "where({x} > {y} or {y} != {y}, {x}, {y})",
    "fmin": "where({x} < {y} or {y} != {y}, {x}, {y})",
    "fmod": "{x} - {y} * trunc({x} / {y})",
    "ge": "{x} >= {y}",
    "gt": "{x} > {y}",
    "hypot": "sqrt({x} * {x} + {y} * {y})",
    "isinf": "abs({x}) == inf",
    "isnan": "{x} != {x}",
    "le": "{x} <= {y}",
    "log10": "log({x}) / log(10)",
    "log2": "log({x}) / log(2)",
    "logical_and": "{x} and {y}",
    "logical_not": "not {x}",
    "logical_or": "{x} or {y}",
    "logical_xor": "({x} != 0) != ({y} != 0)",
    "lt": "{x} < {y}",
    "maximum": "max({x}, {y})",
    "minimum": "min({x}, {y})",
    "mul": "{x} * {y}",
    "ne": "{x} != {y}",
    "neg": "-{x}",
    "pow": "{x} ** {y}",
    "reciprocal": "1 / {x}",
    "remainder": "{x} % {y}",
    "sign": "({x} > 0) - ({x} < 0)",
    "sinh": "(expm1({x}) - expm1(-{x})) / 2",
    "tan": "sin({x}) / cos({x})",
    "where": "where({x}, {y}, {z})",
}


def function(formula: str, b: Builder, dtype: Any, /, *operands: Value) -> Value:
    if formula == FORMULAS["pow"] and not dtype.is_floating_point:
        formula = "round(" + formula + ") * ({y} >= 0 or abs({x}) == 1)"
    return b.map(formula, dtype, 0, **dict(zip("xyz", operands, strict=False)))


def logical(name: str, b: Builder, dtype: Any, /, *operands: Value) -> Value:
    if dtype is not torch.bool:
        raise Unsupported("it works on the bits of integers")
    return function(FORMULAS[name], b, dtype, *operands)


OPS.update({name: partial(function, formula) for name, formula in FORMULAS.items()})
OPS.update(
    {f"bitwise_{name}": partial(logical, f"logical_{name}") for name in ("and", "not", "or", "xor")}
)


@op("add")
def add(b: Builder, dtype: Any, x: Value, y: Value, alpha: Any = 1) -> Value:
    formula = "{x} or {y}" if dtype is torch.bool else "{x} + {y} * {alpha}"
    return b.map(formula.removesuffix(" * {alpha}" * (alpha == 1)), dtype, x=x, y=y, alpha=alpha)


@op("sub")
def sub(b: Builder, dtype: Any, x: Value, y: Value, alpha: Any = 1) -> Value:
    return b.map("{x} - {y}" + " * {alpha}" * (alpha != 1), dtype, x=x, y=y, alpha=alpha)


@op("div")
def div(b: Builder, dtype: Any, x: Value, y: Value, rounding_mode: str | None = None) -> Value:
    return b.map(rounding_mode + "({x} / {y})" if rounding_mode else "{x} / {y}", dtype, x=x, y=y)


@op("round")
def rounded(b: Builder, dtype: Any, x: Value, decimals: int = 0) -> Value:
    return b.map("round({x} * {scale}) / {scale}", dtype, x=x, scale=10.0**decimals)


@op("clamp")
def clamp(b: Builder, dtype: Any, x: Value, min: Value = None, max: Value = None) -> Value:
    formula = "{x}" if min is None else "max({x}, {low})"
    formula = formula if max is None else "min(" + formula + ", {high})"
    return b.map(formula, dtype, x=x, low=0 if min is None else min, high=0 if max is None else max)


OPS["hardtanh"] = lambda b, dtype, x, min_val=-1, max_val=1: clamp(b, dtype, x, min_val, max_val)


@op("gelu")
def gelu(b: Builder, dtype: Any, x: Value, approximate: str = "none") -> Value:
    return b.map("gelu({x})" if approximate == "none" else "gelu_tanh({x})", dtype, x=x)


@op("_to_copy")
def converted(b: Builder, result: Any, /, x: Value, **_: Any) -> Value:
    if is_known(x):
        return torch.as_tensor(x).to(result)
    if result is torch.bool and x.dtype is not torch.bool:
        return b.map("{x} != 0", result, x=x)
    if not result.is_floating_point and x.dtype.is_floating_point:
        return b.map("trunc({x})", result, x=x)
    # What reads it converts it. Only a type with fewer digits has to be stored.
    is_exact = type_for(result) in (DType.f32, x.stored.dtype)
    return replace(x, dtype=result) if is_exact else b.map("{x}", result, x=x)


@op("copy")
def copy(b: Builder, dtype: Any, x: Value, source: Value, non_blocking: bool = False) -> Value:
    return expanded(converted(b, dtype, source), shape_of(x))


@op("full_like")
def full_like(b: Builder, result: Any, /, x: Value, fill_value: Any, **_: Any) -> Value:
    return torch.tensor(fill_value, dtype=result).expand(shape_of(x))
