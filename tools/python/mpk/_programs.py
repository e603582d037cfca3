"""The native command lines, which lie inside the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

HOME = Path(__file__).parent


def _become(name: str) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on.
    os.execv(HOME / "bin" / name, [name, *sys.argv[1:]])


def run_compile() -> NoReturn:
    _become("mpk-compile")


def run_generate() -> NoReturn:
    _become("mpk-generate")


def run_run() -> NoReturn:
    _become("mpk-run")
