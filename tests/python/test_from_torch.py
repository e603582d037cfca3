"""What `from_torch` and the torch.compile backend take, and what they refuse."""

import subprocess
import tomllib
from pathlib import Path

import mpk
import pytest
from safetensors.numpy import load_file, save_file

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
prune = pytest.importorskip("torch.nn.utils.prune")

ROOT = Path(__file__).parents[2]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def check_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5, equal_nan=True)


def check(module, *inputs, **settings):
    """With `max_batch`, it also runs the first item alone."""
    program = mpk.from_torch(module, inputs, **settings)
    with torch.no_grad():
        check_same(program(*inputs), module(*inputs))
        if "max_batch" in settings:
            check_same(program(*(x[:1] for x in inputs)), module(*(x[:1] for x in inputs)))
    return program


def test_functions_match_at_awkward_values():
    names = "acos acosh asin asinh atan atanh ceil cosh erf exp2 expm1 isinf isnan log10 log1p "
    names += "reciprocal round rsqrt sigmoid sign sinh sqrt tanh trunc"
    x = torch.tensor([0, -0.0, 1e-4, -0.3, 0.5, 1, -1, 2.5, -30, torch.inf, -torch.inf, torch.nan])
    y = torch.tensor([0, -0.0, 1.5, -2, 7])

    def functions(x, y):
        results = {name: getattr(torch, name)(x) for name in names.split()}
        pairs = ("atan2", "maximum", "div", "fmod", "remainder", "pow", "logical_xor", "ge")
        pairs += ("copysign", "fmax", "hypot")
        return results | {name: getattr(torch, name)(y, y[:, None]) for name in pairs}

    check(functions, x, y)


def test_integers_and_truth_values_keep_their_types():
    def function(n, flags, x):
        whole = n // 3, n % 4, n**2, n.sum(1), n.cumsum(1), n.float() / 2, (3 * x).long()
        truths = flags & (n > 0), ~flags, flags.any(1), flags.all(), flags + flags, x.bool()
        return (
            whole,
            truths,
            x.argmax(1),
            x.min(0),
            F.one_hot(x.argmin(1), 5),
            x.masked_fill(flags, 2),
        )

    check(function, torch.randint(-20, 20, (3, 5)), torch.rand(3, 5) < 0.6, torch.randn(3, 5))


def test_indices_that_are_known_only_at_run_time():
    def function(x, at):
        rows = torch.arange(x.shape[0])
        written = x.clone()
        written[:, 1::2, 0] = x[:, :2, 1]
        written[written > 1] = -1
        picked = x[rows, at[:, 0]], x[rows[:, None], at, at - 3]
        picked += x[:, 0].scatter(1, at, 2.0), x[:, 0].scatter_add(1, at // 2, x[:, 1])
        return picked, x.gather(1, at[..., None].expand(-1, -1, 5)), written, x.topk(3), x.sort(1)

    check(function, torch.randn(3, 4, 6), torch.randint(4, (3, 2)), max_batch=5)
    check(
        lambda x, i: (x[i], x[None, :, i[0]], x[i[0], ..., i[1]], x[i, :, i]),
        torch.randn(4, 3, 4),
        torch.tensor([-1, 2]),
    )


def test_one_index_that_is_a_tensor_may_stand_anywhere():
    def function(x, i):
        written = x.clone()
        written[0, i], written[:, i, 1:3], written[..., i] = 7, x[:, 0, :2], x[..., 0]
        return written, x[[0, 2], i], x[None, 1, i, ::2], x[i, :, [1, 2]]

    check(function, torch.randn(3, 4, 5), torch.tensor(-2))


def test_convolutions_pools_and_their_norms():
    image = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(8, 8, (3, 1), groups=4, dilation=2), nn.GroupNorm(2, 8), nn.PReLU()),
        *(nn.AvgPool2d(2, 1, 1, count_include_pad=False), nn.AdaptiveAvgPool2d(1), nn.Flatten(2)),
        nn.Conv1d(8, 4, 2, padding=2, stride=2),
        nn.ConvTranspose1d(4, 6, 3, stride=3, padding=1, output_padding=1, groups=2, dilation=2),
    )
    image(torch.randn(4, 3, 13, 10))  # So that the batch norm has statistics.
    check(image.eval(), torch.randn(2, 3, 13, 10), max_batch=3)


def test_pools_whose_last_window_hangs_over_the_edge():
    def pools(x):
        shapes = (2, 2, 0), (3, 2, 1), (2, 3, 1), (10, 2, 0)
        means = [
            F.avg_pool2d(x, *shape, True, padded) for shape in shapes for padded in (True, False)
        ]
        cubes = F.avg_pool3d(x[:, None], 2), F.adaptive_max_pool3d(x[:, None], (1, 4, 12))
        return [F.max_pool2d(x, *shape, ceil_mode=True) for shape in shapes], means, cubes

    check(pools, torch.randn(2, 2, 9, 10))


