"""The flags of `mpk serve`. This file needs none of the server's packages."""

import argparse
import os

BATCH = 64  # Unless a plan has its own.


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of 0 or more")
    return int(text)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--name", help="the model's name in requests (default: MODEL)")
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    meaning = "the key that clients must send (default: $MPK_API_KEY)"
    add("--api-key", metavar="KEY", default=os.environ.get("MPK_API_KEY"), help=meaning)
    add("--no-api-key", action="store_true", help="let other machines call it with no key")
    meaning = "a DNS name by which clients with no key reach the server"
    add("--allow-host", metavar="NAME", action="append", default=[], help=meaning)
    meaning = "a web page that may call the server, such as http://localhost:3000"
    add("--allow-origin", metavar="ORIGIN", action="append", default=[], help=meaning)
    meaning = f"the most replies that are decoded together (default: {BATCH})"
    add("--batch", type=int, metavar="N", help=meaning)
    meaning = "the most further replies that may wait (default: %(default)s)"
    add("--queue", type=_count, default=1024, metavar="N", help=meaning)
    meaning = "of the memory left after the weights, for the KV cache (default: %(default)s)"
    add("--memory", type=float, default=0.9, metavar="SHARE", help=meaning)
    add("--cache", type=int, metavar="N", help="tokens in the KV cache (default: by --memory)")
    meaning = "how long running requests may take after SIGTERM (default: %(default)s)"
    add("--drain", type=_count, default=60, metavar="SECONDS", help=meaning)
