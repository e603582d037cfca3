"""The forms in which models write their reasoning and their tool calls."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ._core import InputError
from ._prompt import PromptIds, knows_tools
from ._tokenizer import Tokenizer
from ._tools import Tools

THINK, END_THINK = "<think>", "</think>"

# Fields of a response template, as transformers' parser takes them.
_JSON = {"content": "json", "content_args": {"allow_non_json": True}, "repeats": True}
_NAMED = {"transform": {"function": {"name": "{name}", "arguments": "{content}"}}}
_REASONING = {"open_pattern": rf"\A\s*{THINK}", "close": END_THINK}


@dataclass(frozen=True)
class CallForm:
    """Calls are spelled: opening, before, call, between, call, ..., after."""

    signs: tuple[str, ...]  # A chat template that has all of these uses this form.
    field: Mapping[str, Any]  # How to parse it.
    opening: str
    call: str | None  # With NAME and ARGUMENTS. None if the arguments are not JSON.
    between: str | None = None  # None if a message has one call at most.
    before: str = ""
    after: str = ""
    needs_opening: bool = True


_HERMES = CallForm(
    signs=("<tool_call>",),
    field={"open": "<tool_call>", "close": "</tool_call>", **_JSON},
    opening="<tool_call>",
    call='{"name": "NAME", "arguments": ARGUMENTS}\n</tool_call>',
    between="\n<tool_call>\n",
)
_QWEN_XML = CallForm(
    signs=("<tool_call>", "<function=", "<parameter="),
    field={
        "open_pattern": r"<tool_call>\s*<function=(?P<name>[^>]+)>",
        "close": "</tool_call>",
        "content": "xml-inline",
        "content_args": {
            "tag_pattern": r"<parameter=(?P<key>[^>]+)>\n?(?P<value>.*?)\n?</parameter>"
        },
        "repeats": True,
        **_NAMED,
    },
    opening="<tool_call>",
    call=None,
)
_MISTRAL_LIST = CallForm(
    signs=("[TOOL_CALLS]",),
    field={"open": "[TOOL_CALLS]", **_JSON},
    opening="[TOOL_CALLS]",
    before="[",
    call='{"name": "NAME", "arguments": ARGUMENTS}',
    between=", ",
    after="]",
)
_MISTRAL_NAMED = CallForm(
    signs=("[TOOL_CALLS]", "[ARGS]"),
    field={
        "open_pattern": r"\[TOOL_CALLS\]\s*(?P<name>[^\s\[]+)(?:\[CALL_ID\]\w*)?\[ARGS\]",
        "close_pattern": r"(?=\[TOOL_CALLS\])",
        **_JSON,
        **_NAMED,
    },
    opening="[TOOL_CALLS]",
    call="NAME[ARGS]ARGUMENTS",
    between="[TOOL_CALLS]",
)
_LLAMA = CallForm(
    signs=("<|start_header_id|>", '"parameters"'),
    field={"open_pattern": r"<\|python_tag\|>|\A\s*(?=\{)", **_JSON},
    opening="<|python_tag|>",
    call='{"name": "NAME", "parameters": ARGUMENTS}',
    needs_opening=False,
)
_CALL_FORMS = (_QWEN_XML, _HERMES, _MISTRAL_NAMED, _MISTRAL_LIST, _LLAMA)


@dataclass(frozen=True)
class ReplyForm:
    """What the reply to one prompt may hold besides its content."""

    template: Mapping[str, Any] | None  # A response template. None if the reply is all content.
    markers: frozenset[str]  # The special tokens that the template names.
    prefix: str  # What the parser must know of the prompt.
    calls: CallForm | None = None  # None if no grammar can spell them.
    may_think: bool = False
    is_thinking: bool = False  # The prompt ends inside the reasoning.


class Forms:
    """Of one model. Its own response template comes first, and else its chat template decides."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        text = tokenizer.template_text
        self._specials = set(tokenizer.specials.values())
        self._own: Mapping[str, Any] | None = getattr(tokenizer.backend, "response_template", None)
        self._thinks = END_THINK in text or THINK in text or THINK in tokenizer.added_ids
        known = (form for form in _CALL_FORMS if all(sign in text for sign in form.signs))
        self._calls = next(known, None) if knows_tools(tokenizer) else _HERMES

    def choose(self, prompt: PromptIds, tools: Tools | None, constrained: bool) -> ReplyForm:
        """`constrained` says that a grammar covers the reply."""
        continued = prompt.continued.rpartition(END_THINK)[2]
        is_thinking = self._thinks and (
            prompt.text[-64:].rstrip().endswith(THINK) or continued.lstrip().startswith(THINK)
        )
        form = ReplyForm(None, frozenset(), "", None, self._thinks, is_thinking)
        if self._own and not constrained:
            fields = {k: v for k, v in self._own["fields"].items() if tools or k != "tool_calls"}
            return self._with(form, {**self._own, "fields": fields}, prompt.text)
        fields = {"reasoning_content": _REASONING} if self._thinks else {}
        if tools:
            calls = self._choose_calls(tools, constrained)
            form, fields = replace(form, calls=calls), fields | {"tool_calls": calls.field}
        if not fields:
            return form
        template = {"start_anchor_pattern": r"\A", "fields": fields | {"content": {}}}
        return self._with(form, template, THINK if is_thinking else prompt.continued)

    def _choose_calls(self, tools: Tools, constrained: bool) -> CallForm:
        if self._calls and (self._calls.call or not constrained):
            return self._calls
        if tools.required or self._calls:  # The grammar leads the model through this form.
            return _HERMES
        if self._own:
            raise InputError(
                "this model's form of tool call has no grammar, so strict, a constraint and "
                'parallel_tool_calls=False need tool_choice="required"'
            )
        raise InputError(
            'mpk cannot tell how this model writes a tool call. Give tool_choice="required", '
            'or give template={"tools": ...} in place of tools and read the text'
        )

    def _with(self, form: ReplyForm, template: Mapping[str, Any], prefix: str) -> ReplyForm:
        spelled = json.dumps(template["fields"], ensure_ascii=False).replace("\\", "")
        markers = frozenset(special for special in self._specials if special in spelled)
        return replace(form, template=template, markers=markers, prefix=prefix)
