"""Turns a prompt into token ids, through the model's chat template."""

import json
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias, cast

from ._core import InputError
from ._tokenizer import Tokenizer
from ._tools import Tools

Message: TypeAlias = Mapping[str, Any]
Prompt: TypeAlias = str | Sequence[Message] | Sequence[int]

_TAIL_TOKENS = 16
_TOOLS_NOTICE = """You can call these functions:
{}

To call one, write:
<tool_call>
{{"name": "its name", "arguments": {{its arguments}}}}
</tool_call>

"""


class PromptIds(list[int]):
    """Token ids that remember how their text ends, so that they do as well as their messages."""

    text = ""  # The prompt's text, or its end.
    starts_message = False
    continued = ""  # The content of the message that the reply continues.

    def __init__(self, ids: Iterable[int] = ()) -> None:
        super().__init__(ids)
        self._first_end = self[-_TAIL_TOKENS:]

    def ends_as_made(self) -> bool:
        """A caller may have added to the list."""
        return self[-_TAIL_TOKENS:] == self._first_end


def _is_messages(prompt: object) -> bool:
    return isinstance(prompt, Sequence) and all(
        isinstance(message, Mapping) and "role" in message for message in prompt
    )


def is_one_prompt(prompts: object) -> bool:
    """False for a list of prompts."""
    if isinstance(prompts, str | bytes) or not isinstance(prompts, Sequence):
        return True
    return len(prompts) > 0 and isinstance(prompts[0], Mapping | Integral)


def encode(
    tokenizer: Tokenizer,
    vocabulary: int,
    prompt: Any,
    given: Mapping[str, Any],
    tools: Tools | None,
) -> PromptIds:
    if isinstance(prompt, str) and tokenizer.template_text and not given.get("raw"):
        prompt = [{"role": "user", "content": prompt}]
    if isinstance(prompt, str):
        ids = PromptIds(tokenizer.encode_raw(_valid(prompt)))
        ids.text = prompt
        return ids
    if _is_messages(prompt) and prompt:
        if given.get("raw"):
            raise InputError("raw continues a text, but the prompt is a list of messages")
        messages = [_plain_message(message, tokenizer) for message in prompt]
        return _apply_template(tokenizer, messages, given, tools)
    return _check_ids(tokenizer, vocabulary, prompt)


def _valid(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"the prompt is not valid Unicode: {error.reason}") from None
    return text


def _check_ids(tokenizer: Tokenizer, vocabulary: int, prompt: Any) -> PromptIds:
    prompt = prompt.tolist() if hasattr(prompt, "tolist") else prompt  # An array or a tensor.
    try:
        if isinstance(prompt, bytes) or not isinstance(prompt, Sequence):
            raise TypeError
        is_known = isinstance(prompt, PromptIds) and prompt.ends_as_made()
        ids = cast(PromptIds, prompt) if is_known else PromptIds(map(operator.index, prompt))
    except TypeError:
        raise InputError(
            f"a prompt is a text or a list of messages or of token ids, not {prompt!r:.80}"
        ) from None
    for token in (min(ids), max(ids)) if ids else ():
        if not 0 <= token < vocabulary:
            raise InputError(
                f"the prompt has token {token}, outside the vocabulary of {vocabulary}"
            )
    if not ids.text:
        ids.text = b"".join(map(tokenizer.token_bytes, ids[-_TAIL_TOKENS:])).decode(errors="ignore")
    return ids


def _plain_message(message: Message, tokenizer: Tokenizer) -> dict[str, Any]:
    """From OpenAI's form to the one that chat templates are written for."""
    plain = {key: value for key, value in message.items() if value is not None}
    if message["role"] == "developer" and "developer" not in tokenizer.template_text:
        plain["role"] = "system"
    content = plain.get("content", "")
    plain["content"] = "".join(map(_text_of, content if type(content) is list else [content]))
    if plain["content"] and "message.content and message.thinking" in tokenizer.template_text:
        plain.pop("reasoning_content", None)  # gpt-oss's template refuses both before a call.
    if calls := plain.pop("tool_calls", None):
        plain["tool_calls"] = [_plain_call(c) for c in (calls if type(calls) is list else [calls])]
    return plain


