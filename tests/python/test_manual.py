"""The manual's code blocks and links. A tiny checkpoint stands in for each model that it names."""

import importlib
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from conftest import END, TURN, edit_json, write_drafter, write_model
from mpk import _cli, _core, _files
from mpk._programs import HOME
from mpk.serve import listener
from servers import serving
from test_hub import write_adapter

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(.*)\n((?:.*\n)*?) *```$", re.MULTILINE)
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)
PROGRAMS = ["mpk-compile", "mpk-run", "mpk-generate"]
ANSWER = "Sure"  # Its letters differ, since each has one successor.

# Blocks that show a picture or a message.
NOT_CODE = {("docs/architecture.md#a-worker", ""), ("docs/pytorch.md#what-it-takes", "text")}
# A block that only quotes one of these files is covered by that file's tests.
QUOTABLE = [
    "graphs/families/smollm3.json",
    "tools/examples/custom_op/graph.json",
    "tools/examples/custom_op/token_shift.cuh",
    "tools/examples/run_plan/CMakeLists.txt",
]
# These install, build or run other tests. check_serve.py runs the router's line.
NOT_RUN = re.compile(
    r"sudo apt install |pip install |tools/dev (build|test)|cmake --install |python3 |export |smg "
)
# The graph around each JSON block, which takes the place of %s.
GRAPHS = {
    "docs/graphs.md#graphs": "%s",
    "docs/graphs.md#state": """{"version": 1, "dims": {"batch": 2},
        "inputs": {"x": {"shape": ["batch", 64]}}, %s, "outputs": ["y"]}""",
    "docs/graphs.md#sequences": """{"version": 1, "dims": {"batch": 106, "sequences": 3},
        "inputs": {"x": {"shape": ["batch", 64]}, %s}, "outputs": ["y"],
        "layers": [{"op": "rope", "input": "x", "positions": "positions", "head_size": 64,
                    "theta": 10000, "output": "y"}]}""",
    "docs/ops.md#formulas": """{"version": 1, "dims": {"limit": 7}, "outputs": ["m"],
        "inputs": {"gate": {"shape": [2, 64]}, "up": {"shape": [2, 64]}}, "layers": [%s]}""",
    "docs/ops.md#views": """{"version": 1, "dims": {"batch": 2, "rows": 3, "heads": 4},
        "inputs": {"q": {"shape": ["batch", 3, 256]}}, "layers": [%s], "outputs": ["q"]}""",
    "docs/formats.md#in-graphs": """{"version": 1, "dims": {"n": 32, "k": 64},
        "inputs": {"x": {"shape": [2, "k"]}}, "weights": {%s}, "outputs": ["y"],
        "layers": [{"op": "linear", "input": "x", "weight": "w", "output": "y"}]}""",
}
# What the C++ blocks leave to the reader.
CPP_PRELUDE = """
#include <iostream>
#include <mpk/compiler.h>
#include <mpk/generator.h>
const void* data_of(const mpk::TensorInfo&);
void* buffer_of(const mpk::TensorInfo&);
extern mpk::Stream stream;
extern int live_rows;
extern std::filesystem::path folder;
extern std::vector<int> next_turn;
"""


class Block(NamedTuple):
    place: str  # As a link to its section.
    language: str
    code: str


def anchors_in(text):
    titles = HEADING.findall(FENCE.sub("", text))
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def is_quoted(code):
    texts = ((ROOT / name).read_text() for name in QUOTABLE)
    return any("".join(code.split()) in "".join(text.split()) for text in texts)


def read_blocks():
    """A Python block that imports nothing continues the one before."""
    blocks = []
    for page in PAGES:
        text = (ROOT / page).read_text()
        for match in FENCE.finditer(text):
            block = Block(f"{page}#{anchors_in(text[: match.start()])[-1]}", *match.groups())
            if block.language == "python" and "import " not in block.code:
                blocks[-1] = blocks[-1]._replace(code=blocks[-1].code + block.code)
            elif block[:2] not in NOT_CODE and not is_quoted(block.code):
                blocks.append(block)
    return blocks


BLOCKS = read_blocks()


def each_block(language):
    blocks = [block for block in BLOCKS if block.language == language]
    return pytest.mark.parametrize("block", blocks, ids=lambda block: block.place)


def native(program, *arguments):
    done = subprocess.run([HOME / "bin" / program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def smaller(graph):
    """Flags that shrink a graph's file."""
    dims = json.loads(Path(graph).read_text()).get("dims", {})
    return [f"--dim={name}=256" for name in ("hidden", "inter") if name in dims]


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """Gives the folder that takes the place of a model's name or path."""
    folder = tmp_path_factory.mktemp("manual")
    model = folder / "model"
    model.mkdir()
    write_model(model, [[TURN, *ANSWER.encode(), END]])
    edit_json(model / "config.json", max_position_embeddings=2048)
    others = {"dspark": write_drafter(folder / "drafter", model)}
    others["adapter"] = write_adapter(folder / "adapter", "absent")
    return lambda name: next((path for key, path in others.items() if key in name.lower()), model)


@pytest.fixture
def checkout(stand_in, tmp_path, monkeypatch):
    """A current folder with the files that the manual names, and a hub that needs no network."""
    for name in ("graphs", "tools"):
        (tmp_path / name).symlink_to(ROOT / name)
    shutil.copy(ROOT / "graphs/families/llama.json", tmp_path / "mine.json")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_files, "_download", lambda name, *_: stand_in(name))


def test_each_block_has_a_test():
    assert {block.language for block in BLOCKS} == {"python", "sh", "json", "cpp"}


@each_block("python")
def test_a_python_block_runs(block, checkout, stand_in, capsys):
    code, names = block.code, {}
    if re.search(r"^import .*\btorch\b", code, re.MULTILINE):
        torch = pytest.importorskip("torch")
        if "cuda" in code and not torch.cuda.is_available():
            pytest.skip("no GPU")
        # Only pip registers the backend's name.
        names["backend"] = importlib.import_module("mpk._torch.backend").backend
        code = code.replace('backend="mpk"', "backend=backend")
    if "OpenAI(" in code:
        with serving(stand_in("model")) as server:
            code = re.sub(r'model=".*?"', 'model="model"', code)
            exec(code.replace("http://127.0.0.1:8000", server.url), names)
    else:
        exec(code, names)
    assert capsys.readouterr().out or "assert " in code


@each_block("sh")
def test_a_shell_block_runs(block, checkout, stand_in, command, monkeypatch):
    # test_serve.py and test_commands.py test the work of these two, which is slow.
    monkeypatch.setattr(listener, "run", lambda *_: print(ANSWER))
    monkeypatch.setattr(_cli, "doctor", lambda _: print(ANSWER) or 0)
    for line in filter(None, block.code.replace("\\\n", "").splitlines()):
        for path in re.findall(r"(?<![\w/])(?:graphs|tests|tools)/\S+", line):
            assert (ROOT / path).exists()
        if NOT_RUN.match(line):
            continue
        line = re.sub(r"^CUDA_VISIBLE_DEVICES=\d+ | &$", "", line)
        line = re.sub(r"^tools/dev (?=compile|run|generate)", "mpk-", line)
        line = re.sub(r"(path/to|graphs/models)/\S+", lambda name: str(stand_in(name[0])), line)
        program, *arguments = shlex.split(line, comments=True)
        if "--tune" in arguments and not _core.find_gpu():
            pytest.skip("no GPU")
        if program == "mpk":
            port = ["--port=0"] if arguments[0] == "serve" else []
            assert command(*arguments, *port, typed="Hi\n")[:2] == (0, ANSWER + "\n")
        else:
            assert program in PROGRAMS
            dims = smaller(arguments[0]) if arguments[0].endswith(".json") else []
            assert native(program, *arguments, *dims)


@each_block("json")
def test_a_json_block_passes_test_mode(block, tmp_path):
    graph = tmp_path / "graph.json"
    graph.write_text(GRAPHS[block.place] % block.code)
    assert "PASSED" in native("mpk-run", graph, "--test", "--device=cpu", *smaller(graph))


def test_the_cpp_blocks_compile():
    bodies = [block.code for block in BLOCKS if block.language == "cpp"]
    source = CPP_PRELUDE + "".join(f"void f{i}() {{\n{body}}}\n" for i, body in enumerate(bodies))
    includes = [f"-I{folder}" for folder in ROOT.glob("*/include")]
    compiler = ["g++", "-std=c++20", "-fsyntax-only", *includes, "-xc++", "-"]
    assert subprocess.run(compiler, input=source, text=True).returncode == 0


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths_resolve(page):
    text = FENCE.sub("", (ROOT / page).read_text())
    for link in re.findall(r"\]\((?!https://)(.*?)\)", text):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / (name or Path(page).name)
        assert target.exists(), link
        assert not anchor or anchor in anchors_in(target.read_text()), link
    for path in re.findall(r"[` ]((?:compiler|graphs|runtime|tasks|tests|tools)/[\w./*-]*)", text):
        assert list(ROOT.glob(path)), path


def test_the_manual_names_each_page_flag_and_op():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"]({page})" not in readme] == []
    flags = re.compile(r"--[a-z-]+\w")
    documented = set(flags.findall((ROOT / "docs/commands.md").read_text()))
    assert documented == {flag for name in PROGRAMS for flag in flags.findall(native(name, "-h"))}
    ops = re.findall(r"^  X\((\w+),", (ROOT / "compiler/ops/op.cpp").read_text(), re.MULTILINE)
    assert ops
    page = (ROOT / "docs/ops.md").read_text()
    assert [op for op in ops if f"`{op}`" not in page] == []
