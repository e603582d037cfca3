"""PyTorch's and CuPy's arrays. These tests are skipped where those, or a GPU, are missing."""

import gc
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mpk
import numpy as np
import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "tools/examples/custom_op"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="no GPU")


def draw(tensors):
    return {
        t.name: (
            torch.randn(t.shape, device=DEVICE) / t.shape[-1] ** (len(t.shape) / 2 - 0.5)
        ).bfloat16()
        for t in tensors
    }


def check_close(actual, expected):
    assert (actual.float() - expected).norm() <= 0.01 * expected.norm()


class Mlp:
    def __init__(self):
        self.program = mpk.compile(
            ROOT / "graphs/mlp_stack.json", dims={"layers": 1, "hidden": 512, "inter": 1000}
        )
        self.weights = {
            name: torch.nn.Parameter(w) for name, w in draw(self.program.weights).items()
        }
        self.program.bind(self.weights)

    def input(self):
        return torch.randn(8, 512, device=DEVICE, dtype=torch.bfloat16) / 8

    def expected(self, x):
        w = {name[:-2]: weight.detach().float() for name, weight in self.weights.items()}
        n = F.rms_norm(x.float(), [512], w["norm"], 1e-6)
        return x + (F.silu(n @ w["gate"].T) * (n @ w["up"].T)) @ w["down"].T


@pytest.fixture(scope="module")
def mlp():
    return Mlp()


def test_a_graph_matches_pytorch(mlp):
    x = mlp.input()
    y = mlp.program(x)
    assert (y.dtype, y.device) == (x.dtype, x.device)
    check_close(y, mlp.expected(x))


def test_a_bad_tensor_is_named(mlp):
    x = mlp.input()
    shifted = torch.cat([x, x]).flatten()[1 : 1 + x.numel()].view_as(x)
    cases = {
        "is f32": x.float(),
        "has the shape": x[:4],
        "has the strides": torch.cat([x, x], 1)[:, :512],
        "multiple of 16": shifted,
        "cannot be used": x.to("meta"),
    }
    if DEVICE == "cuda":
        cases["is on the host, but the graph runs on GPU 0"] = x.cpu()
    for message, tensor in cases.items():
        with pytest.raises(mpk.InputError, match=f'input "x".* {message}'):
            mlp.program(tensor)
    with pytest.raises(mpk.InputError, match="overlaps"):
        mlp.program(x, out=x)


def test_narrow_tensors_go_in_and_come_out():
    graph = mpk.Graph()
    x = graph.input("x", [4, 64])
    graph.output(graph.cast(x, dtype=mpk.fp8_e4m3), graph.cast(x, dtype=mpk.fp4_e2m1))
    back = mpk.Graph()
    back.output(back.cast(back.input("a", [4, 64], mpk.fp8_e4m3), dtype=mpk.f32))
    back.output(back.cast(back.input("b", [4, 64], mpk.fp4_e2m1), dtype=mpk.f32))
    values = torch.randn(4, 64, device=DEVICE).bfloat16()
    fp8, fp4 = mpk.compile(graph)(values)
    assert (fp8.dtype, fp4.shape) == (torch.float8_e4m3fn, (4, 32))
    widen = mpk.compile(back)
    for packed in (fp4, fp4.view(torch.float4_e2m1fn_x2)):
        a, b = widen(a=fp8, b=packed)
        assert torch.equal(a, values.to(torch.float8_e4m3fn).float())
        assert np.array_equal(b.cpu().numpy(), mpk.astype(values, mpk.fp4_e2m1).astype(np.float32))


@needs_gpu
def test_it_runs_on_the_current_stream(mlp):
    x, late = torch.zeros_like(mlp.input()), mlp.input()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.copy_(late)
        y = mlp.program(x)
        mlp.program.synchronize()
    check_close(y, mlp.expected(late))


@needs_gpu
def test_a_cuda_graph_captures_it(mlp):
    x = mlp.input()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = mlp.program(mlp.program(x * 2))
    for _ in range(3):
        x.copy_(mlp.input())
        graph.replay()
        check_close(y, mlp.expected(mlp.expected(x * 2)))


@needs_gpu
def test_cupy_works_on_its_stream_and_in_its_capture():
    cupy = pytest.importorskip("cupy")
    graph = mpk.Graph(dtype=mpk.f16)
    y = graph.linear(graph.input("x", [3, 64]), weight=graph.weight("w", [40, 64]))
    graph.output(y, graph.scale(y, factor=2, dtype=mpk.bf16))
    x, w = (np.random.default_rng(n).integers(-2, 3, (n, 64)).astype(np.float16) for n in (3, 40))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        program = mpk.compile(graph, {"w": cupy.asarray(w)})
        given = cupy.asarray(x)
        out = program(given)
        assert np.array_equal(out[0].get(), x @ w.T)
        stream.begin_capture()
        program(given, out=out)
        captured = stream.end_capture()
        given.set(-x)
        captured.launch(stream)
        assert np.array_equal(mpk.astype(out[1], mpk.f32), -2 * x @ w.T)


@needs_gpu
def test_threads_run_a_program_each_on_a_stream_each():
    def work(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            own = Mlp()
            x = own.input()
            results = [own.program(x) for _ in range(500)]
            check_close(results[0], own.expected(x))
            assert all(torch.equal(y, results[0]) for y in results)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))


@needs_gpu
def test_deleting_returns_the_gpus_memory(parrot):
    def free():
        return torch.cuda.mem_get_info()[0] / 2**30

    gc.disable()
    try:
        llm = mpk.LLM(parrot, batch=1, context=1 << 17, cache=1 << 23)  # 4 GiB of KV cache.
        assert llm.generate("a", raw=True, max_new=2) == "bc"
        program = mpk.compile(ROOT / "graphs/mlp_stack.json", dims={"layers": 15})  # 4.2 GiB.
        before = free()
        del llm
        between = free()
        del program
        # Other processes move these figures a little.
        assert between - before > 3
        assert free() - between > 3
    finally:
        gc.enable()


@pytest.mark.parametrize("cc", [None, 120])
def test_the_custom_op_matches_pytorch_and_keeps_its_state(cc):
    program = mpk.compile(EXAMPLE / "graph.json", cc=cc)
    w = draw(program.weights)
    program.bind(w)
    previous = torch.zeros(8, 3000, device=DEVICE)
    for step in range(4):
        if step == 3:
            program.bind({"last": previous.zero_().bfloat16()})
        x = draw(program.inputs)["x"]
        h = x.float() @ w["up"].float().T
        check_close(program(x), torch.lerp(h, previous, w["mix"].float()) @ w["down"].float().T)
        previous = h


@needs_gpu
def test_a_custom_op_that_never_returns_ends_in_an_error(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "op")
    source = folder / "token_shift.cuh"
    loop = "while (block.thread == 40 && input.get(0, 0) < 1e30F) block.shared[0] = clock();"
    source.write_text(source.read_text().replace("const int row", loop + "const int row"))
    run = [Path(mpk.__file__).parent / "bin/mpk-run", folder / "graph.json"]
    done = subprocess.run(run, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1
    assert "missed its deadline" in done.stderr
    assert "token_shift" in done.stderr
