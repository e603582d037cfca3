"""The server's socket, and its life from the first request to the last."""

import gc
import ipaddress
import signal
import socket
import sys

import uvicorn
from starlette.types import ASGIApp

from .._core import InputError

# Longer than proxies keep an idle connection, so that none is closed as a request enters it.
_KEEP_ALIVE_SECONDS = 120
_GIL_SECONDS = 0.0005


def bind(host: str, port: int, may_be_public: bool) -> socket.socket:
    """The socket refuses connections until `run`."""
    if not 0 <= port <= 65535:
        raise InputError(f"--port must be from 0 to 65535, but it is {port}")
    try:
        # IPv4 first, since that is where most clients look for "localhost".
        family, kind, protocol, _, address = min(
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        )
        if not may_be_public and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(f"other machines can reach {host}, so give --api-key or --no-api-key")
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from None
    return listener


def run(app: ASGIApp, listener: socket.socket, name: str, drain_seconds: int) -> None:
    """Returns after SIGTERM, once the running requests have ended."""
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        access_log=False,
        log_level="warning",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds,
    )
    config.load()
    server = uvicorn.Server(config)
    # uvicorn passes the signal on to this handler after it has drained.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    # The streams and the masks of constraints wait this long for a thread that renders a template.
    sys.setswitchinterval(_GIL_SECONDS)
    gc.collect()
    try:
        listener.listen(config.backlog)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from None
    address = f"[{host}]" if listener.family == socket.AF_INET6 else host
    print(f"Serving {name} at http://{address}:{port}/v1", file=sys.stderr, flush=True)
    gc.freeze()  # A full collection of all that the imports made would pause every stream.
    try:
        server.run([listener])
    finally:
        gc.unfreeze()
