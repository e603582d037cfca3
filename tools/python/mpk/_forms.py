"""The forms in which models write their reasoning and their tool calls."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ._core import InputError
from ._prompt import PromptIds
from ._tokenizer import Tokenizer
from ._tools import Tools

# Fields of a response template, as transformers' parser takes them.
_JSON = {"content": "json", "content_args": {"allow_non_json": True}, "repeats": True}
_NAMED = {"transform": {"function": {"name": "{name}", "arguments": "{content}"}}}


@dataclass(frozen=True)
class ThoughtForm:
    """A reply is spelled: opening, reasoning, closing, after, and then its answer or its calls."""

    opening: str
    closing: str
    field: Mapping[str, Any]  # How to parse it.
    after: str = ""
    before_answer: str = ""
    content: Mapping[str, Any] | None = None  # How to parse the answer, if it has markers too.


_THINK = ThoughtForm("<think>", "</think>", {"open_pattern": r"\A\s*<think>", "close": "</think>"})
_GEMMA_THOUGHT = ThoughtForm(
    "<|channel>thought", "<channel|>", {"open": "<|channel>thought", "close": "<channel|>"}
)
# In gpt-oss's Harmony format a reply is several messages, each with a header that names a channel.
_ANALYSIS = "<|channel|>analysis<|message|>"
_HEADER_END = r"(?: ?(?:<\|constrain\|> ?)?\w+)? ?<\|message\|>"
_HARMONY_THOUGHT = ThoughtForm(
    opening=_ANALYSIS,
    closing="<|end|>",
    field={"open": _ANALYSIS, "close": "<|end|>"},
    after="<|start|>assistant",
    before_answer="<|channel|>final<|message|>",
    content={
        "close_pattern": r"<\|end\|>|<\|start\|>assistant|"
        rf"<\|channel\|>(?:final|commentary){_HEADER_END}"
    },
)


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
    allows_space: bool = True  # After the opening.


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
_GRANITE = replace(
    _MISTRAL_LIST,
    signs=("<|tool_call|>",),
    field={"open": "<|tool_call|>", **_JSON},
    opening="<|tool_call|>",
)
_PHI = replace(
    _GRANITE,
    signs=("<|tool|>", "<|/tool|>"),
    field={"open": "<|tool_call|>", "close": "<|/tool_call|>", **_JSON},
    after="]<|/tool_call|>",
)
_GEMMA = CallForm(
    signs=("<|tool_call>", "<tool_call|>"),
    field={
        "open_pattern": r"<\|tool_call>call:(?P<name>[^\s{]+)(?=\{)",
        "close": "<tool_call|>",
        **_JSON,
        "content_args": {
            "allow_non_json": True,
            "unquoted_keys": True,
            "string_delims": [['<|"|>', '<|"|>']],
        },
        **_NAMED,
    },
    opening="<|tool_call>",
    call=None,
)
_RECIPIENT = r" to=(?:functions\.)?(?P<name>[^\s<]+)"
_HARMONY = CallForm(
    signs=("<|channel|>", "<|call|>"),
    field={
        "open_pattern": rf"(?:{_RECIPIENT} ?<\|channel\|>\w+|<\|channel\|>\w+{_RECIPIENT})"
        + _HEADER_END,
        "close": ["<|call|>", "<|end|>"],
        **_JSON,
        **_NAMED,
    },
    opening="<|channel|>commentary",
    call=" to=functions.NAME <|constrain|>json<|message|>ARGUMENTS",
    allows_space=False,
)
_CALL_FORMS = (
    _HARMONY,
    _GEMMA,
    _QWEN_XML,
    _HERMES,
    _MISTRAL_NAMED,
    _MISTRAL_LIST,
    _LLAMA,
    _PHI,
    _GRANITE,
)


def _find_thought_form(tokenizer: Tokenizer) -> ThoughtForm | None:
    text = tokenizer.template_text
    for form in (_HARMONY_THOUGHT, _GEMMA_THOUGHT):
        if form.opening in text:
            return form
    thinks = _THINK.closing in text or _THINK.opening in text
    return _THINK if thinks or _THINK.opening in tokenizer.added_ids else None


@dataclass(frozen=True)
class ReplyForm:
    """What the reply to one prompt may hold besides its content."""

    template: Mapping[str, Any] | None  # A response template. None if the reply is all content.
    markers: frozenset[str]  # The special tokens that the template names.
    prefix: str  # What the parser must know of the prompt.
    calls: CallForm | None = None  # None if no grammar can spell them.
    thought: ThoughtForm | None = None  # None if the model does not reason.
    is_thinking: bool = False  # The prompt ends inside the reasoning.


class Forms:
    """Of one model. Its own response template comes first, and else its chat template decides."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        text = tokenizer.template_text
        self._specials = set(tokenizer.specials.values())
        self._own: Mapping[str, Any] | None = getattr(tokenizer.backend, "response_template", None)
        self._thought = _find_thought_form(tokenizer)
        known = (form for form in _CALL_FORMS if all(sign in text for sign in form.signs))
        self._calls = next(known, None) if tokenizer.knows_tools else _HERMES

    def choose(self, prompt: PromptIds, tools: Tools | None, constrained: bool) -> ReplyForm:
        """`constrained` says that a grammar covers the reply."""
        thought = self._thought
        is_thinking = thought is not None and (
            prompt.text[-64:].rstrip().endswith(thought.opening)
            or prompt.continued.rpartition(thought.closing)[2].lstrip().startswith(thought.opening)
        )
        if thought and prompt.continued and not is_thinking:
            thought = replace(thought, before_answer="")  # The answer has begun.
        form = ReplyForm(None, frozenset(), "", None, thought, is_thinking)
        if self._own and not constrained:
            fields = {k: v for k, v in self._own["fields"].items() if tools or k != "tool_calls"}
            return self._with(form, {**self._own, "fields": fields}, prompt.text)
        fields = {"reasoning_content": thought.field} if thought else {}
        if tools:
            calls = self._choose_calls(tools, constrained)
            form, fields = replace(form, calls=calls), fields | {"tool_calls": calls.field}
        if not fields:
            return form
        content = (thought and thought.content) or {}
        template = {"start_anchor_pattern": r"\A", "fields": fields | {"content": content}}
        prefix = thought.opening if thought and is_thinking else prompt.continued
        return self._with(form, template, prefix)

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
