"""The mpk command. Text goes to standard output, and everything else to standard error."""

import argparse
import importlib
import os
import sys
from typing import Any

from . import _core
from ._doctor import doctor
from ._llm import LLM, Reply

_INTERRUPTED = 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mpk", description="Runs a model in one CUDA kernel.")
    parser.add_argument("--version", action="version", version=_core.version)
    commands = parser.add_subparsers(dest="command", required=True)
    generate = commands.add_parser("generate", help="print the reply to a prompt")
    chat = commands.add_parser("chat", help="talk with a model")
    check = commands.add_parser("doctor", help="describe this machine, and test mpk on it")
    for command in (generate, chat):
        add = command.add_argument
        add("model", metavar="MODEL", help="a name on the Hugging Face hub, or a folder")
        add("--revision", metavar="NAME", help="a branch, a tag or a commit on the hub")
        add("--base", metavar="MODEL", help="the base of a LoRA adapter (default: the adapter's)")
        add("--family", metavar="FILE", help="a family file, for a model that mpk does not know")
        add("--dtype", choices=["bf16", "f16"], help="to compute in (default: the checkpoint's)")
        add("--quantize", choices=["fp8", "fp6", "nvfp4", "mxfp4"], help="narrow the weights")
        add("--system", metavar="TEXT", help="the system message")
        add("--max-new", type=int, metavar="N", help="the most tokens in a reply")
        add("--temperature", type=float, metavar="T", help="0 is greedy (default: the model's)")
        add("--top-k", type=int, metavar="N", help="sample from the N likeliest tokens")
        add("--top-p", type=float, metavar="P", help="sample from the likeliest that weigh P")
        add("--seed", type=int, metavar="N", help="of the sampling (default: random)")
        add("--context", type=int, metavar="N", help="the most tokens in a conversation")
        add("--device", choices=["auto", "gpu", "cpu"], default="auto", help="where to run")
    for command in (generate, chat, check):
        meaning = "run the code path of another GPU, such as 120 for an RTX 5090"
        command.add_argument("--cc", type=int, metavar="N", help=meaning)
    generate.add_argument("prompt", metavar="PROMPT")
    generate.add_argument("--raw", action="store_true", help="continue the text, with no template")
    return parser


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _show(reply: Reply) -> None:
    """Ctrl-C ends the reply, which then has no finish."""
    try:
        for piece in reply:
            print(piece, end="", flush=True)
    except KeyboardInterrupt:
        reply.close()
    print(flush=True)
    rate = f", {reply.tokens_per_second:.1f} tokens/s" if reply.tokens_per_second else ""
    end = {"eos": "", "length": ", cut at the limit", None: ", stopped"}[reply.finish]
    _note(f"[{len(reply.tokens)} tokens{rate}{end}]")


def _chat(llm: LLM, messages: list[dict[str, str]], settings: dict[str, Any]) -> int:
    at_terminal = sys.stdin.isatty()
    if at_terminal:
        importlib.import_module("readline")  # It gives input() a history.
        _note("Ctrl-C stops a reply, /clear starts afresh, and Ctrl-D leaves.")
    start = len(messages)
    while True:
        try:
            line = input("> " if at_terminal else "").strip()
        except EOFError:
            return 0
        if line == "/clear":
            del messages[start:]
        elif line:
            question = {"role": "user", "content": line}
            try:
                reply = llm.stream([*messages, question], **settings)
            except _core.InputError as error:
                if not at_terminal:
                    raise
                _note(f"mpk: {error}")
                continue
            _show(reply)
            messages += [question, {"role": "assistant", "content": reply.text}]


def _talk(options: argparse.Namespace) -> int:
    llm = LLM(
        options.model,
        revision=options.revision,
        base=options.base,
        family=options.family,
        dtype=options.dtype,
        quantize=options.quantize,
        batch=1,
        context=options.context,
        device=options.device,
        cc=options.cc,
    )
    if llm.device == "cpu":
        _note("[running on the host executor (CPU)]")
    names = ("max_new", "temperature", "top_k", "top_p", "seed")
    settings = {name: getattr(options, name) for name in names}
    messages = [] if options.system is None else [{"role": "system", "content": options.system}]
    if options.command == "chat":
        return _chat(llm, messages, settings)
    prompt = (
        [*messages, {"role": "user", "content": options.prompt}] if messages else options.prompt
    )
    reply = llm.stream(prompt, raw=options.raw, **settings)
    _show(reply)
    return 0 if reply.finish else _INTERRUPTED


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.command == "generate" and options.raw and options.system is not None:
        parser.error("--raw takes no --system message")
    try:
        return doctor(options.cc) if options.command == "doctor" else _talk(options)
    except _core.Error as error:
        _note(f"mpk: {error}")
        return 2 if isinstance(error, _core.InputError) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
        return 1
