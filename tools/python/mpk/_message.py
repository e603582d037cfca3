"""Splits a reply's text into content, reasoning and tool calls, with transformers' parser."""

import json
import secrets
import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ._core import InputError
from ._forms import ReplyForm
from ._tools import Tools

_ID_LENGTH = 9  # Mistral's templates take only ids of nine letters and digits.
# The parser copies all its text for each piece, so a long text goes on in a new parser.
_RENEW_AFTER = 4096
_TAIL = 256


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # A JSON object.


@dataclass
class Delta:
    """What a piece of a reply adds to its message."""

    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.content or self.reasoning or self.tool_calls)


def join_deltas(deltas: list[Delta]) -> dict[str, Any]:
    """The message in OpenAI's form."""
    message: dict[str, Any] = {"role": "assistant", "content": "".join(d.content for d in deltas)}
    if reasoning := "".join(delta.reasoning for delta in deltas):
        message["reasoning_content"] = reasoning
    if calls := [call for delta in deltas for call in delta.tool_calls]:
        message["content"] = message["content"] or None
        message["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in calls
        ]
    return message


def _tool_calls(value: Any, tools: Tools) -> list[ToolCall]:
    """None at all unless the whole value is calls."""
    calls = []
    for item in value if isinstance(value, list) else [value]:
        match item.get("function", item) if isinstance(item, dict) else None:
            case {"name": str(name), "arguments": dict(arguments)}:
                pass
            case {"name": str(name), "parameters": dict(arguments)}:
                pass
            case {"name": str(name), **rest} if name in tools.parameters and not rest:
                arguments = {}
            case _:
                return []
        letters = string.ascii_letters + string.digits
        id = "".join(secrets.choice(letters) for _ in range(_ID_LENGTH))
        calls.append(ToolCall(id, name, json.dumps(arguments, ensure_ascii=False)))
    return calls


class Splitter:
    """White space next to a marker is dropped. A call that cannot be read becomes content."""

    def __init__(self, form: ReplyForm, tools: Tools | None) -> None:
        self._form, self._tools = form, tools
        self._opening = form.thought.opening if form.thought else ""
        self._parser = self._new_parser(form.prefix) if form.template else None
        self._call: list[str] = []
        self._spaces = {"content": "", "reasoning": ""}  # Held back from the end of each.
        self._after_marker = form.is_thinking and form.prefix == self._opening
        self._run, self._tail = 0, ""  # The characters since the latest marker, and the last few.

    def add(self, text: str, last: bool) -> Delta:
        if not self._parser:
            return Delta(text)
        delta = Delta()
        try:
            events = self._parser.feed(text)
            self._read(events, delta)
            if last:
                self._read(self._parser.finalize()[1], delta)
        except (ValueError, KeyError, RecursionError):  # A model's own template may be strict.
            self._parser = None
            delta.content += "".join(self._call) + ("" if last and self._call else text)
            return delta
        if not last:
            self._renew(text, events)
        elif not self._after_marker:
            delta.content += self._spaces["content"]
        return delta

    def _new_parser(self, prefix: str) -> Any:
        from transformers.utils.chat_parsing import ResponseParser

        tools = self._tools.described if self._tools else None
        try:
            return ResponseParser(self._form.template, prefix, tools=tools)
        except (ValueError, KeyError) as error:
            raise InputError(f"cannot apply the model's response template: {error}") from error

    def _read(self, events: Iterable[Mapping[str, Any]], delta: Delta) -> None:
        for event in events:
            name = event["field"]
            if event["type"] != "region_chunk":
                self._after_marker |= name != "content"
                if name == "tool_calls" and event["type"] == "region_close":
                    self._end_call(event["value"], delta)
            elif name == "tool_calls":
                self._call.append(event["text"])
            else:
                self._write("content" if name == "content" else "reasoning", event["text"], delta)

    def _end_call(self, value: Any, delta: Delta) -> None:
        if self._tools and (calls := _tool_calls(value, self._tools)):
            delta.tool_calls += calls
        else:
            self._write("content", "".join(self._call), delta)
        self._call = []

    def _write(self, part: str, text: str, delta: Delta) -> None:
        if self._after_marker and not (text := text.lstrip()):
            return
        self._after_marker = False
        if body := text.rstrip():
            setattr(delta, part, getattr(delta, part) + self._spaces[part] + body)
            self._spaces[part] = ""
        self._spaces[part] += text[len(body) :]

    def _renew(self, text: str, events: list[dict[str, Any]]) -> None:
        """Brings a new parser to the same state, with the field's opening and the latest text."""
        if any(event["type"] != "region_chunk" for event in events):
            self._run, self._tail = 0, ""
            return
        self._run, self._tail = self._run + len(text), (self._tail + text)[-_TAIL:]
        if self._run < _RENEW_AFTER or not events or (name := events[0]["field"]) == "tool_calls":
            return
        assert self._form.template
        opening = "." if name == "content" else self._form.template["fields"][name].get("open")
        parser = self._new_parser("")
        replayed = parser.feed(
            (opening if isinstance(opening, str) else self._opening) + self._tail
        )
        if {event["field"] for event in replayed} == {name}:
            self._parser = parser
        self._run = 0
