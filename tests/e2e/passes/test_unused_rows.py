"""Rows that a slice throws away are not computed, and the others keep their values.

PORTFIRE_SLICED_PROGRAMS sets how many random programs are tried.
"""

import json
import os
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from harness import check, export, portfire

x = torch.randn


def flops(program, *flags):
    trace = program.path.with_suffix(".json")
    feed = program.write_feed(program.sample)
    portfire("bench", program.path, "-i", feed, "--runs", 1, "--trace", trace, *flags)
    return sum(event["args"]["flops"] for event in json.loads(trace.read_text())["traceEvents"])


class OneToken(nn.Module):
    def __init__(self, position):
        super().__init__()
        self.position = position
        self.layer = nn.TransformerEncoderLayer(32, 2, 256, batch_first=True)

    def forward(self, tokens):
        return self.layer(tokens)[:, self.position]


@pytest.mark.parametrize(("position", "dynamic"), [(0, False), (-1, True)])
def test_a_layer_is_computed_for_the_token_that_is_kept(position, dynamic):
    shapes = ({0: Dim("batch"), 1: Dim("tokens", min=2)},) if dynamic else None
    program = export(OneToken(position), x(3, 20, 32), dynamic_shapes=shapes)
    feeds = [(x(3, 20, 32),), (x(1, 2, 32),), (x(2, 37, 32),)] if dynamic else None
    program.check(feeds=feeds).check("--schedule", "gpu", feeds=feeds)
    assert flops(program) < flops(program, "--passes", "none") / 3


def test_rows_that_something_else_needs_are_still_computed():
    def program(a, w, mask):
        attend = F.scaled_dot_product_attention
        whole, twice, mixed, keys = a @ w, a.sin() @ w, a.cos() @ w, a.tanh() @ w
        return {
            "also an output": (whole, whole.exp()[:, 1]),
            "two slices": (twice[:, 0], twice[:, 1]),
            "summed over": mixed.softmax(1)[:, 2],
            "its own keys": attend(keys, keys, keys)[:, 3],
            "causal": attend(a, a, a, is_causal=True)[:, 3],
            "masked": attend(a, a, a, attn_mask=mask)[:, 2:4],
            "broadcast": ((a[:, :1] @ w) * a)[:, 4],
        }

    check(program, x(2, 6, 8), x(8, 8), x(6, 6))


def random_strand(rng, a, weights):
    def product(a):
        return a @ weights[: a.shape[-1], : rng.choice([2, 4, 6])] if a.shape[-1] <= 48 else a

    def regrouped(a):
        left, shape = a.numel(), []
        while len(shape) < rng.randint(1, 3):
            shape.append(rng.choice([d for d in (1, 2, 3, 4, 6) if not left % d]))
            left //= shape[-1]
        return a.reshape(*shape, left)

    steps = [
        product,
        regrouped,
        lambda a: a.permute(rng.sample(range(a.dim()), a.dim())),
        lambda a: a.tanh() + a,
        lambda a: a - a.amax(rng.randrange(a.dim()), keepdim=True),
        lambda a: a.sum(rng.randrange(a.dim())) if a.dim() > 2 else a,
        lambda a: a.expand(2, *a.shape) * weights[0, 0] if a.dim() < 4 else a,
    ]
    a = product(a)
    for step in rng.choices(steps, k=rng.randint(1, 4)):
        a = step(a)
    dim = rng.randrange(a.dim())
    length = rng.randint(1, max(a.shape[dim] // 2, 1))
    return a.narrow(dim, rng.randint(0, a.shape[dim] - length), length)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PORTFIRE_SLICED_PROGRAMS", "2"))))
def test_random_paths_from_a_product_to_a_slice(seed):
    def program(inputs, weights):
        rng = random.Random(seed)
        return [random_strand(rng, a, weights) for a in inputs]

    check(program, [x(4, 6, 4) for _ in range(16)], x(48, 6))
