"""Writes llguidance's grammar for a reply: its reasoning, then its answer or its tool calls."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ._core import InputError
from ._forms import CallForm, ReplyForm
from ._tools import Tools

CONSTRAINTS = ("json_schema", "regex", "choice", "grammar")
MAX_BYTES = 256 * 1024
MAX_DEPTH = 64

# With free white space, a model can write it without end.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# Forcing would tokenise a fixed text such as "<|im_end|>" into the special token of that name.
_OPTIONS = '%llguidance {"no_forcing": true}'
_PARTS = re.compile(r"(NAME|ARGUMENTS|<[|/\w]+>|\[[A-Z_]+\])")


def _json_grammar(name: str, schema: Mapping[str, Any]) -> dict[str, Any]:
    level: list[Any] = [schema]
    for _ in range(MAX_DEPTH):
        members = (m for v in level for m in (v.values() if isinstance(v, Mapping) else v))
        level = list({id(m): m for m in members if isinstance(m, Mapping | list | tuple)}.values())
    if level:
        raise InputError(f"a JSON schema may nest {MAX_DEPTH} levels deep at most")
    return {"name": name, "json_schema": {"x-guidance": _JSON_STYLE, **schema}}


def _answer_grammar(given: Mapping[str, Any]) -> dict[str, Any] | None:
    from llguidance import regex_to_lark

    match [name for name in CONSTRAINTS if name in given]:
        case []:
            return None
        case ["json_schema"]:
            return _json_grammar("answer", given["json_schema"])
        case ["regex"]:
            regex = regex_to_lark(given["regex"], use_ascii="d")
            lark = f"start: /{regex}/" if regex else 'start: ""'
        case ["choice"]:
            texts = given["choice"]
            if isinstance(texts, str) or not texts or not all(isinstance(t, str) for t in texts):
                raise InputError(f"choice must be a list of texts, but it is {texts!r:.80}")
            lark = "start: CHOICE\nCHOICE: " + " | ".join(map(_literal, texts))
        case ["grammar"]:
            lark = given["grammar"]
        case names:
            raise InputError(f"a reply can have one constraint, but it has {' and '.join(names)}")
    return {"name": "answer", "lark_grammar": lark}


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class _Lark:
    """llguidance matches a special token by its id alone, and never as a part of a text."""

    def __init__(self, special_ids: Mapping[str, int]) -> None:
        self._special_ids = special_ids
        self.rules = ["TEXT: /(?s:.*)/", r"SPACE: /[ \n]{1,2}/"]

    def spell(self, text: str, **placeholders: str) -> str:
        return " ".join(
            placeholders.get(part) or self._marker(part) for part in _PARTS.split(text) if part
        )

    def text_up_to(self, marker: str, rule: str) -> str:
        lazy = "" if marker in self._special_ids else "[lazy]"
        self.rules.append(f"{rule}{lazy}: TEXT {self._marker(marker)}")
        return rule

    def calls(self, form: CallForm, tools: Tools) -> str:
        """What follows the form's opening."""
        assert form.call
        each = (
            self.spell(form.call, NAME=_literal(name), ARGUMENTS=f"@tool_{index}")
            for index, name in enumerate(tools.parameters)
        )
        self.rules.append("call: " + " | ".join(each))
        more = f"({self.spell(form.between)} call)*" if form.between and tools.parallel else ""
        return f"{self.spell(form.before)} call {more} {self.spell(form.after)}"

    def _marker(self, text: str) -> str:
        return f"<[{self._special_ids[text]}]>" if text in self._special_ids else _literal(text)


def _body(lark: _Lark, form: CallForm, tools: Tools, has_answer: bool, before_answer: str) -> str:
    calls = lark.calls(form, tools)
    space = "SPACE?" if form.allows_space else ""
    opening = f"({lark.spell(form.opening)} {space}){'' if form.needs_opening else '?'}"
    if tools.required:
        return f"{opening} {calls}"
    if has_answer:
        return f"{opening} {calls} | {before_answer} @answer"
    if before_answer:
        return f"{opening} {calls} | {before_answer} TEXT"
    if form.needs_opening:
        return f"{lark.text_up_to(form.opening, 'preamble')} {space} {calls} | TEXT"
    return rf"{opening} {calls} | /\s*[^{{\s](?s:.*)/"


def write_grammar(
    given: Mapping[str, Any], form: ReplyForm, tools: Tools | None, special_ids: Mapping[str, int]
) -> str:
    lark = _Lark(special_ids)
    answer = _answer_grammar(given)
    parts = [answer] if answer else []
    before_answer = lark.spell(form.thought.before_answer) if form.thought else ""
    body = f"{before_answer} @answer"
    if tools and form.calls:
        body = _body(lark, form.calls, tools, answer is not None, before_answer)
        schemas = enumerate(tools.parameters.values())
        parts += [_json_grammar(f"tool_{index}", schema) for index, schema in schemas]
    thought = ""
    if (spelled := form.thought) and (form.is_thinking or tools or before_answer):
        after = lark.spell(spelled.after) or "SPACE?"
        thought = f"{lark.text_up_to(spelled.closing, 'thought')} {after}"
        if not form.is_thinking:
            thought = f"({lark.spell(spelled.opening)} {thought})?"
    lines = [_OPTIONS, f"start: {thought} ({body})", *lark.rules]
    parts.insert(0, {"lark_grammar": "\n".join(lines)})
    try:
        text = json.dumps({"grammars": parts}, ensure_ascii=False, allow_nan=False)
        size = len(text.encode())
    except (TypeError, ValueError) as error:
        raise InputError(f"the constraint is not valid JSON text: {error}") from None
    if size > MAX_BYTES:
        raise InputError(f"the constraint has {size} bytes, but the limit is {MAX_BYTES}")
    return text
