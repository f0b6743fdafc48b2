"""Seeded random graphs, for the combinations of fusion and indexing that nobody thought to write.

PORTFIRE_SEEDS=100:200 tries other archives. A failure prints the graphs as Python.
"""

import math
import os
import random
import re

import pytest
import torch

from harness import export

SEEDS = range(*map(int, os.environ.get("PORTFIRE_SEEDS", "0:6").split(":")))
GRAPHS_PER_ARCHIVE = 4
STEPS = 12
SIZES = [1, 2, 3, 4, 5, 8, 12, 17, 33]
MOST_ELEMENTS = 20_000

# Each maker writes an expression on `x`, whose shape is `shape`. It may write one that PyTorch
# rejects, which is dropped. `operand(shape)` names a tensor of a shape.


def view(rng, shape, operand):
    rank = len(shape)
    axis = rng.randrange(rank)
    start = rng.randrange(shape[axis])
    leading = ":, " * axis
    factor = rng.choice([n for n in range(1, 9) if math.prod(shape) % n == 0])
    return rng.choice(
        [
            f"x.permute({rng.sample(range(rank), rank)})",
            f"x[{leading}{start // 2}::{rng.randint(1, 3)}]",
            f"x.narrow({axis}, {start}, {rng.randint(1, shape[axis] - start)})",
            f"x.select({axis}, {start})",
            f"x.reshape({rng.sample([factor, -1], 2)})",
            f"x.flatten({axis})",
            f"x.unflatten({axis}, ({factor}, -1))",
            f"x.unsqueeze({axis}).expand({[*shape[:axis], 3, *shape[axis:]]})",
            f"x.chunk(2, {axis})[-1]",
            f"x.flip({axis})",
            f"x.roll({start}, {axis})",
        ]
    )


def pointwise(rng, shape, operand):
    """Only continuous functions: at a jump, rounding alone could change the answer."""
    if rng.random() < 0.4:
        return rng.choice(["x.relu()", "x.tanh()", "x.sigmoid()", "x.abs()", "1 - x * 0.5"])
    y = operand([rng.choice([n, n, 1]) for n in shape[rng.randrange(len(shape)) :]])
    return rng.choice([f"x + {y}", f"{y}.sin() - x", f"x * {y}", f"torch.maximum(x, {y})"])


def reduction(rng, shape, operand):
    axes = rng.sample(range(len(shape)), rng.randint(1, min(2, len(shape))))
    name = rng.choice(["sum", "mean", "amax"])
    return rng.choice(
        [
            f"x.{name}({axes}, keepdim={rng.random() < 0.5})",
            f"x + x.{name}({axes}, keepdim=True)",
            f"x.softmax({axes[0]})",
            f"x.cumsum({axes[0]})",
        ]
    )


def product(rng, shape, operand):
    batch = rng.choice([[], shape[:-2]])
    if len(shape) > 1 and rng.random() < 0.4:
        return f"{operand([*batch, rng.choice(SIZES), shape[-2]])} @ x"
    return f"x @ {operand([*batch, shape[-1], rng.choice(SIZES)])}"


def join(rng, shape, operand):
    axis = rng.randrange(len(shape))
    other = [*shape[:axis], rng.choice(SIZES), *shape[axis + 1 :]]
    return rng.choice(
        [
            f"torch.cat([x, {operand(other)}], {axis})",
            f"torch.cat([{operand(shape)}, -x, x], {axis})",
            f"torch.stack([x, {operand(shape)}], {axis})",
            f"torch.nn.functional.pad(x, {[rng.randint(0, 2) for _ in range(2 + 2 * axis)]})",
        ]
    )


MAKERS = [view] * 4 + [pointwise] * 3 + [reduction, product, join]


class Graph(torch.nn.Module):
    """Lines of Python over inputs, weights and earlier values, each tried in eager first."""

    def __init__(self, rng):
        super().__init__()
        self.rng = rng
        self.lines = {}
        self.weights = torch.nn.ParameterDict()
        self.values = {"x000": torch.randn(rng.choices(SIZES[:-1], k=rng.randint(2, 3)))}
        while len(self.lines) < STEPS:
            self.try_step()

        used = " ".join(self.lines.values())
        self.inputs = {n: v for n, v in self.values.items() if n[0] == "x" and n in used}
        self.weights.update({n: v for n, v in self.values.items() if n[0] == "w" and n in used})
        self.outputs = [name for name in self.lines if name not in used or rng.random() < 0.1]
        del self.values, self.rng

    def operand(self, shape):
        fitting = [name for name, value in self.values.items() if list(value.shape) == shape]
        if fitting and self.rng.random() < 0.7:
            return self.rng.choice(fitting)
        name = f"{self.rng.choice('xw')}{len(self.values):03}"
        self.values[name] = torch.randn(shape)
        return name

    def try_step(self):
        source = self.rng.choice(["x000", *self.lines][-2:])
        text = self.rng.choice(MAKERS)(self.rng, list(self.values[source].shape), self.operand)
        line = re.sub(r"\bx\b", source, text)
        try:
            value = eval(line, {"torch": torch}, self.values)
        except RuntimeError:
            return
        # Large values would make sin and softmax magnify rounding past the tolerance.
        if 1 <= value.dim() <= 5 and value.numel() <= MOST_ELEMENTS and value.abs().max() < 30:
            name = f"v{len(self.lines):03}"
            self.lines[name], self.values[name] = line, value

    def forward(self, inputs):
        values = {**inputs, **self.weights}
        for name, line in self.lines.items():
            values[name] = eval(line, {"torch": torch}, values)
        return {name: values[name] for name in self.outputs}

    def listing(self):
        tensors = {**self.inputs, **self.weights}
        given = {name: f"torch.randn({list(value.shape)})" for name, value in tensors.items()}
        return "\n".join(f"{name} = {line}" for name, line in {**given, **self.lines}.items())


class Graphs(torch.nn.ModuleList):
    def forward(self, inputs):
        return [graph(own) for graph, own in zip(self, inputs, strict=True)]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs(seed):
    rng = random.Random(seed)
    graphs = Graphs(Graph(rng) for _ in range(GRAPHS_PER_ARCHIVE))
    for k, graph in enumerate(graphs):
        print(f"# graph [{k}]\n{graph.listing()}")
    program = export(graphs, [graph.inputs for graph in graphs], decompose=seed % 3 == 2)
    program.check("--schedule", "gpu" if seed % 2 else "cpu")
