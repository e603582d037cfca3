"""/v1/chat/completions"""

from collections.abc import AsyncIterator
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, field

from .._llm import LLM
from .choice import Choice, finite, token_text
from .errors import ApiError
from .parameters import Json, Parameters, TopCount, check_size

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

_ROLES = ("system", "developer", "user", "assistant", "tool")


class ChatRequest(Parameters, kw_only=True):
    ID: ClassVar[str] = "chatcmpl"
    OBJECT: ClassVar[str] = "chat.completion"
    CHUNK: ClassVar[str] = "chat.completion.chunk"

    messages: Annotated[list[Json], Meta(min_length=1)]
    max_completion_tokens: Annotated[int, Meta(ge=0)] | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0
    tools: list[Json] | None = None
    tool_choice: Literal["none", "auto", "required"] | Json | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: Effort | None = None
    chat_template_kwargs: Json = field(default_factory=dict)
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None

    def is_plain(self) -> bool:
        return super().is_plain() and not self.tools

    def start(self, llm: LLM) -> list[Choice]:
        if self.max_completion_tokens is not None:
            if self.max_tokens not in (None, self.max_completion_tokens):
                raise ApiError("max_tokens and max_completion_tokens differ", "max_tokens")
            self.max_tokens = self.max_completion_tokens
        if self.top_logprobs and not self.logprobs:
            raise ApiError("top_logprobs needs logprobs to be true", "top_logprobs")
        if self.add_generation_prompt == self.continue_final_message:
            message = "add_generation_prompt must be the opposite of continue_final_message"
            raise ApiError(message, "add_generation_prompt")
        self._check_messages()
        self._check_tools()
        settings: Json = self.settings(llm) | {
            "logprobs": self.top_logprobs if self.logprobs else None,
            "tools": self.tools,
            "tool_choice": self.tool_choice,
            "parallel_tool_calls": self.parallel_tool_calls,
            "continue_final": self.continue_final_message,
            "template": self._effort(str(llm.tokenizer.chat_template)) | self.chat_template_kwargs,
        }
        prompt = self.encode(llm, self.messages, "messages", settings)
        replies = llm.stream_all([prompt] * self.n, **settings)
        return [ChatChoice(llm, reply, index, self.logprobs) for index, reply in enumerate(replies)]

    def _check_tools(self) -> None:
        check_size(self.tools, "tools")
        named = [self.tool_choice] if isinstance(self.tool_choice, dict) else []
        for name, values in (("tools", self.tools or []), ("tool_choice", named)):
            for value in values:
                if (kind := value.get("type")) != "function":
                    raise ApiError(f'{name} takes the type "function", not {kind!r:.40}', name)

    def _check_messages(self) -> None:
        """Clients send a reply back with fields of their own in it, so unknown ones pass."""
        for message in self.messages:
            if (role := message.get("role")) not in _ROLES:
                known = ", ".join(_ROLES)
                raise ApiError(f"a message's role is one of {known}, not {role!r:.40}", "messages")
            for name in ("audio", "function_call"):
                if message.get(name) is not None:
                    raise ApiError(f"a message's {name} is not supported", "messages")

    def _effort(self, template: str) -> Json:
        effort = self.reasoning_effort
        if effort is None:
            return {}
        if "reasoning_effort" in template:
            return {"reasoning_effort": effort}
        if "enable_thinking" not in template:
            message = "this model's chat template does not read reasoning_effort"
        elif effort in ("none", "medium"):
            return {"enable_thinking": effort == "medium"}
        else:
            message = 'this model thinks or does not, so reasoning_effort is "medium" or "none"'
        raise ApiError(message, "reasoning_effort", code="unsupported_value")


class ChatChoice(Choice):
    _calls = 0

    async def pieces(self) -> AsyncIterator[Json]:
        fields: Json = {"role": "assistant", "content": ""}
        async for delta in self.reply.amessages():
            if delta.content:
                fields["content"] = delta.content
            if delta.reasoning:
                fields["reasoning_content"] = delta.reasoning
            for call in delta.tool_calls:
                function = {"name": call.name, "arguments": call.arguments}
                fields.setdefault("tool_calls", []).append(
                    {"index": self._calls, "id": call.id, "type": "function", "function": function}
                )
                self._calls += 1
            yield self._wrap("delta", fields, None)
            fields = {}
        yield self._wrap("delta", fields, self._finish_reason())

    async def whole(self) -> Json:
        async for delta in self.reply.amessages():
            self._calls += len(delta.tool_calls)
        return self._wrap("message", self.reply.message, self._finish_reason())

    def _finish_reason(self) -> str:
        reason = super()._finish_reason()
        return "tool_calls" if self._calls and reason == "stop" else reason

    def _wrap(self, name: str, fields: Json, reason: str | None) -> Json:
        logprobs = self._logprobs() if self._with_logprobs else None
        return {"index": self._index, name: fields, "logprobs": logprobs, "finish_reason": reason}

    def _logprobs(self) -> Json:
        content = [
            self._score(entry.token, entry.logprob)
            | {"top_logprobs": [self._score(*other) for other in entry.top]}
            for entry in self._new_logprobs()
        ]
        return {"content": content, "refusal": None}

    def _score(self, token: int, logprob: float) -> Json:
        data = self._llm.token_bytes(token)
        return {"token": token_text(data), "logprob": finite(logprob), "bytes": list(data)}
