"""Matrix products and attention."""

import math
from typing import Any

import torch

from ..graph import Builder, Unsupported, Value, collapsed, shape_of, type_for, viewed
from .elementwise import add
from .table import op
from .views import expanded, is_known, moved, reshaped

LARGEST_HEAD = 256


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
