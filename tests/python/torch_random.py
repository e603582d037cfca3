"""Seeded random modules of views, broadcasts, reductions and products."""

import math
import random

import torch
import torch.nn.functional as F
from torch import nn

SIZES = (1, 2, 3, 5, 8, 16, 19, 24, 64)
MOST_ELEMENTS = 20_000
# Each is continuous, so that a rounding error stays small.
UNARY = (
    *(torch.tanh, torch.sigmoid, torch.relu, torch.abs, torch.sin, torch.neg, torch.atan, F.gelu),
    *(F.silu, F.softplus, F.elu, F.leaky_relu, F.hardswish, F.mish),
    lambda x: x.clamp(-0.5, 1),
    lambda x: (x * x + 1).rsqrt(),
    lambda x: (x.abs() + 1).log(),
    lambda x: 1.5 - x / 3,
)
BINARY = (
    *(torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum),
    lambda x, y: x / (y.abs() + 1),
    lambda x, y: torch.where(x > y, x - y, (y - x) / 2),
)
REDUCTIONS = (torch.sum, torch.mean, torch.amax, torch.amin, torch.logsumexp)


class RandomModule(nn.Module):
    """Each step is a function of earlier values. With a batch, the first size is left alone."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.random = random.Random(seed)
        self.batch = self.random.choice((1, 1, 3, 4))
        self.first = int(self.batch > 1)
        self.held = nn.ParameterList()
        shape = [self.size() for _ in range(self.random.randint(1, 3))]
        while math.prod(shape) * self.batch > MOST_ELEMENTS:
            shape[shape.index(max(shape))] //= 2
        shapes = [[self.batch] * self.first + own for own in (shape, self.stretchable(shape))]
        self.inputs = tuple(map(torch.randn, shapes))
        self.steps, values = [], list(self.inputs)
        for _ in range(self.random.randint(4, 14)):
            self.add_step(values)
        self.results = sorted({len(values) - 1, self.random.randrange(len(values))})

    def forward(self, x, y):
        values = [x, y]
        for step, source in self.steps:
            values.append(step(self, values[source], values))
        return tuple(values[i] for i in self.results)

    def add_step(self, values):
        kinds = (self.unary, self.binary, self.binary, self.view, self.view, self.view)
        kinds += (self.reduction, self.normalised, self.linear, self.product, self.joined)
        while True:
            source = max(len(values) - 1 - int(self.random.expovariate(1)), 0)
            step = self.random.choice(kinds)(values[source], values)
            result = step(self, values[source], values).detach()
            is_small = result.numel() <= MOST_ELEMENTS and result.abs().max() < 30
            if is_small and self.first < result.dim() <= 5:
                self.steps.append((step, source))
                values.append(result)
                return

    def size(self):
        return self.random.choice(SIZES)

    def dim(self, x):
        return self.random.randrange(self.first, x.dim())

    def stretchable(self, shape):
        return [self.random.choice((1, size, size)) for size in shape]

    def parameter(self, *shape, scale=1):
        self.held.append(torch.randn(shape) * scale)
        return len(self.held) - 1

    def unary(self, x, values):
        function = self.random.choice(UNARY)
        return lambda m, x, values: function(x)

    def binary(self, x, values):
        function = self.random.choice(BINARY)

        def fits(y):
            pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
            return all(a == b or 1 in (a, b) for a, b in pairs) and (
                not self.first or x.dim() == y.dim()
            )

        if self.random.random() < 0.7:
            other = self.random.choice([i for i, y in enumerate(values) if fits(y)])
            return lambda m, x, values: function(x, values[other])
        held = self.parameter(*self.stretchable(x.shape[self.dim(x) :]))
        return lambda m, x, values: function(m.held[held], x)

    def view(self, x, values):
        dim, other = self.dim(x), self.dim(x)
        size = x.shape[dim]
        start, step = self.random.randrange(size), self.random.choice((1, 1, 2, 3))
        part = self.random.choice([n for n in range(1, size + 1) if size % n == 0])
        order = [*range(self.first)]
        order += self.random.sample(range(self.first, x.dim()), x.dim() - self.first)
        places = torch.randint(size, (self.size(),))
        function = self.random.choice(
            (
                lambda x: x.transpose(dim, other),
                lambda x: x.permute(order),
                lambda x: x[(slice(None),) * dim + (slice(start, None, step),)],
                lambda x: x.select(dim, start),
                lambda x: x.unflatten(dim, (part, -1)),
                lambda x: x.flatten(min(dim, other), max(dim, other)),
                lambda x: x.flatten(dim).unflatten(dim, (-1, part)),
                lambda x: x.unsqueeze(dim).expand(*x.shape[:dim], 3, *x.shape[dim:]),
                lambda x: x.split(part, dim)[start // part],
                lambda x: x.flip(dim),
                lambda x: x.roll(start, dim),
                lambda x: x.unfold(dim, part, step),
                lambda x: x.index_select(dim, places),
                lambda x: F.pad(x, (step, 1), value=0.5),
            )
        )
        return lambda m, x, values: function(x)

    def reduction(self, x, values):
        function, keeps = self.random.choice(REDUCTIONS), self.random.random() < 0.6
        dims = sorted({self.dim(x) for _ in range(self.random.choice((1, 1, 2)))})
        return lambda m, x, values: function(x, dims, keeps)

    def normalised(self, x, values):
        dim = self.dim(x)
        function = self.random.choice(
            (
                lambda x: x.softmax(dim),
                lambda x: x.log_softmax(dim),
                lambda x: x.cumsum(dim) / x.shape[dim],
                lambda x: F.layer_norm(x, x.shape[dim:], eps=0.1),
                lambda x: F.rms_norm(x, x.shape[dim:], eps=0.1),
            )
        )
        return lambda m, x, values: function(x)

    def linear(self, x, values):
        width = self.size()
        weight = self.parameter(width, x.shape[-1], scale=x.shape[-1] ** -0.5)
        bias = self.parameter(width)
        if self.random.random() < 0.3:
            return lambda m, x, values: x @ m.held[weight].T
        return lambda m, x, values: F.linear(x, m.held[weight], m.held[bias])

    def product(self, x, values):
        if x.dim() < self.first + 2 or max(x.shape[-2:]) > 256:
            return self.unary(x, values)
        if self.random.random() < 0.5:
            return lambda m, x, values: x @ x.mT / x.shape[-1]
        causal = self.random.random() < 0.5
        return lambda m, x, values: F.scaled_dot_product_attention(x, x.sin(), x, is_causal=causal)

    def joined(self, x, values):
        dim = self.dim(x)

        def others(y):
            return y.dim(), y.shape[:dim], y.shape[dim + 1 :]

        fitting = [i for i, y in enumerate(values) if others(y) == others(x)]
        parts = self.random.choices(fitting, k=self.random.randint(1, 3))
        return lambda m, x, values: torch.cat([x, *(values[i] for i in parts)], dim)
