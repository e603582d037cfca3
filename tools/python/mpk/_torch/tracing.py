"""What torch.export needs in order to trace an ordinary module, and to trace it right."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType, NoneType
from typing import Any
from unittest.mock import patch

import torch
from torch.nn.modules import transformer
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from .._core import InputError

ALL = slice(None)


class Function(torch.nn.Module):  # type: ignore[misc]
    """torch.export takes only modules."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = named_forward(function)
        self.owner = getattr(function, "__self__", None)  # A method's module has its buffers.

    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self.function(*inputs, **named)


def named_forward(function: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch records the source lines only of functions that are called `forward`."""
    if inspect.ismethod(function):
        return MethodType(named_forward(function.__func__), function.__self__)
    if not inspect.isfunction(function):
        return function
    code = function.__code__.replace(co_name="forward")
    renamed = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    renamed.__kwdefaults__ = function.__kwdefaults__
    return renamed


def is_one_index(item: Any) -> bool:
    is_single = isinstance(item, torch.Tensor) and not item.dim()
    return is_single and item.dtype in (torch.int32, torch.int64)


def sizes_taken(item: Any) -> int:
    """By one item of an index. An ellipsis takes what the others leave."""
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    return int(item.ndim) if str(getattr(item, "dtype", "")).endswith("bool") else 1


def select_first(x: Any, items: list[Any], is_written: bool) -> tuple[Any, list[Any]]:
    """Applies the first of an index's tensors with no sizes, and returns the items that are left.

    Plain items before it are applied too. So are those after it in an assignment, because PyTorch
    cannot write through a further view of what a tensor's value has selected.
    """
    skipped = [ALL] * (x.dim() - sum(map(sizes_taken, items)))
    items = [part for item in items for part in (skipped if item is Ellipsis else [item])]
    at = next(at for at, item in enumerate(items) if is_one_index(item))
    now, left = list[Any](), list[Any]()
    for place, item in enumerate(items):
        is_plain = type(item) in (int, slice, NoneType) and (place < at or is_written)
        if place == at:
            dim = sum(map(sizes_taken, left))
            now.append(ALL)
        elif is_plain:
            now.append(item)
            left += [] if type(item) is int else [ALL]
        else:
            now += [ALL] * sizes_taken(item)
            left.append(item)
    return x[tuple(now)].select(dim, items[at].item()), left


class Repairs(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """PyTorch 2.11 cannot trace an index that is a tensor with no sizes, and it gives the last
    state of an LSTM one size too many."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            x, index, *value = args
            items = list(index) if isinstance(index, tuple) else [index]
            while any(map(is_one_index, items)):
                x, items = select_first(x, items, is_written=bool(value))
                args = (x, tuple(items), *value)
        result = function(*args, **kwargs or {})
        if function is torch.lstm:
            return result[0], *(state.flatten(0, -3) for state in result[1:])
        return result


@contextmanager
def plain_paths() -> Iterator[None]:
    """PyTorch's own modules then take no shortcut, and make no test of a tensor's values.

    The shortcuts run a whole transformer layer as one op, or leave out a mask that is causal.
    """
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with (
            patch.object(transformer, "_detect_is_causal_mask", lambda _, hint, *__: hint is True),
            patch.object(torch.distributions.Distribution, "_validate_args", False),
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


def derived_attributes(module: Any) -> set[str]:
    """The weights that a hook works out anew before each call."""
    return {
        ".".join(filter(None, ["self", path, getattr(hook, "name", None) or hook._tensor_name]))
        for path, part in module.named_modules(remove_duplicate=False)
        for hook in part._forward_pre_hooks.values()
        if isinstance(hook, WeightNorm | SpectralNorm | BasePruningMethod)
    }


@contextmanager
def without_assignments(module: Any) -> Iterator[None]:
    """torch.export drops an assignment to a plain attribute, and only warns of it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "The tensor attribute")
        yield
    for each in caught:
        found = re.match(r"The tensor attributes? (.*) \w+ assigned", str(each.message))
        if found is None:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
            continue
        # A recurrent layer lists its parameters in _flat_weights on each call.
        names = {name for name in found[1].split(", ") if "._flat_weights[" not in name}
        if names := names - derived_attributes(module):
            raise InputError(
                f"the module assigns {', '.join(sorted(names))}, but only a buffer lasts from "
                "call to call: use register_buffer"
            )
