"""Puts the server together from its flags."""

import argparse
from collections.abc import Callable
from contextlib import closing

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from .._core import InputError
from .._llm import LLM
from . import listener
from .app import make_app
from .guard import Guard


def serve(flags: argparse.Namespace, load: Callable[[], LLM]) -> None:
    """Loading can take minutes, so the flags and the port are tried first."""
    key, origins = flags.api_key, flags.allow_origin
    if key is not None and not (key and key.isascii() and key.isprintable() and " " not in key):
        raise InputError("the API key must be one word of ASCII, and not empty")
    if key and flags.no_api_key:
        raise InputError("--no-api-key contradicts --api-key and MPK_API_KEY")
    name = flags.name or flags.model
    socket = listener.bind(flags.host, flags.port, may_be_public=bool(key or flags.no_api_key))
    with socket, closing(load()) as llm:
        hosts = [flags.host, *flags.allow_host]
        app: ASGIApp = Guard(make_app(llm, name, flags.queue), key, hosts, origins)
        if origins:
            app = CORSMiddleware(app, origins, allow_methods=["GET", "POST"], allow_headers=["*"])
        listener.run(app, socket, name, flags.drain)
