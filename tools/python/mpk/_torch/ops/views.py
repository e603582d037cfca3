"""Ops that only choose elements, and so cost no layer."""

from collections.abc import Sequence
from typing import Any

import torch

from ..graph import Builder, Traced, Unsupported, Value, viewed
from .table import op

# These only choose elements of their first argument, so they run on its index.
VIEWS = {
    *("alias", "clone", "detach", "diagonal", "expand", "flip", "permute", "repeat", "roll"),
    *("select", "slice", "split", "split_with_sizes", "squeeze", "t", "transpose", "unbind"),
    *("unfold", "unsqueeze", "lift_fresh_copy"),
}
# These too, if their other arguments are constants.
CHOICES = {"embedding", "gather", "index", "index_select"}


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


@op("view", "_unsafe_view")
def view(b: Builder, dtype: Any, x: Value, size: Any) -> Value:
    if isinstance(size, torch.dtype):
        raise Unsupported("it reads bits as another type")
    return reshaped(x, size)
