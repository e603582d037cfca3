"""From an exported program to a graph."""

import operator
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from .._core import DType, InputError
from .checks import batch_dims, check_integers, check_use_of_batch, has_large_integers
from .export import name_of
from .graph import FLOATS, Builder, Stored, Traced, Unsupported, Value, type_for, viewed
from .ops import OPS
from .ops.elementwise import converted
from .ops.indexing import is_mask, put_along
from .ops.views import CHOICES, VIEWS, is_known, reshaped

# Stands for the result of an op that could not be compiled.
MISSING = object()


@dataclass(frozen=True)
class Port:
    """One of the module's inputs or results, as a tensor of the graph."""

    name: str
    dtype: Any
    shape: tuple[int, ...]  # With any batch first.
    batch_dim: int | None  # The module's size that the batch is the outer part of.


@dataclass(frozen=True)
class Fixed:
    """An input or a result that is no tensor."""

    name: str
    value: Any


@dataclass(frozen=True)
class Item:
    """A tensor's value as a number. PyTorch makes one of an index with no sizes."""

    value: Traced | None


class Converter:
    """Walks an exported program. Ops on constants run at once, and the others become layers."""

    def __init__(self, exported: Any, name: str, batch: int) -> None:
        self.exported = exported
        self.tensors = exported.state_dict | exported.constants
        self.builder = Builder(name, batch)
        self.graph = self.builder.graph
        self.values: dict[Any, Value] = {}
        self.copies: dict[object, Any] = {}  # Of the module's tensors, so that tied ones stay one.
        self.state: dict[str, Any] = {}  # Its first values.
        self.versions: dict[str, Traced] = {}  # What each state holds now.
        self.inputs: dict[str, Port | Fixed] = {}
        self.results: list[Port | Fixed] = []
        self.overwrites: dict[str, Port] = {}  # The new value of each input that is written.

    def convert(self) -> None:
        signature = self.exported.graph_signature
        specs = iter(signature.input_specs)
        problems: dict[str, None] = {}
        for node in self.exported.graph.nodes:
            self.builder.prefix = node.name
            try:
                if node.op == "placeholder":
                    self.values[node] = self.declare(node, next(specs))
                elif node.op == "call_function":
                    self.values[node] = self.call(node)
                elif node.op == "output" and not problems:
                    self.finish(node.args[0], signature.output_specs)
            except Unsupported as reason:
                problems[describe(node) + (f" ({reason})" if str(reason) else "")] = None
            self.values.setdefault(node, MISSING)
        if problems:
            raise InputError(
                "\n  ".join(["mpk cannot compile these parts of the module:", *problems])
            )

    def look_up(self, arguments: Any) -> Any:
        return torch.fx.node.map_arg(arguments, self.values.__getitem__)

    def declare(self, node: Any, spec: Any) -> Value:
        if spec.kind is InputKind.USER_INPUT:
            if isinstance(node.meta.get("val"), torch.Tensor):
                return self.declare_input(node)
            self.inputs[node.name] = Fixed(node.name, spec.arg.value)
            return spec.arg.value
        tensor = self.tensors.get(spec.target)
        if not isinstance(tensor, torch.Tensor) or tensor.is_meta:
            raise Unsupported("it is no tensor with values")
        if any(each.target == spec.target for each in self.exported.graph_signature.output_specs):
            return self.declare_state(spec.target, tensor)
        key = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if node.users and key not in self.copies:
            own = self.copies[key] = tensor.detach().to("cpu", copy=True)
            self.builder.names[own.data_ptr(), own.numel()] = spec.target
        return self.copies.get(key)

    def declare_input(self, node: Any) -> Value:
        example, batched = node.meta["val"], batch_dim(node) is not None
        shape = [size if isinstance(size, int) else self.builder.batch for size in example.shape]
        if 0 in shape:
            raise Unsupported("it is empty")
        name = f"{node.name}#input" if node.name in self.tensors else node.name
        stored = Stored(name, port_shape(shape, batched), stored_type(example.dtype), batched)
        self.graph.input(name, self.builder.sizes(stored.shape, batched), stored.dtype)
        self.inputs[node.name] = Port(name, example.dtype, tuple(shape), batch_dim(node))
        return reshaped(Traced.whole(stored, example.dtype), shape)

    def declare_state(self, name: str, tensor: Any) -> Value:
        if not tensor.numel() or has_large_integers(tensor):
            raise Unsupported("it is empty, or has an integer past 2^24")
        shape = tuple(tensor.shape) or (1,)
        self.graph.state(name, shape, stored_type(tensor.dtype))
        kept = tensor.dtype if tensor.dtype in FLOATS else torch.int32
        self.state[name] = tensor.detach().to("cpu", kept, copy=True).reshape(shape).contiguous()
        return reshaped(self.read_state(name, tensor.dtype), tensor.shape)

    def read_state(self, state: str, dtype: Any) -> Traced:
        """Gives its present value a name, which keeps that value when the state is written."""
        shape = tuple(self.state[state].shape)
        name = f"{self.builder.prefix}#state"
        self.graph.reshape(state, shape=shape, output=name)
        self.versions[state] = Traced.whole(Stored(name, shape, stored_type(dtype)), dtype)
        return self.versions[state]

    def state_in(self, value: Value) -> str | None:
        """The state that holds just this value."""
        for state, version in self.versions.items():
            if not is_known(value) and value.stored == version.stored and value.is_whole():
                return state
        return None

    def call(self, node: Any) -> Value:
        target, name = node.target, name_of(node.target)
        args, kwargs = self.look_up((node.args, node.kwargs))
        operands = pytree.tree_leaves((args, kwargs))
        if name == "_assert_tensor_metadata":
            return None
        if torch.Tag.nondeterministic_seeded in getattr(target, "tags", ()) and name not in OPS:
            raise Unsupported("it is random; for dropout, call eval() on the module")
        is_op = isinstance(target, torch._ops.OperatorBase) and not name.startswith(
            ("sym_", "_assert")
        )
        if any(each is MISSING for each in operands):
            if is_op and name not in {*OPS, *VIEWS, "as_strided", "_local_scalar_dense"}:
                raise Unsupported
            return MISSING
        if target is operator.getitem:
            if isinstance(reason := args[0][args[1]], Unsupported) and node.users:
                raise reason
            return args[0][args[1]]
        if name == "sym_size":
            return args[0].shape[args[1]]
        is_constant = all(map(is_known, operands))
        if name:
            check_use_of_batch(node, is_constant)
        if any(isinstance(each, Item) for each in operands):
            return self.call_with_item(node, args)
        if name == "_local_scalar_dense" and not is_constant:
            return Item(args[0])
        if is_constant:
            return target(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
        if name in VIEWS or (name in CHOICES and all(map(is_known, operands[1:]))):
            source = args[0]
            index = source.index if name == "clone" else target(source.index, *args[1:], **kwargs)
            return pytree.tree_map(lambda each: replace(source, index=each), index)
        if name == "as_strided":
            return restrided(node.args[0].meta["val"], *args, **kwargs)
        if name not in OPS or "reduce" in kwargs:
            raise Unsupported
        dtype = pytree.tree_leaves(node.meta["val"])[0].dtype
        check_integers(name, dtype, operands)
        may_be_empty = name in ("cat", "view", "_to_copy")
        if not may_be_empty and any(0 in getattr(each, "shape", ()) for each in operands):
            raise Unsupported("it has an empty operand")
        if name == "index_put":
            return self.put(*args, **kwargs)
        return OPS[name](self.builder, dtype, *args, **kwargs)

    def call_with_item(self, node: Any, args: tuple[Any, ...]) -> Value:
        name = name_of(node.target)
        if not isinstance(node.target, torch._ops.OperatorBase) or name == "_assert_scalar":
            return Item(None)  # PyTorch's check of the index's range, which the kernel makes too.
        if name not in ("select", "select_scatter") or args[-1].value is None:
            raise Unsupported("it takes a tensor's value as a Python number")
        x, dim, item = args[0], *args[-2:]
        indices = [None] * (dim % len(x.shape)) + [item.value]
        if name == "select":
            return OPS["index"](self.builder, x.dtype, x, indices)
        return self.put(x, indices, args[1])

    def put(self, x: Value, indices: Any, values: Value, accumulate: bool = False) -> Value:
        """Writes in place if `x` is a state."""
        state = self.state_in(x)
        if state is None or accumulate or is_mask(indices) or x.shape != self.versions[state].shape:
            return OPS["index_put"](self.builder, x.dtype, x, indices, values, accumulate)
        axis, places, values = put_along(self.builder, x, indices, values)
        if any(not is_known(each) and each.stored.batched for each in (places, values)):
            raise Unsupported("it mixes the items of the batch")
        source = self.builder.tensor(values, x.stored.dtype)
        at = self.builder.tensor(places, DType.i32)
        self.graph.scatter(source, indices=at, axis=axis, output=state)
        return self.read_state(state, x.dtype)

    def finish(self, nodes: list[Any], specs: list[Any]) -> None:
        stores = []
        for node, value, spec in zip(nodes, self.look_up(nodes), specs, strict=True):
            if spec.kind is OutputKind.USER_OUTPUT:
                self.results.append(self.add_output(node, value))
            elif spec.kind is OutputKind.USER_INPUT_MUTATION:
                port = self.add_output(node, value)
                assert isinstance(port, Port)
                self.overwrites[spec.target] = port
            elif spec.target not in self.state:
                raise Unsupported(f"it has a result of the kind {spec.kind.name}")
            elif batch_dim(node) is not None:
                raise Unsupported(f"it keeps the batch in the buffer {spec.target}")
            elif self.state_in(value) != spec.target:
                version = self.versions[spec.target]
                if tuple(value.shape) != tuple(self.tensors[spec.target].shape):
                    raise Unsupported(f"it changes the shape of the buffer {spec.target}")
                value = reshaped(converted(self.builder, version.dtype, value), version.shape)
                stores.append((self.builder.tensor(value, version.stored.dtype), spec.target))
        for source, state in stores:
            self.graph.store(source, output=state)
        self.builder.name_outputs()

    def add_output(self, node: Any, value: Value) -> Port | Fixed:
        dim, batch = batch_dim(node), self.builder.batch
        if isinstance(value, Item):
            raise Unsupported("one is a tensor's value as a Python number")
        if not isinstance(value, (Traced, torch.Tensor)) and dim is None:
            return Fixed("", value)
        if not hasattr(value, "shape") or 0 in value.shape or has_large_integers(value):
            raise Unsupported("one is empty, or is the size of the batch, or is past 2^24")
        batched = not is_known(value) and value.stored.batched
        if dim is not None:
            if value.shape[dim] != batch and (not batched or value.shape[dim] % batch):
                raise Unsupported("it mixes the items of the batch")
            value = viewed(value, lambda t: t.unflatten(dim, (batch, -1)).movedim(dim, 0))
        port = Port(f"output.{len(self.builder.outputs)}", value.dtype, tuple(value.shape), dim)
        if dim is not None and value.shape[dim + 1] == 1:
            value = viewed(value, lambda t: t.squeeze(dim + 1))
        self.builder.output(
            reshaped(value, port_shape(value.shape, batched)), stored_type(value.dtype)
        )
        return port


def describe(node: Any) -> str:
    """An op, with the last place in its stack that is not PyTorch's own if there is one."""
    if node.op != "call_function":
        return "its results" if node.op == "output" else str(node.name)
    frames = re.findall(r'File "(.*)", line (\d+).*\n(.*)', node.meta.get("stack_trace", "") + "\n")
    frames = [frame for frame in frames if Path(frame[0]).parent != Path(__file__).parent]
    own = [frame for frame in frames if Path(torch.__file__).parent not in Path(frame[0]).parents]
    if not frames:
        return str(node.target)
    return "{}, at {}:{}: {}".format(node.target, *(part.strip() for part in (own or frames)[-1]))


def restrided(
    example: Any, x: Traced, size: Any, stride: Any, storage_offset: Any = None
) -> Traced:
    """`as_strided`, which reads the memory that PyTorch would have given the value."""
    offset, *strides = (
        each if isinstance(each, int) else each.node.hint
        for each in (example.storage_offset(), *example.stride())
    )
    offset_read = offset if storage_offset is None else storage_offset
    ends = (
        first + sum((n - 1) * step for n, step in zip(sizes, steps, strict=True)) + 1
        for sizes, steps, first in ((x.shape, strides, offset), (size, stride, offset_read))
    )
    memory = torch.full([max(ends)], -1)
    memory[torch.arange(len(memory)).as_strided(x.shape, strides, offset)] = x.index
    index = memory.as_strided(size, stride, offset_read)
    if bool((index < 0).any()):
        raise Unsupported("it reads outside its operand")
    return replace(x, index=index)


def batch_dim(node: Any) -> int | None:
    return next(iter(batch_dims(node)), None)


def stored_type(dtype: Any) -> DType:
    """Of an input, an output or a state."""
    return type_for(dtype) if dtype.is_floating_point or dtype.is_complex else DType.i32


def port_shape(shape: Any, batched: bool) -> tuple[int, ...]:
    """A graph's tensor has at least one size, and one more if the first is the batch."""
    return (*shape, 1) if len(shape) < 1 + batched else tuple(shape)
