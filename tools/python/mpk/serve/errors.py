"""Errors in OpenAI's form."""

import asyncio
import logging
import re
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from .._core import Error, InputError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}
# The settings of mpk.LLM that have another name in a request.
_PARAMETERS = {
    "max_new": "max_tokens",
    "min_new": "min_tokens",
    "stop_tokens": "stop_token_ids",
    "continue_final": "continue_final_message",
    "template": "chat_template_kwargs",
}
_SETTING = re.compile(r"\b(?:max_new|min_new|stop_tokens|continue_final)\b|^template\b")


class ApiError(Exception):
    def __init__(
        self, message: str, param: str | None = None, status: int = 400, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.param, self.status, self.code = param, status, code

    def body(self) -> dict[str, Any]:
        other = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = _TYPES.get(self.status, other)
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, _HEADERS.get(self.status))


def explain(error: BaseException) -> ApiError:
    """What the client is told. The server's own failures are logged too."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, asyncio.CancelledError):  # uvicorn's time to drain is over.
        return ApiError("the server is shutting down", status=503)
    if isinstance(error, HTTPException):
        return ApiError(error.detail, status=error.status_code)
    if isinstance(error, InputError):
        return ApiError(_SETTING.sub(lambda match: _PARAMETERS[match[0]], str(error)))
    known = isinstance(error, Error)
    logging.getLogger("mpk").error("a request failed: %s", error, exc_info=None if known else error)
    return ApiError(str(error) if known else "the server failed; see its log", status=500)
