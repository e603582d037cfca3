"""The tools of a call, in OpenAI's form, and which of them the model must call."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._core import InputError

_NAME = re.compile(r"[\w.:/-]{1,128}")
_LISTING_KEYS = {"type", "properties", "required", "title", "description", "$schema", "$defs"}


@dataclass(frozen=True)
class Tools:
    described: list[dict[str, Any]]  # All of them, for the chat template.
    parameters: dict[str, Mapping[str, Any]]  # A JSON schema for each that may be called.
    required: bool
    parallel: bool
    strict: bool

    @property
    def need_grammar(self) -> bool:
        return self.required or self.strict or not self.parallel


def _function_of(tool: Any) -> dict[str, Any]:
    if callable(tool):
        from transformers.utils import get_json_schema

        try:
            tool = get_json_schema(tool)
        except Exception as error:
            raise InputError(f"cannot describe the tool {tool!r:.80}: {error}") from error
    is_function = isinstance(tool, Mapping) and tool.get("type", "function") == "function"
    function = tool.get("function", tool) if is_function else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise InputError(f"a tool must be a function with a name, but one is {tool!r:.80}")
    if not _NAME.fullmatch(name := function["name"]):
        raise InputError(f"a tool's name has 1 to 128 letters, digits or _.:/- but is {name!r:.80}")
    if not isinstance(function.get("parameters") or {}, Mapping):
        raise InputError(f"the parameters of the tool {name} must be a JSON schema")
    return {key: value for key, value in function.items() if value is not None and key != "type"}


def _closed(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A schema that only lists properties allows any others, but a function would refuse them."""
    match {"required": [], **schema}:
        case {"properties": {**listed}, "required": [*names]} if schema.keys() <= _LISTING_KEYS:
            if all(str(name) in listed for name in names):
                return {"type": "object", **schema, "additionalProperties": False}
    return {"type": "object", **schema}


def find_tools(given: Mapping[str, Any]) -> Tools | None:
    """None if the model may call no tool."""
    functions = [_function_of(tool) for tool in given.get("tools", [])]
    parameters: dict[str, Mapping[str, Any]] = {}
    for function in functions:
        if function["name"] in parameters:
            raise InputError(f"two tools are named {function['name']}")
        parameters[function["name"]] = _closed(function.get("parameters") or {"properties": {}})
    parallel = bool(given.get("parallel_tool_calls", True))
    match choice := given.get("tool_choice", "auto"):
        case "none":
            return None
        case "auto" if not functions:
            return None
        case "auto" | "required" if functions:
            pass
        case {"function": {"name": str(name)}} if name in parameters:
            parameters, parallel = {name: parameters[name]}, False
        case _:
            raise InputError(
                f'tool_choice must be "auto", "none", or with tools "required" or '
                f'{{"function": {{"name": one of them}}}}, but it is {choice!r:.80}'
            )
    described = [{"type": "function", "function": function} for function in functions]
    strict = any(function.get("strict") for function in functions)
    return Tools(described, parameters, choice != "auto", parallel, strict)
