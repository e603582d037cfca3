"""The parameters that both endpoints take. Each one is applied, is harmless, or is refused."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Struct

from .._llm import LLM
from . import limits
from .errors import ApiError

Json: TypeAlias = dict[str, Any]
Count: TypeAlias = Annotated[int, Meta(ge=0)]
TopCount: TypeAlias = Annotated[int, Meta(ge=0, le=limits.TOP_LOGPROBS)]
Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
Penalty: TypeAlias = Annotated[float, Meta(ge=-2, le=2)]
Stop: TypeAlias = Annotated[str, Meta(min_length=1, max_length=limits.STOP_CHARACTERS)]

# These cannot change a reply.
_HARMLESS = {
    "metadata",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "store",
    "user",
}
# These are taken only at the value that asks for nothing.
_NEUTRAL: Json = {
    "best_of": 1,
    "echo": False,
    "function_call": "none",
    "functions": [],
    "include_stop_str_in_output": False,
    "modalities": ["text"],
    "suffix": "",
    "verbosity": "medium",
}
_SAME_AS_IN_LLM = (
    "cache_salt",
    "frequency_penalty",
    "ignore_eos",
    "min_p",
    "presence_penalty",
    "repeatable",
    "repetition_penalty",
    "seed",
    "temperature",
    "top_p",
)


class NamedSchema(Struct, forbid_unknown_fields=True):
    name: str = ""
    description: str | None = None
    schema: Json | None = None
    strict: bool | None = None  # A schema is always enforced.


class ResponseFormat(Struct, forbid_unknown_fields=True):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class StructuredOutputs(Struct, forbid_unknown_fields=True):
    json: Json | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


class Parameters(Struct, forbid_unknown_fields=True, kw_only=True):
    model: str | None = None
    n: Annotated[int, Meta(ge=1, le=limits.CHOICES)] = 1
    stream: bool = False
    stream_options: StreamOptions = msgspec.field(default_factory=StreamOptions)
    max_tokens: Count | None = None
    min_tokens: Count | None = None
    temperature: Annotated[float, Meta(ge=0)] | None = None
    top_k: Annotated[int, Meta(ge=-1)] | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    seed: int | None = None
    repetition_penalty: Annotated[float, Meta(gt=0)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: dict[Count, Annotated[float, Meta(ge=-100, le=100)]] | None = None
    stop: Stop | Annotated[list[Stop], Meta(max_length=limits.STOP_STRINGS)] | None = None
    stop_token_ids: list[Count] | None = None
    ignore_eos: bool | None = None
    skip_special_tokens: bool = True
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None
    repeatable: bool | None = None
    cache_salt: str | None = None

    def count(self) -> int:
        """Of its choices."""
        return self.n

    def is_plain(self) -> bool:
        """Whether the body's size bounds the work to start a reply. With a grammar it does not."""
        is_free = self.response_format is None or self.response_format.type == "text"
        return is_free and self.structured_outputs is None

    def settings(self, llm: LLM) -> Json:
        """For mpk.LLM, where None stands for the model's default."""
        return {name: getattr(self, name) for name in _SAME_AS_IN_LLM} | {
            "max_new": self._max_new(llm),
            "min_new": self.min_tokens,
            "top_k": 0 if self.top_k == -1 else self.top_k,
            "logit_bias": self.logit_bias,
            "stop": self.stop,
            "stop_tokens": self.stop_token_ids,
            "keep_special_tokens": not self.skip_special_tokens,
            **self._constraint(),
        }

    def encode(self, llm: LLM, prompt: Any, name: str, settings: Json) -> list[int]:
        """Agents know by this error's code that they must shorten their history."""
        ids = llm.encode(prompt, **settings)
        if len(ids) > llm.context:
            message = f"the prompt has {len(ids)} tokens, and the context holds {llm.context}"
            raise ApiError(message, name, code="context_length_exceeded")
        return ids

    def _max_new(self, llm: LLM) -> int | None:
        if self.max_tokens is not None:
            return min(self.max_tokens, llm.context)
        has_own = llm.generation_config.keys() & {"max_new_tokens", "max_length"}
        return None if has_own else llm.context

    def _constraint(self) -> Json:
        check_size(self.response_format, "response_format")
        check_size(self.structured_outputs, "structured_outputs")
        asked = []
        if form := self.response_format:
            if (form.type == "json_schema") != (form.json_schema is not None):
                message = 'response_format has a json_schema exactly if its type is "json_schema"'
                raise ApiError(message, "response_format")
            if form.type != "text":
                schema = form.json_schema.schema if form.json_schema else None
                asked.append(("json_schema", {"type": "object"} if schema is None else schema))
        if self.structured_outputs:
            for name, value in msgspec.structs.asdict(self.structured_outputs).items():
                if value is not None:
                    asked.append(("json_schema" if name == "json" else name, value))
        if len(asked) > 1:
            message = "response_format and structured_outputs may give one constraint in all"
            raise ApiError(message, "structured_outputs")
        return dict(asked)


def check_size(value: object, name: str) -> None:
    if (size := len(msgspec.json.encode(value))) > limits.SCHEMA_BYTES:
        raise ApiError(f"{name} has {size} bytes, and the limit is {limits.SCHEMA_BYTES}", name)


P = TypeVar("P", bound=Parameters)


def parse(body: bytes, kind: type[P]) -> P:
    try:
        fields = msgspec.json.decode(body, type=Json)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ApiError(f"the body is not a JSON object: {error}") from None
    try:
        return msgspec.convert(_applied(fields, kind), kind, str_keys=True)
    except msgspec.ValidationError as error:
        named = re.search(r"`\$\.(\w+)", str(error)) or re.search(r"field `(\w+)`", str(error))
        raise ApiError(str(error), named[1] if named else None) from None


def _applied(fields: Mapping[str, Any], kind: type[Parameters]) -> Json:
    """A null stands for a parameter that is left out."""
    applied = {}
    for name, value in fields.items():
        if value is None or name in _HARMLESS or (name in _NEUTRAL and value == _NEUTRAL[name]):
            continue
        if name not in kind.__struct_fields__:
            message = f"the parameter {name} is not supported"
            if name in _NEUTRAL:
                message += f", except as {msgspec.json.encode(_NEUTRAL[name]).decode()}"
            raise ApiError(message, name, code="unsupported_parameter")
        applied[name] = value
    return applied