def test_products_and_distances_along_a_size():
    def function(x):
        distances = [torch.cdist(x, x[:, :2] + 1, p) for p in (0, 1.5, 2, torch.inf)]
        return x.prod(1), x.prod(-1, True), (x > -1).prod(2), F.normalize(x, dim=-1), distances

    check(function, torch.randn(2, 3, 7), max_batch=3)


def test_a_transformer_takes_a_causal_mask_with_no_hint():
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval()
    x, mask = torch.randn(1, 3, 8), model.generate_square_subsequent_mask(3)
    check_same(
        mpk.from_torch(model, (x, x), {"tgt_mask": mask})(x, x, tgt_mask=mask),
        model(x, x, tgt_mask=mask),
    )


@pytest.mark.filterwarnings("ignore:.*weight_norm:FutureWarning")
def test_a_policy_with_hooks_on_its_weights_and_a_distribution():
    class Policy(nn.Sequential):
        def log_prob(self, x, scale=2):
            return torch.distributions.Normal(self(x), x.exp() * scale).log_prob(x)

    hooks = nn.utils.weight_norm, nn.utils.spectral_norm, lambda m: prune.identity(m, "bias")
    check(Policy(*(hook(nn.Linear(4, 4)) for hook in hooks)).eval().log_prob, torch.randn(2, 4))
    with pytest.raises(ValueError, match="scale"):
        torch.distributions.Normal(0, -1)


def test_a_recurrent_layer_has_its_batch_in_another_place():
    check(nn.LSTM(5, 8, 2, batch_first=True), torch.randn(2, 2, 5), max_batch=4)


def test_attention_with_groups_and_masks():
    def function(q, k, mask):
        attend = F.scaled_dot_product_attention
        return attend(q, k, k[..., :5], mask, enable_gqa=True), attend(
            k, k, k, is_causal=True, scale=1
        )

    mask = torch.rand(2, 1, 3, 7) < 0.5
    mask[0, 0, 0] = False
    check(function, torch.randn(2, 4, 3, 8), torch.randn(2, 2, 7, 8), mask, max_batch=2)


def test_an_example_that_is_given_twice_makes_two_inputs():
    x, y = torch.randn(2, 4)
    check_same(mpk.from_torch(lambda a, b: a - 2 * b, (x, x))(x, y), x - 2 * y)


def test_a_module_that_was_made_in_inference_mode():
    with torch.inference_mode():
        module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.LayerNorm(4)).eval()
    check(module, torch.randn(2, 3))


class Average(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(4))
        self.register_buffer("x", torch.ones(4))  # An input has this name too.
        self.register_buffer("last", torch.zeros(3, 4))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x, *, rate=0.5):
        before = self.x.clone()
        self.x.lerp_(x * self.gain.exp(), rate)
        self.last.index_copy_(0, self.calls[None] % 3, x[None])
        self.last[self.calls % 2] *= 2
        self.calls += 1
        x.neg_()
        return {"before": before, "sum": self.last.sum(0), "calls": self.calls + 0, "rate": rate}


def test_a_method_keeps_the_buffers_of_its_module():
    program = mpk.from_torch(Average().forward, torch.randn(4))
    assert [program(torch.randn(4))["calls"] for _ in range(2)] == [1, 2]


def test_buffers_become_state_and_constants_are_folded():
    module = Average()
    program = mpk.from_torch(module, torch.randn(4), {"rate": 0.25})
    assert [tensor.name for tensor in program.state] == ["calls", "last", "x"]
    assert "gain" not in [tensor.name for tensor in program.weights]
    for x in torch.randn(5, 4):
        given = x.clone()
        check_same(program(given, rate=0.25), module(x, rate=0.25))
        check_same(given, x)
    with pytest.raises(mpk.InputError, match=r'"rate" was compiled as 0\.25'):
        program(x, rate=0.5)


def test_a_saved_program_runs_without_python(tmp_path):
    module, x = nn.Sequential(nn.Linear(5, 19), nn.Softmax(-1)), torch.randn(3, 5)
    program = check(module, x)
    expected = module(x).detach()
    nn.init.zeros_(module[0].weight)
    program.save(tmp_path)
    weights = load_file(tmp_path / "weights.safetensors")
    assert set(weights) == {"0.weight", "0.bias"}
    save_file(weights | {"input": x.numpy()}, tmp_path / "in")
    for source in ("graph.plan", "graph.json"):
        files = [tmp_path / source, "--tensors", tmp_path / "in", "--save", tmp_path / "out"]
        subprocess.run([Path(mpk.__file__).parent / "bin/mpk-run", *files], check=True)
        check_same(torch.from_numpy(load_file(tmp_path / "out")["output.0"]), expected)


