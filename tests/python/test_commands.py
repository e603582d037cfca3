"""The mpk command."""

import os
import pty
import re
import signal
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

import mpk
import numpy as np
from conftest import WIDTH, edit_json, write_model
from mpk import _doctor
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parents[2]


def test_generate_prints_the_reply(command, parrot):
    status, out, err = command("generate", parrot, "Hi", "--system", "Be brief.")
    assert (status, out) == (0, "中文😀!\n")
    assert "[12 tokens" in err
    assert command("generate", parrot, "a", "--raw", "--max-new", 3)[1] == "bca\n"
    status, out, err = command("generate", parrot, "Hi", "--top-p", 2)
    assert (status, out) == (2, "")
    assert "mpk: top_p must be from 0 to 1" in err


def test_the_flags_are_the_settings(command, parrot):
    def printed(*flags):
        status, out, _ = command("generate", parrot, "a", "--raw", "--max-new", 6, *flags)
        assert status == 0
        return out

    assert printed("--stop", "x", "--stop", "ab") == "bc\n"
    assert printed("--choice", "bce", "--choice", "cab") == "bce\n"
    assert printed("--json-schema", '{"const": [1]}') == "[1]\n"
    assert printed("--generation-config", '{"stop_strings": "c"}') == "bc\n"


def test_an_output_that_is_full_or_narrow_gives_no_traceback(parrot):
    arguments = [sys.executable, "-m", "mpk", "generate", parrot, "Hi"]
    with Path("/dev/full").open("w") as full:
        run = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE)
    assert run.returncode == 1
    assert run.stderr.endswith(b"mpk: [Errno 28] No space left on device\n")
    environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert (
        subprocess.check_output(arguments, env=environment) == rb"\u4e2d\u6587\U0001f600!" + b"\n"
    )


def cpu_seconds(process):
    """Unlike the clock's, these do not depend on what else the machine runs."""
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def test_ctrl_c_does_not_wait_for_a_slow_prompt(tmp_path):
    """Its first chunk alone takes the host executor far more than 10 s of CPU."""
    inner = 150_000
    weights = load_file(write_model(tmp_path) / "model.safetensors")
    for name, shape in (("gate", (inner, WIDTH)), ("up", (inner, WIDTH)), ("down", (WIDTH, inner))):
        weights[f"model.layers.0.mlp.{name}_proj.weight"] = np.full(shape, 1e-3, np.float16)
    save_file(weights, tmp_path / "model.safetensors")
    edit_json(tmp_path / "config.json", intermediate_size=inner)
    arguments = [sys.executable, "-m", "mpk", "generate", tmp_path, "a" * 4000, "--device=cpu"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        before = cpu_seconds(process)
        process.stderr.read()
        assert cpu_seconds(process) - before < 10
        assert process.wait() == 130


def test_chat_remembers_until_it_is_cleared(command, parrot):
    arguments = "chat", parrot, "--context", 20
    assert command(*arguments, typed="Hello\n/clear\n\nHello\n")[:2] == (0, "中文😀!\n" * 2)
    status, _, err = command(*arguments, typed="Hello\nHello\n")
    assert status == 2
    assert "the sequence would have 24 tokens" in err


def test_ctrl_c_ends_generate(parrot):
    limits = ["--context=131072", "--max-new=131072"]
    arguments = [sys.executable, "-m", "mpk", "generate", parrot, "a", "--raw", *limits]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(300) == b"bca" * 100
        process.send_signal(signal.SIGINT)
        _, err = process.communicate()
    assert process.returncode == 130
    assert re.search(rb"[0-9.]+ tokens/s, stopped]\n$", err)


def test_a_terminal_shows_the_progress_of_loading(command, parrot):
    assert "%" not in command("generate", parrot, "Hi")[2]
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    environment = os.environ | {"TQDM_MININTERVAL": "0", "TQDM_MINITERS": "0"}
    environment.pop("HF_HUB_DISABLE_PROGRESS_BARS", None)
    arguments = [sys.executable, "-m", "mpk", "generate", parrot, "Hi"]
    shown = b""
    with subprocess.Popen(arguments, stderr=terminal, env=environment) as process:
        os.close(terminal)
        with suppress(OSError):  # A terminal's end is an error.
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    assert process.returncode == 0
    shares = [int(share) for share in re.findall(rb"Loading: +(\d+)%", shown)]
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 100)
    assert len(set(shares)) > 2


def test_doctor_reports_each_graph(command, monkeypatch, tmp_path):
    (tmp_path / "bin").symlink_to(_doctor.HOME / "bin")
    (tmp_path / "graphs").mkdir()
    (tmp_path / "graphs/diamond.json").symlink_to(_doctor.HOME / "graphs/diamond.json")
    monkeypatch.setattr(_doctor, "HOME", tmp_path)
    status, out, _ = command("doctor")
    assert status == 0
    assert re.search(
        f"bug report:\n  mpk {mpk.__version__}, NVRTC 13.*2 of 2 checks", out, re.DOTALL
    )
    (tmp_path / "graphs/bad.json").write_text("{}")
    status, out, _ = command("doctor")
    assert status == 1
    assert re.search('bad.json: .*"version" is missing\n  2 of 3 checks passed', out)


def test_the_package_and_the_library_have_one_version():
    assert f'version = "{mpk.__version__}"' in (ROOT / "pyproject.toml").read_text()
