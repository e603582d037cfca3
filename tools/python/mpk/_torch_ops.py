"""The layers for each of PyTorch's ops. PyTorch decomposes the others into these."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ._core import DType
from ._torch_graph import Builder, Traced, Unsupported, Value, collapsed, shape_of, type_for, viewed

# Each takes the builder, the type of the op's first result, and the op's arguments.
OPS: dict[str, Callable[..., Value]] = {}

# These only choose elements of their first argument, so they run on its index.
VIEWS = {
    *("alias", "clone", "detach", "diagonal", "expand", "flip", "permute", "repeat", "roll"),
    *("select", "slice", "split", "split_with_sizes", "squeeze", "t", "transpose", "unbind"),
    *("unfold", "unsqueeze", "lift_fresh_copy"),
}
# These too, if their other arguments are constants.
CHOICES = {"embedding", "gather", "index", "index_select"}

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
REDUCTIONS = {
    "all": "min({x} != 0)",
    "amax": "max({x})",
    "amin": "min({x})",
    "any": "max({x} != 0)",
    "mean": "mean({x})",
    "sum": "sum({x})",
}
# A formula can choose among this many tensors.
MOST_PARTS = 6
MOST_PUTS = 16
LARGEST_HEAD = 256
# `sort` and `cumsum` take each pair of a row's values.
MOST_PAIRED = 4096


def op(*names: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        OPS.update(dict.fromkeys(names, function))
        return function

    return register


def is_known(value: Value) -> bool:
    return not isinstance(value, Traced)


def moved(value: Value, source: Any, target: Any) -> Value:
    return viewed(value, lambda t: t.movedim(source, target) if t.dim() else t[None])


def reshaped(value: Value, shape: Sequence[int]) -> Value:
    return viewed(value, lambda t: t.reshape(shape))


def expanded(value: Value, shape: Sequence[int]) -> Value:
    return viewed(value, lambda t: t.expand(shape))


def narrowed(value: Value, dim: int, start: int, end: int | None = None) -> Value:
    return viewed(value, lambda t: torch.ops.aten.slice(t, dim, start, end))


def function(formula: str, b: Builder, dtype: Any, /, *operands: Value) -> Value:
    if formula == FORMULAS["pow"] and not dtype.is_floating_point:
        formula = "round(" + formula + ") * ({y} >= 0 or abs({x}) == 1)"
    return b.map(formula, dtype, 0, **dict(zip("xyz", operands, strict=False)))


def logical(name: str, b: Builder, dtype: Any, /, *operands: Value) -> Value:
    if dtype is not torch.bool:
        raise Unsupported("it works on the bits of integers")
    return function(FORMULAS[name], b, dtype, *operands)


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


OPS |= {name: partial(function, formula) for name, formula in FORMULAS.items()}
OPS |= {
    f"bitwise_{name}": partial(logical, f"logical_{name}") for name in ("and", "not", "or", "xor")
}
OPS |= {name: partial(reduction, formula) for name, formula in REDUCTIONS.items()}
OPS |= {name: partial(extreme, name) for name in ("max", "min")}
OPS |= {f"arg{name}": partial(reduction, place_of(name)) for name in ("max", "min")}


@op("view", "_unsafe_view")
def view(b: Builder, dtype: Any, x: Value, size: Any) -> Value:
    if isinstance(size, torch.dtype):
        raise Unsupported("it reads bits as another type")
    return reshaped(x, size)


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


def along(formula: str, b: Builder, dtype: Any, /, x: Value, dim: int, *_: Any) -> Value:
    return reshaped(moved(b.map(formula, dtype, 1, x=moved(x, dim, -1)), -1, dim), shape_of(x))


OPS |= {f"_{name}": partial(along, name + "({x})") for name in ("softmax", "log_softmax")}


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


@op("linear")
def linear(b: Builder, dtype: Any, x: Value, weight: Value, bias: Value = None) -> Value:
    if len(weight.shape) == 1:
        y = viewed(linear(b, dtype, x, reshaped(weight, (1, -1))), lambda t: t[..., 0])
    elif not is_known(weight):
        y = matmul(b, dtype, viewed(x, lambda t: t.unsqueeze(-2)), moved(weight, 0, 1))
        y = viewed(y, lambda t: t[..., 0, :])
    else:
        frame, kind = b.frame([(x, 1)]), type_for(dtype)
        rows = b.arranged(x, frame, 1)
        fields = {"input": b.tensor(rows, kind), "weight": b.weight(weight, kind)}
        if is_known(bias) and shape_of(bias) == weight.shape[:1]:
            fields["bias"], bias = b.weight(bias, kind), None
        shape = (*rows.shape[:-1], len(weight))
        y = b.result(b.layer("linear", **fields), shape, dtype, frame, 1)
    return y if bias is None else add(b, dtype, y, bias)


@op("mm", "bmm")
def matmul(b: Builder, dtype: Any, x: Value, y: Value) -> Value:
    for left, right, swaps in ((x, y, False), (moved(y, -1, -2), moved(x, -1, -2), True)):
        matrix = collapsed(right, range(len(right.shape) - 2))
        if is_known(matrix) and not is_known(left) and math.prod(matrix.shape[:-2]) == 1:
            product = linear(b, dtype, left, matrix.reshape(matrix.shape[-2:]).T)
            return moved(product, -1, -2) if swaps else product
    try:
        frame = b.frame([(x, 2), (y, 2)])
    except Unsupported:  # The batch is the rows of one of them.
        rows = viewed(x, lambda t: t.unsqueeze(-2))
        return b.reduce("sum({x} * {y})", dtype, x=rows, y=viewed(y, lambda t: t.mT.unsqueeze(-3)))
    x, y, kind = b.arranged(x, frame, 2), b.arranged(y, frame, 2), type_for(dtype)
    name = b.layer("matmul", input=b.tensor(x, kind), other=b.tensor(y, kind))
    lead = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return b.result(name, (*lead, x.shape[-2], y.shape[-1]), dtype, frame, 2)


@op("addmm")
def addmm(
    b: Builder, dtype: Any, bias: Value, x: Value, y: Value, beta: Any = 1, alpha: Any = 1
) -> Value:
    if is_known(y) and not is_known(x) and beta == alpha == 1:
        return linear(b, dtype, x, y.T, bias)
    product = x @ y if is_known(x) and is_known(y) else matmul(b, dtype, x, y)
    terms = {"product": product} | ({"bias": bias} if beta else {})
    formula = "{product} * {alpha}" + " + {bias} * {beta}" * bool(beta)
    return b.map(formula, dtype, alpha=alpha, beta=beta, **terms)


@op("scaled_dot_product_attention")
def attention(
    b: Builder,
    dtype: Any,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p:
        raise Unsupported("it has dropout; call eval() on the module")
    if max(query.shape[-1], value.shape[-1]) > LARGEST_HEAD:
        raise Unsupported(f"its heads have more than {LARGEST_HEAD} values")
    operands = {"query": query, "key": key, "value": value}
    if attn_mask is not None:
        mask = viewed(attn_mask, torch.atleast_2d)
        mask = collapsed(mask, range(len(mask.shape)))
        if mask.dtype is torch.bool and is_known(mask):
            mask = torch.where(mask, 0.0, -math.inf)
        elif mask.dtype is torch.bool:
            mask = b.map("where({x}, 0, -inf)", torch.float32, x=mask)
        operands["mask"] = collapsed(mask, range(len(mask.shape)))
    if enable_gqa:  # Each key head gets a size for its group of queries.
        groups = key.shape[-3]

        def split(tensor: Any) -> Any:
            heads = tensor.shape[-3] if tensor.dim() > 2 else 0
            if heads > 1 and heads not in (groups, query.shape[-3]):
                raise Unsupported("its keys and values have different numbers of heads")
            return tensor.unflatten(-3, (min(groups, heads), -1)) if heads else tensor

        operands = {field: viewed(each, split) for field, each in operands.items()}
    frame = b.frame([(each, 2) for each in operands.values()])
    operands = {field: b.arranged(each, frame, 2) for field, each in operands.items()}
    lead = torch.broadcast_shapes(*(each.shape[:-2] for each in operands.values()))
    operands["query"] = expanded(operands["query"], (*lead, *query.shape[-2:]))
    fields = {field: b.tensor(each, type_for(each.dtype)) for field, each in operands.items()}
    name = b.layer("attend", **fields, causal=is_causal or None, scale=scale)
    result = b.result(name, (*lead, query.shape[-2], value.shape[-1]), dtype, frame, 2)
    return viewed(result, lambda t: t.flatten(-4, -3)) if enable_gqa else result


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
