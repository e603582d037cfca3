"""A PyTorch module as a Program."""

from typing import Any

import ml_dtypes
import torch
from torch.utils import _pytree as pytree

from .. import _core
from .._core import InputError
from .._graph import to_text
from .._program import Program, find_device, options_for
from .checks import LARGEST_INTEGER, has_large_integers
from .convert import Converter, Fixed, Port
from .export import export


class TorchProgram(Program):
    """A Program that is called as its module is."""

    def __init__(
        self,
        module: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        max_batch: int = 1,
        device: str = "auto",
        cc: int | None = None,
    ) -> None:
        options = options_for(find_device(device), {}, cc)
        if not isinstance(max_batch, int) or max_batch < 1:
            raise InputError(f"max_batch must be a positive integer, but it is {max_batch!r}")
        exported = export(module, args, kwargs, max_batch)
        converter = Converter(exported, type(module).__name__, max_batch)
        converter.convert()
        leaves, self._input_spec = pytree.tree_flatten((args, kwargs))
        for value, name in zip(leaves, converter.inputs, strict=True):
            check_range(value, name)
        super().__init__(_core.compile_text(to_text(converter.graph.json), options), device)
        self.bind(converter.builder.weights | converter.state)
        self._shapes = {tensor.name: tensor.shape for tensor in self.inputs}
        self._keywords = list(kwargs)
        self._arguments = converter.inputs
        self._results = converter.results
        self._overwrites = converter.overwrites
        self._output_spec = exported.call_spec.out_spec

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs on the current stream, and returns what the module would."""
        kwargs = {name: kwargs[name] for name in self._keywords if name in kwargs} | kwargs
        leaves, spec = pytree.tree_flatten((args, kwargs))
        if spec != self._input_spec:
            names, keywords = ", ".join(self._arguments), ", ".join(self._keywords) or "none"
            raise InputError(f"the call must give {names} as the example did; by name: {keywords}")
        given = dict(zip(self._arguments, leaves, strict=True))
        rows = self._check(given)
        arrays = {
            port.name: as_input(given[name], port).view(self._shapes[port.name])
            for name, port in self._arguments.items()
            if isinstance(port, Port)
        }
        is_staged = self.device == "gpu" and all(each.is_cpu for each in arrays.values())
        if is_staged:
            arrays = {name: to_numpy(each) for name, each in arrays.items()}
        outputs = super().__call__(arrays, rows=rows)
        outputs = outputs if isinstance(outputs, tuple) else [outputs]
        named = {
            tensor.name: from_numpy(output) if is_staged else output
            for tensor, output in zip(self.outputs, outputs, strict=True)
        }
        for name, port in self._overwrites.items():
            given[name].detach().copy_(as_result(named[port.name], port, rows))
        results = [
            each.value if isinstance(each, Fixed) else as_result(named[each.name], each, rows)
            for each in self._results
        ]
        return pytree.tree_unflatten(results, self._output_spec)

    def _check(self, given: dict[str, Any]) -> int:
        """Returns the rows of the batch."""
        rows = None
        for name, port in self._arguments.items():
            value = given[name]
            if isinstance(port, Fixed):
                if isinstance(value, torch.Tensor) or value != port.value:
                    raise InputError(f'"{name}" was compiled as {port.value!r}')
                continue
            if not isinstance(value, torch.Tensor):
                raise InputError(
                    f'input "{name}" is a {type(value).__name__}, but must be a tensor'
                )
            shape = port.shape
            if port.batch_dim is not None:
                rows = rows or (len(value) if value.dim() else 1)
                if not 1 <= rows <= self.batch:
                    raise InputError(
                        f'input "{name}" has {rows} items, but max_batch is {self.batch}'
                    )
                shape = (rows, *shape[1:])
            is_same = value.dtype is port.dtype or {value.dtype, port.dtype} == {
                torch.int32,
                torch.int64,
            }
            if value.shape != shape or not is_same:
                raise InputError(
                    f'input "{name}" is {value.dtype} {list(value.shape)}, '
                    f"but must be {port.dtype} {list(shape)}"
                )
            if value.is_cpu:  # On a GPU this would wait for the stream.
                check_range(value, name)
        return rows or self.batch


def check_range(value: Any, name: str) -> None:
    if isinstance(value, torch.Tensor) and has_large_integers(value):
        raise InputError(f'input "{name}" has an integer past {LARGEST_INTEGER}')


def as_input(tensor: Any, port: Port) -> Any:
    """The tensor as the kernel reads it: dense, aligned, and with all the rows of the batch."""
    tensor = tensor.detach() if port.dtype.is_floating_point else tensor.to(torch.int32)
    if tensor.shape != port.shape:
        whole = tensor.new_empty(port.shape)
        whole[: len(tensor)] = tensor
        tensor = whole
    elif not tensor.is_contiguous() or tensor.data_ptr() % 16:
        tensor = tensor.clone(memory_format=torch.contiguous_format)
    return tensor.as_strided([tensor.numel()], [1])


def as_result(output: Any, port: Port, rows: int) -> Any:
    result, dim = output.view(port.shape), port.batch_dim
    if dim is not None:
        result = result[:rows].movedim(0, dim).flatten(dim, dim + 1).contiguous()
    return result.to(port.dtype)


def to_numpy(tensor: Any) -> Any:
    if tensor.dtype is torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def from_numpy(array: Any) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)
