"""The backend for torch.compile, which finds it through the package's entry point."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._core import InputError
from .program import TorchProgram


def is_number(argument: Any) -> bool:
    """torch.compile passes a Python float that has varied as such a tensor."""
    is_double = getattr(argument, "dtype", None) is torch.float64
    return is_double and argument.is_cpu and not argument.dim()


def is_input(argument: Any) -> bool:
    return not isinstance(argument, torch.nn.Parameter) and not is_number(argument)


class Bound(torch.nn.Module):  # type: ignore[misc]
    """Holds the parameters and floats among a traced graph's arguments, and takes the others."""

    def __init__(self, traced: Any, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.run = torch.fx.Interpreter(traced).run
        self.places = [i for i, each in enumerate(arguments) if is_input(each)]
        self.numbers = {i: each.item() for i, each in enumerate(arguments) if is_number(each)}
        self.held = torch.nn.ParameterDict(
            {str(i): x for i, x in enumerate(arguments) if i not in {*self.places, *self.numbers}}
        )

    def forward(self, *inputs: Any) -> Any:
        arguments = dict(zip(self.places, inputs, strict=True))
        arguments |= {int(i): each for i, each in self.held.items()}
        arguments |= {i: torch.tensor(x, dtype=torch.float64) for i, x in self.numbers.items()}
        with torch.fx.traceback.preserve_node_meta():  # So that errors name the user's lines.
            return self.run(*(arguments[i] for i in sorted(arguments)))


class NoBackward(torch.autograd.Function):  # type: ignore[misc]
    """Makes a backward pass fail, where it would otherwise leave gradients out."""

    @staticmethod
    def forward(context: Any, result: Any, source: Any) -> Any:
        return result.detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        raise InputError("mpk computes no gradients")


def backend(module: Any, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """torch.compile passes parameters, buffers and sizes as arguments.

    It calls one result for all modules of a class, and for all shapes once they have varied.
    """
    known: dict[object, tuple[object, dict[object, TorchProgram]]] = {}

    def programs_for(held: list[Any]) -> dict[object, TorchProgram]:
        """Each has a copy of these parameters, so it lasts only until one of them changes."""
        owner = tuple(map(id, held))
        versions = [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in held]
        if owner not in known:
            for each in held:
                weakref.finalize(each, known.pop, owner, None)
        if owner not in known or known[owner][0] != versions:
            known[owner] = versions, {}
        return known[owner][1]

    def run(*arguments: Any) -> Any:
        programs = programs_for([x for x in arguments if isinstance(x, torch.nn.Parameter)])
        others = tuple(filter(is_input, arguments))
        key = tuple(x.shape if isinstance(x, torch.Tensor) else x for x in others)
        key += tuple(x.item().hex() for x in arguments if is_number(x))
        if key not in programs:
            device = "gpu" if any(getattr(x, "is_cuda", False) for x in arguments) else "cpu"
            programs[key] = TorchProgram(Bound(module, arguments), others, {}, 1, device)
            if programs[key].state:
                del programs[key]
                raise InputError("the module writes a parameter, which torch.compile would not see")
        results = programs[key](*others)
        source = next((x for x in arguments if getattr(x, "requires_grad", False)), None)
        if source is None or not torch.is_grad_enabled():
            return results
        return [NoBackward.apply(x, source) if torch.is_tensor(x) else x for x in results]

    return run
