"""Whole modules against eager PyTorch. --sweep adds full-size models and many random modules."""

import copy

import mpk
import pytest
from mpk import _core

torch = pytest.importorskip("torch")

from torch.utils._pytree import tree_leaves, tree_map_only  # noqa: E402
from torch_models import NAMES, build  # noqa: E402
from torch_random import RandomModule  # noqa: E402

HAS_GPU = _core.find_gpu() is not None
RUNGS = [None, 120] if HAS_GPU else [None]


def pytest_generate_tests(metafunc):
    sweeps = metafunc.config.getoption("sweep")
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range((100 if HAS_GPU else 500) if sweeps else 12))
    if "size" in metafunc.fixturenames:
        models = [(name, "tiny") for name in ("policy", "lstm", "layer", *NAMES)]
        models += [(name, "full" if HAS_GPU else "real") for name in NAMES if sweeps]
        metafunc.parametrize(("name", "size"), models)


def results_of(function, calls):
    with torch.no_grad():
        results = tree_leaves([function(*call) for call in calls])
    return torch.cat([result.double().flatten() for result in results])


def converted(calls, dtype):
    return tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, calls)


@pytest.mark.parametrize("cc", RUNGS)
def test_an_f32_model_matches(name, size, cc):
    module, calls = build(name, size=size)
    actual = results_of(mpk.from_torch(module, calls[0], cc=cc), calls)
    expected = results_of(module, calls)
    assert (actual - expected).abs().max() <= 1e-5 * max(expected.abs().max(), 1)


@pytest.mark.parametrize("cc", RUNGS)
def test_a_16_bit_model_is_within_twice_pytorchs_error(name, size, cc):
    dtype = torch.float16 if name in ("lstm", "whisper") else torch.bfloat16
    exact = results_of(*build(name, size=size))
    module, calls = build(name, dtype, size=size)
    actual = results_of(mpk.from_torch(module, calls[0], cc=cc), calls)
    assert (actual - exact).norm() <= 2 * (results_of(module, calls) - exact).norm()


def test_a_random_module_matches_float64(seed):
    module = RandomModule(seed)
    program = mpk.from_torch(
        module, module.inputs, max_batch=module.batch, cc=(None, 120)[seed % 2]
    )
    calls = [module.inputs]
    if module.batch > 1:
        calls.append(tuple(x[1:] for x in module.inputs))
    exact = copy.deepcopy(module).double()
    for call in calls:
        for actual, expected in zip(
            program(*call), exact(*converted(call, torch.double)), strict=True
        ):
            bound = 1e-5 * max(expected.abs().max().item(), 1)
            torch.testing.assert_close(actual.double(), expected, rtol=0, atol=bound)