@pytest.mark.parametrize("way", ["from_torch", "compile"])
def test_all_unsupported_ops_are_listed_with_their_lines(way, installed):
    class Module(nn.Module):
        def forward(self, x):
            y = torch.linalg.cholesky(x)
            return torch.lgamma(y + 1), F.dropout(x)

    with pytest.raises(mpk.InputError) as caught:
        if way == "compile":
            torch.compile(Module(), backend="mpk")(torch.eye(3))
        else:
            mpk.from_torch(Module(), torch.eye(3))
    for pattern in (
        r"cholesky.*test_from_torch.py:\d+: y = torch.linalg.cholesky\(x\)",
        r"lgamma.*test_from_torch.py:\d+",
        r"dropout.*call eval\(\)",
    ):
        caught.match(pattern)


class Forgetful(nn.Module):
    h = None

    def forward(self, x):
        self.h = x if self.h is None else self.h + x
        return self.h


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (lambda x: x - x.mean(0), "mixes the items"),
        (lambda x: x.flip(0), "mixes the items"),
        (lambda x: x + torch.arange(x.shape[0]).flip(0)[:, None], "mixes the items"),
        (lambda x: x @ x.T, "mixes the items"),
        (lambda x: x / x.shape[0], "depend on the size of the batch"),
        (lambda x: x.double(), r"test_from_torch.py:\d+.*float64"),
        (lambda x: x.long() % 2**31, "integer past"),
        (lambda x: x.to(torch.uint8) + 1, "wrap around"),
        (lambda x: x if x.sum() > 0 else -x, "cannot trace"),
        (lambda x: F.scaled_dot_product_attention(*[x[:, None].repeat(1, 1, 65)] * 3), "its heads"),
        (lambda x: x.view(len(x), 2, 2), r"write x\.shape\[0\] for len"),
        (nn.LazyLinear(2), "call it once first"),
        (Forgetful(), r"assigns self\.h.*register_buffer"),
    ],
)
def test_what_would_differ_is_refused(module, message):
    with pytest.raises(mpk.InputError, match=message):
        mpk.from_torch(module, torch.randn(3, 4), max_batch=4)


def test_a_bad_call_is_named():
    ids = torch.ones(2, 3, dtype=torch.long)
    program = check(nn.Embedding(7, 8), ids, max_batch=4)
    for value, message in (
        (ids.float(), "must be torch.int64"),
        (ids[:, :2], r"must be torch.int64 \[2, 3\]"),
        (ids.repeat(3, 1), "has 6 items, but max_batch is 4"),
        (ids << 32, "integer past"),
        (ids.numpy(), "must be a tensor"),
    ):
        with pytest.raises(mpk.InputError, match=message):
            program(value)
    with pytest.raises(mpk.InputError, match="give input as the example did; by name: none"):
        program(input=ids)
    with pytest.raises(mpk.RunError, match="out of range"):
        program(ids * 7)
        program.synchronize()


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Gives a checkout the entry points that pip would write."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    folder = tmp_path / "mpk-0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Name: mpk\n")
    lines = [f"{name} = {path}" for name, path in groups["torch_dynamo_backends"].items()]
    (folder / "entry_points.txt").write_text("\n".join(["[torch_dynamo_backends]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)


def test_torch_compile_follows_shapes_parameters_and_buffers(installed, monkeypatch):
    from mpk._torch import backend

    made = []
    monkeypatch.setattr(
        backend,
        "TorchProgram",
        lambda *given, make=backend.TorchProgram: made.append(1) or make(*given),
    )

    class Counter(nn.Linear):
        def forward(self, x):
            self.calls.add_(1)
            return super().forward(x).relu() + self.calls

    modules = [Counter(5, 7).to(DEVICE) for _ in range(2)]
    for module in modules:
        module.register_buffer("calls", torch.zeros((), device=DEVICE))
    compiled = [
        torch.compile(each, backend="mpk", fullgraph=True, dynamic=True) for each in modules
    ]

    def check_call(which, rows):
        module, x = modules[which], torch.randn(rows, 5, device=DEVICE)
        expected = F.linear(x, module.weight, module.bias).relu() + module.calls + 1
        check_same(result := compiled[which](x), expected)
        return result

    for which, rows in [(0, 2), (1, 2), (0, 3), (0, 2), (1, 2)]:
        check_call(which, rows)
    assert (len(made), modules[0].calls) == (3, 3)
    nn.init.ones_(modules[0].weight)
    with pytest.raises(mpk.InputError, match="no gradients"):
        check_call(0, 2).sum().backward()


def test_torch_compile_follows_a_float_that_varies(installed):
    compiled = torch.compile(lambda x, factor: x * factor, backend="mpk", fullgraph=True)
    x = torch.randn(3, device=DEVICE)
    for factor in (1.0, 2.0, 0.3):
        check_same(compiled(x, factor), x * factor)
