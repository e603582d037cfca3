"""Graphs on NumPy arrays."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from math import erf
from pathlib import Path

import ml_dtypes
import mpk
import numpy as np
import pytest
from safetensors.numpy import save_file

PROGRAMS = Path(mpk.__file__).parent / "bin"
NARROW = {
    mpk.fp8_e4m3: ml_dtypes.float8_e4m3fn,
    mpk.fp8_e5m2: ml_dtypes.float8_e5m2,
    mpk.fp6_e2m3: ml_dtypes.float6_e2m3fn,
    mpk.fp6_e3m2: ml_dtypes.float6_e3m2fn,
    mpk.fp4_e2m1: ml_dtypes.float4_e2m1fn,
}


def normal(*shape, dtype=mpk.bf16, seed=0):
    return mpk.astype(np.random.default_rng(seed).normal(size=shape), dtype)


def check_close(actual, expected, bound=0.01):
    assert np.linalg.norm(actual.astype(float) - expected) <= bound * np.linalg.norm(expected)


def projection():
    graph = mpk.Graph(batch=5)
    x = graph.input("x", ["batch", 72])
    graph.output(graph.linear(x, weight=graph.weight("w", [19, 72]), output="y"))
    return graph


W, X = normal(19, 72, seed=1), normal(5, 72)
Y = X.astype(float) @ W.astype(float).T


@pytest.fixture(scope="module")
def program():
    return mpk.compile(projection(), {"w": W})


def test_a_builder_a_dict_a_file_and_a_plan_agree(program, tmp_path):
    check_close(program(X), Y)
    assert program(X).dtype == ml_dtypes.bfloat16
    path = tmp_path / "graph.json"
    path.write_text(json.dumps(projection().json))
    subprocess.run([PROGRAMS / "mpk-compile", path, "-o", tmp_path / "plan"], check=True)
    for other in (mpk.compile(projection().json), mpk.compile(path), mpk.load(tmp_path / "plan")):
        with pytest.raises(mpk.InputError, match='weight "w" is missing'):
            other(X)
        other.bind({"w": W})
        assert np.array_equal(other(x=X), program({"x": X}))


def test_rows_that_are_not_live_keep_their_values(program):
    program(X)
    out = np.full((5, 19), 7, ml_dtypes.bfloat16)
    assert program(X, out=out, rows=2) is out
    check_close(out[:2], Y[:2])
    assert (out[2:] == 7).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"x": X.astype(np.float64)}, 'input "x" is float64, but the graph expects bf16'),
        ({"x": X.astype(np.float16)}, 'input "x" is f16'),
        ({"x": X.view(np.uint16)}, 'input "x" is uint16'),
        ({"x": X[:3]}, r'input "x" has the shape \[3, 72\], but the graph expects \[5, 72\]'),
        ({"x": np.asfortranarray(X)}, r'input "x" has the strides \[1, 5\]'),
        ({"x": X.tolist()}, 'input "x" is a list'),
        ({}, 'input "x" is missing'),
        ({"x": X, "z": X}, 'unknown input "z"'),
        ({"x": X, "rows": 6}, "6 live rows"),
        ({"x": X, "out": np.broadcast_to(X[0, 0], (5, 19))}, 'output "y" cannot be written'),
        ({"x": X, "out": [3]}, 'output "y" cannot be used'),
        ({"x": X, "out": []}, "out has 0 arrays"),
    ],
)
def test_a_bad_call_names_the_tensor(program, keys, message):
    with pytest.raises(mpk.InputError, match=message):
        program(**keys)
    check_close(program(X), Y)


def test_bad_weights_and_graphs_are_named(program):
    with pytest.raises(mpk.InputError, match='weight "w" has the shape'):
        program.bind({"w": X})
    with pytest.raises(mpk.InputError, match='did you mean "w"'):
        program.bind({"ww": W})
    graph = projection()
    graph.rmsnrom("y")
    with pytest.raises(mpk.InputError, match='did you mean "rmsnorm"'):
        mpk.compile(graph)


def test_a_fault_is_raised_and_the_program_goes_on():
    graph = mpk.Graph()
    graph.output(
        graph.embedding(graph.input("ids", [1], mpk.i32), weight=graph.weight("w", W.shape))
    )
    program = mpk.compile(graph, {"w": W})
    with pytest.raises(mpk.RunError, match="19, which is out of range"):
        program(np.int32([19]))
    assert np.array_equal(program(np.int32([18])), W[18:])


def test_the_plain_ops_follow_their_formulas():
    x, y = (normal(3, 50, dtype=mpk.f32, seed=seed) + 1 for seed in (0, 1))
    gain, bias = normal(2, 50, dtype=mpk.f32, seed=2)
    graph = mpk.Graph(dtype=mpk.f32)
    graph.input("x", x.shape), graph.input("y", x.shape)
    graph.weight("gain", [50]), graph.weight("bias", [50])
    centred = x - x.mean(1, keepdims=True)
    tanh = np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))
    expected = {
        graph.mul("x", other="y"): x * y,
        graph.mul("x", other="gain"): x * gain,
        graph.scale("x", factor=np.float32(-2.5)): x * -2.5,
        graph.gelu_mul(gate="x", up="y"): x * (1 + np.vectorize(erf)(x / 2**0.5)) / 2 * y,
        graph.gelu_mul(gate="x", up="y", approximate="tanh"): x * (1 + tanh) / 2 * y,
        graph.layernorm("x", weight="gain", bias="bias"): (
            centred / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias
        ),
    }
    graph.output(*expected)
    results = mpk.compile(graph, {"gain": gain, "bias": bias})(x=x, y=y)
    for result, values in zip(results, expected.values(), strict=True):
        check_close(result, values, 1e-6)


@pytest.mark.parametrize("dtype", NARROW)
def test_astype_matches_ml_dtypes_and_saturates(dtype):
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    largest = float(ml_dtypes.finfo(NARROW[dtype]).max)
    values = values[~np.isnan(values)]
    expected = values.clip(-largest, largest).astype(NARROW[dtype])
    assert mpk.astype(values, dtype).tobytes() == expected.tobytes()
    assert np.array_equal(mpk.astype(expected, mpk.f32), expected.astype(np.float32))


def test_astype_takes_any_layout():
    assert np.array_equal(mpk.astype(X.T, mpk.f32), X.T.astype(np.float32))
    assert mpk.astype(np.array([0.5, 4.0]), mpk.ue8m0).view(np.uint8).tolist() == [126, 129]
    assert mpk.astype(np.array(1.5), mpk.f16).shape == ()


@pytest.mark.parametrize("dtype", [mpk.fp8_e5m2, mpk.fp6_e3m2, mpk.fp4_e2m1])
def test_narrow_arrays_go_in_and_come_out(dtype):
    graph = mpk.Graph()
    graph.output(graph.cast(graph.input("wide", [5, 71]), dtype=dtype))
    graph.output(graph.cast(graph.input("narrow", [5, 71], dtype), dtype=mpk.f32))
    wide, narrow = normal(5, 71), normal(5, 71, dtype=dtype, seed=1)
    narrowed, widened = mpk.compile(graph)(wide=wide, narrow=narrow)
    assert narrowed.tobytes() == mpk.astype(wide, dtype).tobytes()
    assert np.array_equal(widened, narrow.astype(np.float32))


def test_threads_work_with_a_program_each_or_with_one(program):
    def work(factor):
        own = mpk.compile(projection(), {"w": W * factor})
        for _ in range(50):
            check_close(own(X), Y * factor)
            check_close(program(X * factor), Y * factor)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, np.array([2, -4], ml_dtypes.bfloat16)))


def test_two_processes_share_the_kernel_cache(tmp_path):
    (tmp_path / "graph.json").write_text(json.dumps(projection().json))
    environment = os.environ | {"MPK_CACHE_DIR": str(tmp_path / "cache")}
    command = [PROGRAMS / "mpk-compile", tmp_path / "graph.json", "-o"]
    both = [subprocess.Popen([*command, tmp_path / name], env=environment) for name in "ab"]
    assert [process.wait() for process in both] == [0, 0]
    (entry,) = (tmp_path / "cache").iterdir()
    written = entry.stat().st_mtime_ns
    subprocess.run([*command, tmp_path / "c"], env=environment, check=True)
    assert entry.stat().st_mtime_ns == written


def test_importing_loads_no_framework():
    code = "import mpk, sys; sys.exit(bool({'torch', 'transformers'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_graph_can_be_saved_as_json(tmp_path):
    graph = mpk.Graph(dtype=mpk.f16, width=np.int64(64))
    x = graph.input("x", (np.int32(2), "width"), mpk.f32)
    graph.output(graph.cast(graph.scale(x, factor=np.float32(3)), dtype=mpk.f16))
    (tmp_path / "graph.json").write_text(json.dumps(graph.json))
    y = mpk.compile(tmp_path / "graph.json", device="cpu")(np.ones((2, 64), np.float32))
    assert (y.dtype, y.tolist()) == (np.float16, [[3] * 64] * 2)


def test_tensors_take_operators():
    graph = mpk.Graph(dtype=mpk.f32)
    a, b = graph.input("a", [3, 4]), graph.input("b", [4, 4])

    def function(a, b):
        return (
            abs(-a @ b) ** 1.5 / 2 + (np.float32(1) - a) * ((a > 0) & ~(a >= 1)) + 7 // (3 + a % 2)
        )

    graph.output(function(a, b))
    assert (a + ".x", "x." + a) == ("a.x", "x.a")
    x, y = normal(3, 4, dtype=mpk.f32), normal(4, 4, dtype=mpk.f32, seed=1)
    check_close(mpk.compile(graph)(a=x, b=y), function(x, y), 1e-6)
    with pytest.raises(mpk.InputError, match="different graphs"):
        a + mpk.Graph().input("c", [4])


def test_a_path_may_start_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    projection().save("~/graph.json")
    mpk.compile("~/graph.json", {"w": W}).save("~/saved")
    check_close(mpk.load("~/saved/graph.plan", "~/saved/weights.safetensors")(X), Y)
    assert (tmp_path / "saved").is_dir()


def test_weights_are_converted_and_saved(program, tmp_path):
    save_file({"w": W.astype(np.float32), "other": np.zeros(1)}, tmp_path / "f32.safetensors")
    projection().save(tmp_path / "graph.json")
    for number, weights in enumerate([{"w": W.astype(float)}, tmp_path / "f32.safetensors"]):
        folder = tmp_path / str(number)
        mpk.compile(tmp_path / "graph.json", weights, dims={"batch": 2}).save(folder)
        saved = folder / "weights.safetensors"
        for other in (
            mpk.load(folder / "graph.plan", saved),
            mpk.compile(folder / "graph.json", saved),
        ):
            check_close(other(X[:2]), Y[:2])
    save_file({"v": np.zeros(1, np.float32)}, tmp_path / "none.safetensors")
    with pytest.raises(mpk.InputError, match='none of the graph\'s weights, such as "w"'):
        program.bind(tmp_path / "none.safetensors")
    with pytest.raises(mpk.InputError, match='give weight "w"'):
        mpk.compile(projection()).save(tmp_path)
