"""Who may call the server."""

import ipaddress
import secrets
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from .errors import ApiError


class Guard:
    """A browser names the calling page in Origin. A page that points its own DNS name at this
    machine sends no Origin with a GET, but gives itself away in Host."""

    def __init__(
        self, app: ASGIApp, key: str | None, hosts: Collection[str], origins: Collection[str]
    ) -> None:
        self._app, self._key, self._origins = app, key, origins
        self._hosts = {"localhost", *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._judge(scope["path"], Headers(scope=scope))
        await (refusal.response() if refusal else self._app)(scope, receive, send)

    def _judge(self, path: str, headers: Headers) -> ApiError | None:
        origin, host = headers.get("origin"), headers.get("host", "")
        if origin is not None and origin not in self._origins:
            return ApiError(f"the Origin {origin} needs the flag --allow-origin", status=403)
        if path == "/health":
            return None
        if self._key is None:
            if not self._knows(host):
                return ApiError(f"the Host {host} needs the flag --allow-host", status=403)
            return None
        scheme, _, key = headers.get("authorization", "").partition(" ")
        matches = secrets.compare_digest(key.encode("latin-1"), self._key.encode())
        if scheme.lower() != "bearer" or not matches:
            return ApiError("the API key is wrong or missing", status=401, code="invalid_api_key")
        return None

    def _knows(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name not in self._hosts:
                ipaddress.ip_address(name)
        except ValueError:
            return False
        return True
