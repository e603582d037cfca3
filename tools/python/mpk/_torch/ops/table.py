"""The table of PyTorch's ops, which the other files of this folder fill."""

from collections.abc import Callable

from ..graph import Value

# Each takes the builder, the type of the op's first result, and the op's arguments.
OPS: dict[str, Callable[..., Value]] = {}


def op(*names: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        OPS.update(dict.fromkeys(names, function))
        return function

    return register