def _text_of(part: object) -> str:
    match part:
        case str(text) | {"type": "text", "text": str(text)} | {"refusal": str(text)}:
            return text
        case {"type": str(kind)} if kind != "text":
            raise InputError(
                f"a message's content must be text, but it has a part of the type {kind!r:.40}. "
                "mpk runs only the text model of a checkpoint"
            )
    raise InputError(f"a message's content must be text, but it has {part!r:.80}")


def _plain_call(call: Any) -> dict[str, Any]:
    try:
        function = {"name": call.get("function", call)["name"]}
        arguments = call.get("function", call).get("arguments") or {}
        function["arguments"] = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        raise InputError(
            f"a tool call needs a name, and arguments in JSON, but one is {call!r:.200}"
        ) from None
    return {"type": "function", **call, "function": function}


def _spell_out_tools(messages: list[dict[str, Any]], tools: Tools | None) -> None:
    """Writes the tools and their calls into the messages, for a template that would drop them."""
    for message in messages:
        for call in message.get("tool_calls", []):
            text = json.dumps(call["function"], ensure_ascii=False)
            message["content"] += f"<tool_call>\n{text}\n</tool_call>"
    for at in reversed(range(len(messages))):  # Such a template may drop or refuse their role.
        if (message := messages[at])["role"] == "tool":
            text = f"<tool_response>\n{message['content']}\n</tool_response>"
            if messages[at + 1 : at + 2] and messages[at + 1]["role"] == "user":
                text += "\n" + messages.pop(at + 1)["content"]
            messages[at] = {"role": "user", "content": text}
    if tools:
        lines = [json.dumps(tool["function"], ensure_ascii=False) for tool in tools.described]
        messages[0]["content"] = _TOOLS_NOTICE.format("\n".join(lines)) + messages[0]["content"]


def _list_calls(messages: list[dict[str, Any]], tools: Tools | None, template: str) -> None:
    """The templates of Granite 3 and Phi-4-mini expect a message's calls in its content, and the
    latter the tools in a system message."""
    is_phi = "<|/tool|>" in template
    for message in messages:
        if calls := [call["function"] for call in message.get("tool_calls", [])]:
            text = json.dumps(calls, ensure_ascii=False)
            message["content"] += f"<|tool_call|>{text}{'<|/tool_call|>' if is_phi else ''}"
    if is_phi and tools:
        if messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": ""})
        functions = [tool["function"] for tool in tools.described]
        messages[0]["tools"] = json.dumps(functions, ensure_ascii=False)


def _apply_template(
    tokenizer: Tokenizer,
    messages: list[dict[str, Any]],
    given: Mapping[str, Any],
    tools: Tools | None,
) -> PromptIds:
    variables = dict(given.get("template", {}))
    if taken := variables.keys() & tokenizer.not_variables:
        raise InputError(f"template holds the template's variables, and {min(taken)} is not one")
    continues = bool(given.get("continue_final"))
    try:
        if tokenizer.knows_tools:
            variables |= {"tools": tools.described} if tools else {}
            template = tokenizer.template_text
            if "tool_calls" not in template and re.search(r"<\|(tool_call|/tool)\|>", template):
                _list_calls(messages, tools, template)
        elif "tool_calls" not in tokenizer.template_text or tools:
            _spell_out_tools(messages, tools)
        variables |= {"add_generation_prompt": not continues, "continue_final_message": continues}
        apply = partial(tokenizer.backend.apply_chat_template, messages, **variables)
        text = str(apply(tokenize=False))
        # Such a model keeps control tokens in messages as text, which the whole text cannot show.
        ids = apply(return_dict=False) if tokenizer.backend.sanitize_control_tokens else None
    except Exception as error:
        raise InputError(f"cannot apply the model's chat template: {error}") from error
    if ids is None:
        ids = tokenizer.encode_chat(_valid(text), given.get("cache_salt", ""))
    prompt = PromptIds(ids)
    prompt.text, prompt.starts_message = text, not continues
    prompt.continued = messages[-1]["content"] if continues else ""
    return prompt
