"""Compiling a graph, and calling it."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _core
from ._arrays import Array, Library, astype, is_other_float, library_of, to_host
from ._core import InputError, TensorInfo
from ._graph import Graph, to_text

DeviceName: TypeAlias = Literal["auto", "gpu", "cpu"]
Weights: TypeAlias = Mapping[str, Array] | str | os.PathLike[str]


def find_device(name: str) -> _core.Device:
    if name not in _core.Device.__members__:
        raise InputError(f'the device must be "auto", "gpu" or "cpu", but it is {name!r}')
    return _core.Device[name]


def _integer(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or not -(2**31) <= int(value) < 2**31:
        raise InputError(f"{name} must be a 32-bit integer, but it is {value!r:.80}")
    return int(value)


def options_for(
    device: _core.Device, dims: Mapping[str, int], cc: int | None
) -> _core.CompileOptions:
    options = _core.CompileOptions(device)
    options.dims = {name: _integer(name, value) for name, value in dims.items()}
    if cc is not None:
        options.cc = _integer("cc", cc)
    return options


class Program:
    """A compiled graph with its weights and state. `compile` and `load` make one."""

    def __init__(self, plan: _core.Plan, device: str) -> None:
        self._runner = _core.Runner(plan, find_device(device))
        self.inputs, self.weights, self.state, self.outputs = self._runner.tensors()
        if not self.inputs:
            raise InputError("a graph needs an input to be called from Python")
        self.batch = self._runner.batch
        self.device = "cpu" if self._runner.gpu < 0 else "gpu"
        self._plan = plan
        self._packed = {tensor.name: tensor for tensor in self.weights + self.state}
        self._bound: dict[str, Array | Path] = {}  # For `save`: what came from the host.
        self._names = [tensor.name for tensor in self.inputs]
        self._callers: dict[type, tuple[Library, list[Callable[[], Array]]]] = {}
        self._stream: Callable[[], int] = lambda: 0

    def bind(self, tensors: Weights) -> None:
        """Copies weights or state, by name: from the host, the GPU or a safetensors file."""
        if not isinstance(tensors, Mapping):
            path = Path(tensors).expanduser().absolute()
            self._bound |= dict.fromkeys(self._runner.bind_file(path, self._stream()), path)
            return
        for name, given in tensors.items():
            array = self._convert(name, given)
            library = library_of(array, self._runner.gpu, f'"{name}"')
            # NumPy has no stream, so its arrays wait for the one that the runs are on.
            stream = self._stream() if library.staged else library.stream()
            self._runner.bind(name, array, library.export, stream)
            self._bound.pop(name, None)
            if isinstance(given, np.ndarray) or getattr(given, "is_cpu", False):
                self._bound[name] = given

    def save(
        self, folder: str | os.PathLike[str], weights: Mapping[str, Array] | None = None
    ) -> None:
        """Writes graph.json, graph.plan and weights.safetensors, with the state as it was bound.

        `weights` gives those that were bound from the GPU, of which the program keeps no copy.
        """
        sources = self._bound | dict(weights or {})
        if missing := [each.name for each in self.weights if each.name not in sources]:
            raise InputError(f'give weight "{missing[0]}" to save: it was not bound from the host')
        tensors: list[tuple[TensorInfo, object, object]] = []
        for name, source in sources.items():
            if name not in self._packed:
                raise InputError(f'unknown weight or state "{name}"')
            if isinstance(source, Path):
                tensors.append((self._packed[name], source, None))
            else:
                array = self._convert(name, to_host(source))
                tensors.append((self._packed[name], array, library_of(array, -1, name).export))
        graph = json.loads(self._plan.source)
        graph["dims"] = graph.get("dims", {}) | self._plan.dims
        folder = Path(folder).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        _core.save_tensors(folder / "weights.safetensors", tensors)
        _core.write_file(folder / "graph.json", json.dumps(graph, indent=1) + "\n")
        self._plan.save(folder / "graph.plan")

    def __call__(
        self,
        inputs: Array | Mapping[str, Array] = None,
        /,
        *,
        out: Array | Sequence[Array] = None,
        rows: int | None = None,
        **named: Array,
    ) -> Any:
        """Runs on the current stream. Returns the output, or a tuple if there is not just one."""
        if type(inputs) in self._callers and len(self._names) == 1 and not named:
            arrays = [inputs]
        else:
            arrays = self._order(named if inputs is None else self._name(inputs, named))
        library, allocators = self._callers.get(type(arrays[0])) or self._meet(arrays[0])
        if out is None:
            outputs = [allocate() for allocate in allocators]
        else:
            outputs = list(out) if isinstance(out, (tuple, list)) else [out]
            if len(outputs) != len(allocators):
                raise InputError(f"out has {len(outputs)} arrays, but must have {self.outputs}")
        self._stream = library.stream
        rows = self.batch if rows is None else _integer("rows", rows)
        self._runner.run(arrays + outputs, library.export, library.staged, library.stream(), rows)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def synchronize(self) -> None:
        """Waits for the current stream, and raises RunError if a run met a fault."""
        self._runner.synchronize(self._stream())

    def _convert(self, name: str, array: Array) -> Array:
        tensor = self._packed.get(name)
        return (
            astype(array, tensor.dtype) if tensor and is_other_float(array, tensor.dtype) else array
        )

    def _name(self, inputs: Array, named: dict[str, Array]) -> Mapping[str, Array]:
        if isinstance(inputs, Mapping):
            return {**inputs, **named}
        if named or len(self._names) != 1:
            raise InputError(f"give the inputs by name: {', '.join(self._names)}")
        return {self._names[0]: inputs}

    def _order(self, named: Mapping[str, Array]) -> list[Array]:
        try:
            arrays = [named[name] for name in self._names]
        except KeyError as error:
            raise InputError(f'input "{error.args[0]}" is missing') from None
        if len(named) != len(arrays):
            unknown = next(name for name in named if name not in self._names)
            raise InputError(f'unknown input "{unknown}"; the graph has {", ".join(self._names)}')
        return arrays

    def _meet(self, array: Array) -> tuple[Library, list[Callable[[], Array]]]:
        library = library_of(array, self._runner.gpu, f'input "{self._names[0]}"')
        self._callers[type(array)] = library, [library.allocator(t) for t in self.outputs]
        return self._callers[type(array)]


def compile(
    graph: Graph | dict[str, Any] | str | os.PathLike[str],
    weights: Weights | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    device: DeviceName = "auto",
    cc: int | None = None,
) -> Program:
    """Compiles a graph, or a graph's file, for the current GPU or else for the host executor."""
    options = options_for(find_device(device), dims or {}, cc)
    if isinstance(graph, (Graph, dict)):
        text = to_text(graph.json if isinstance(graph, Graph) else graph)
        plan = _core.compile_text(text, options)
    else:
        plan = _core.compile_file(Path(graph).expanduser(), options)
    program = Program(plan, device)
    program.bind(weights or {})
    return program


def load(
    plan: str | os.PathLike[str],
    weights: Weights | None = None,
    *,
    device: DeviceName = "auto",
) -> Program:
    """Loads a plan that mpk-compile or `Program.save` wrote."""
    program = Program(_core.Plan.load(Path(plan).expanduser()), device)
    program.bind(weights or {})
    return program


def from_torch(
    module: Any,
    example_inputs: Any = (),
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    max_batch: int = 1,
    device: DeviceName = "auto",
    cc: int | None = None,
) -> Program:
    """Compiles a PyTorch module or function. The program is called as that is."""
    from ._torch.program import TorchProgram

    args = example_inputs if isinstance(example_inputs, tuple) else (example_inputs,)
    return TorchProgram(module, args, dict(example_kwargs or {}), max_batch, device, cc)
