"""The mpk command. Text goes to standard output, and everything else to standard error."""

import argparse
import importlib
import inspect
import io
import json
import os
import sys
from typing import Any

from . import _core
from ._doctor import doctor
from ._llm import LLM
from ._reply import Reply
from ._settings import Settings
from .serve import flags as serve_flags

_INTERRUPTED = 130


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"not JSON: {error}") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("not a JSON object")
    return value


def _add_model_flags(command: argparse.ArgumentParser) -> None:
    """Each is named after an argument of LLM."""
    add = command.add_argument
    add("model", metavar="MODEL", help="a name on the Hugging Face hub, or a folder")
    add("--revision", metavar="NAME", help="a branch, a tag or a commit on the hub")
    add("--base", metavar="MODEL", help="the base of a LoRA adapter (default: the adapter's)")
    add("--family", metavar="FILE", help="a family file, for a model that mpk does not know")
    meaning = "what drafts tokens: lookup, mtp, none, or a drafter's name or folder"
    add("--draft", metavar="DRAFTER", help=meaning)
    add("--dtype", choices=["bf16", "f16"], help="to compute in (default: the checkpoint's)")
    add("--quantize", choices=["fp8", "fp6", "nvfp4", "mxfp4", "int4"], help="narrow the weights")
    meaning = "pack bf16 matrices in 12 bits a value (default: unless the model is tiny)"
    add("--lossless", action=argparse.BooleanOptionalAction, help=meaning)
    add("--kv-cache-dtype", choices=["fp8"], help="keep the KV cache in half the memory")
    add("--context", type=int, metavar="N", help="the most tokens in a conversation")
    add("--plan", metavar="FILE", help="a plan from mpk-compile, to load instead of compiling")
    meaning = "keys that replace those of generation_config.json; null removes one"
    add("--generation-config", type=_json_object, metavar="JSON", help=meaning)
    add("--device", choices=["auto", "gpu", "cpu"], default="auto", help="where to run")


def _add_reply_flags(command: argparse.ArgumentParser) -> None:
    """Each but --system is named after a setting of a call."""
    add = command.add_argument_group("the reply (default: as the model says)").add_argument
    add("--system", metavar="TEXT", help="the system message")
    add("--max-new", type=int, metavar="N", help="the most tokens in a reply")
    add("--min-new", type=int, metavar="N", help="the fewest tokens before an EOS")
    add("--temperature", type=float, metavar="T", help="0 is greedy")
    add("--top-k", type=int, metavar="N", help="sample from the N likeliest tokens")
    add("--top-p", type=float, metavar="P", help="sample from the likeliest that weigh P")
    add("--min-p", type=float, metavar="P", help="drop tokens below P times the likeliest")
    add("--seed", type=int, metavar="N", help="of the sampling (default: random)")
    add("--repetition-penalty", type=float, metavar="X", help="divides the logits of used tokens")
    add("--presence-penalty", type=float, metavar="X", help="lowers the reply's tokens by X")
    add("--frequency-penalty", type=float, metavar="X", help="lowers them by X for each use")
    add("--stop", action="append", metavar="TEXT", help="end before this text; may be repeated")
    add("--json-schema", type=_json_object, metavar="JSON", help="reply in JSON that fits this")
    add("--regex", metavar="PATTERN", help="reply with a text that matches this")
    add("--choice", action="append", metavar="TEXT", help="reply with one of these; repeat it")
    add("--template", type=_json_object, metavar="JSON", help="variables of the chat template")
    add("--keep-special-tokens", action="store_true", help="print the special tokens too")
    add("--repeatable", action="store_true", help="keep the last bits independent of the cache")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mpk", description="Runs a model in one CUDA kernel.")
    parser.add_argument("--version", action="version", version=_core.version)
    commands = parser.add_subparsers(dest="command", required=True)
    generate = commands.add_parser("generate", help="print the reply to a prompt")
    chat = commands.add_parser("chat", help="talk with a model")
    serve = commands.add_parser("serve", help="answer OpenAI's HTTP API")
    check = commands.add_parser("doctor", help="describe this machine, and test mpk on it")
    for command in (generate, chat):
        _add_model_flags(command)
        _add_reply_flags(command)
    _add_model_flags(serve)
    serve_flags.add_flags(serve)
    for command in (generate, chat, serve, check):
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
    end = {"eos": "", "stop": "", "length": ", cut at the limit", None: ", stopped"}[reply.finish]
    drafts = f", {reply.accepted_tokens} from drafts" if reply.accepted_tokens else ""
    _note(f"[{len(reply.tokens)} tokens{drafts}{rate}{end}]")


def _chat(llm: LLM, messages: list[dict[str, str]], settings: dict[str, Any]) -> int:
    if sys.stdin is None:
        return 0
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


def _load(options: argparse.Namespace, **more: Any) -> LLM:
    names = inspect.signature(LLM).parameters
    llm = LLM(**{name: value for name, value in vars(options).items() if name in names} | more)
    if llm.device == "cpu":
        _note("[running on the host executor (CPU)]")
    return llm


def _talk(options: argparse.Namespace) -> int:
    llm = _load(options, batch=None if options.plan else 1)
    settings = {k: v for k, v in vars(options).items() if k in Settings.__annotations__}
    messages = [] if options.system is None else [{"role": "system", "content": options.system}]
    if options.command == "chat":
        return _chat(llm, messages, settings)
    prompt = (
        [*messages, {"role": "user", "content": options.prompt}] if messages else options.prompt
    )
    reply = llm.stream(prompt, **settings)
    _show(reply)
    return 0 if reply.finish else _INTERRUPTED


def _serve(options: argparse.Namespace) -> int:
    try:
        from .serve.command import serve
    except ModuleNotFoundError as error:
        message = f"serving needs the extra mpk[serve], and {error.name} is not installed"
        raise _core.InputError(message) from None
    if options.batch is None and options.plan is None:
        options.batch = serve_flags.BATCH
    serve(options, lambda: _load(options))
    return 0


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.command == "generate" and options.raw and options.system is not None:
        parser.error("--raw takes no --system message")
    for stream, errors in ((sys.stdin, "surrogateescape"), (sys.stdout, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=errors)
    try:
        run = _serve if options.command == "serve" else _talk
        status = doctor(options.cc) if options.command == "doctor" else run(options)
        print(end="", flush=True)
        return status
    except _core.Error as error:
        _note(f"mpk: {error}")
        return 2 if isinstance(error, _core.InputError) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            _note(f"mpk: {error}")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
        return 1
