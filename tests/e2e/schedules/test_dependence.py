"""An output depends only on the inputs that it depends on in eager.

Each family of kernels gets one huge or non-finite element in each of its inputs. What eager leaves
unchanged must then stay so, judged at the scale of the ordinary outputs, not of the planted one.
PORTFIRE_SEEDS=100:110 tries more places.
"""

import math
import os
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import portfire
from harness import difference, export

pytestmark = pytest.mark.usefixtures("built_library")

SEEDS = range(*map(int, os.environ.get("PORTFIRE_SEEDS", "0:6").split(":")))
PLANTED = [-9999.0, -1e9, 1e30, math.inf, -math.inf, math.nan]
x = torch.randn


def attend(q, k, v, **options):
    return F.scaled_dot_product_attention(q, k, v, **options)


def convolutions():
    return {
        "winograd": (nn.Conv2d(64, 64, 3, padding=1), x(1, 64, 30, 27)),
        "strided": (nn.Conv2d(5, 21, 3, stride=2, dilation=2), x(2, 5, 17, 15)),
        "depthwise": (nn.Conv2d(19, 19, 3, padding=1, groups=19), x(1, 19, 11, 18)),
        "transposed": (nn.ConvTranspose2d(8, 17, 4, 2, 1), x(1, 8, 7, 6)),
        "transposed by an input": (
            lambda a, w: F.conv_transpose2d(a, w, None, (2, 3), 1, 1),
            *(x(2, 9, 5, 4), x(9, 3, 3, 4)),
        ),
        "dilated and transposed": (
            lambda a, w: F.conv_transpose1d(a, w, None, 3, 2, 2, 2, 2),
            *(x(2, 4, 9), x(4, 3, 5)),
        ),
        "pool": (lambda a: F.max_pool2d(a, 3, 2, 1) + F.avg_pool2d(a, 3, 2, 1), x(1, 18, 13, 11)),
    }


def products():
    values = x(1, 2, 70, 16)  # which hidden ones eager multiplies with 0 depends on its blocks
    return {
        "linear": (nn.Linear(70, 45), x(37, 70)),
        "one row": (torch.matmul, x(1, 300), x(300, 45)),
        "batched": (torch.bmm, x(3, 19, 35), x(3, 35, 21)),
        "attention": (attend, x(1, 2, 37, 16), x(1, 2, 45, 16), x(1, 2, 45, 16)),
        "causal": (
            lambda q, k: attend(q, k, values, is_causal=True),
            *(x(1, 2, 70, 16), x(1, 2, 70, 16)),
        ),
        "decoding": (attend, x(2, 2, 1, 16), x(2, 2, 70, 16), x(2, 2, 70, 16)),
    }


def rows():
    index = torch.tensor([3, 0, 3, 7, 1])
    return {
        "norm": (lambda a: F.layer_norm(a, [77]), x(9, 77)),
        "softmax": (lambda a: a.softmax(-1), x(9, 77)),
        "sums": (lambda a: torch.cat([a.sum(0), a.sum(1), a.amax(1)]), x(35, 77)),
        "transpose": (lambda a: a.t().contiguous() + 1, x(35, 77)),
        "scan": (lambda a: a.cumsum(1), x(3, 700)),
        "sort": (lambda a: a.sort().values, x(5, 70)),
        "scatter": (lambda a, b: a.index_add(0, index, b), x(9, 20), x(5, 20)),
        "bags": (lambda a: F.embedding_bag(index, a, index.new_tensor([0, 2, 2])), x(9, 20)),
        "greatest in bags": (
            lambda a: F.embedding_bag(index, a, index.new_tensor([0, 2, 2]), mode="max"),
            x(9, 4),
        ),
        "gradient": (lambda a: torch.gradient(a, dim=1)[0], x(3, 9)),
        "resize": (lambda a: F.interpolate(a, (9, 11), mode="bilinear"), x(1, 2, 5, 7)),
    }


def narrow_dtypes():
    codes = torch.randint(-8, 8, (48, 128), dtype=torch.int8)
    scales = torch.rand(48, 4, 1)

    def half(*shape):
        return x(shape).half()

    return {
        "float16": (torch.matmul, half(70, 96), half(96, 50)),
        "bfloat16": (nn.Linear(96, 50).bfloat16(), x(70, 96).bfloat16()),
        "convolution": (nn.Conv2d(16, 32, 3, padding=1).half(), half(1, 16, 12, 11)),
        "attention": (attend, *(half(1, 2, 70, 32) for _ in range(3))),
        "quantised": (
            lambda a: F.linear(a, (codes.view(48, 4, 32) * scales).view(48, 128)),
            x(9, 128),
        ),
    }


def long_runs():
    seen = (torch.arange(200) < 150) & (torch.rand(40, 200) < 0.8)
    values, lengths = x(1, 2, 200, 16), torch.tensor([0, 700, 1, 299])
    return {
        "masked": (
            lambda q, k: attend(q, k[:, :, :150], values[:, :, :150], attn_mask=seen[:, :150]),
            *(x(1, 2, 40, 16), x(1, 2, 200, 16)),
        ),
        "grouped heads": (
            lambda q, k, v: attend(q, k, v, enable_gqa=True),
            *(x(1, 4, 1, 16), x(1, 2, 900, 16), x(1, 2, 900, 16)),
        ),
        "deep": (torch.matmul, x(5, 5000), x(5000, 6)),
        "scan": (lambda a: a.cumsum(1), x(2, 40_000)),
        "running maximum": (lambda a: a.cummax(1).values, x(2, 3000)),
        "top": (lambda a: a.topk(5).values, x(3, 9000)),
        "segments": (lambda a: torch.segment_reduce(a, "sum", lengths=lengths), x(1000, 3)),
        "fourier": (lambda a: torch.fft.rfft(a).abs(), x(5, 60)),
    }


class Families(nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases
        self.layers = nn.ModuleList(c[0] for c in cases.values() if isinstance(c[0], nn.Module))

    def forward(self, inputs):
        return {name: case[0](*inputs[name]) for name, case in self.cases.items()}


def planted(inputs, value, places):
    """In one of the tensors."""
    copies = [tensor.clone() for tensor in inputs]
    chosen = places.choice(copies)
    chosen.view(-1)[places.randrange(chosen.numel())] = torch.tensor(value)
    return copies


QUICK = {(convolutions, "cpu"), (products, "gpu"), (rows, "cpu")}
TRIALS = [
    pytest.param(cases, family, marks=[] if (cases, family) in QUICK else pytest.mark.full)
    for cases in (convolutions, products, rows, narrow_dtypes, long_runs)
    for family in ("cpu", "gpu")
]


@pytest.mark.parametrize(("cases", "family"), TRIALS)
@torch.no_grad()
def test_a_planted_element_changes_only_what_it_does_in_eager(cases, family):
    module = Families(cases())
    clean = {name: list(case[1:]) for name, case in module.cases.items()}
    program = portfire.load(export(module, clean).path, schedule=family)
    before, faults = module(clean), []
    for seed in SEEDS:
        places = random.Random(seed)
        for value in PLANTED:
            inputs = {name: planted(tensors, value, places) for name, tensors in clean.items()}
            got = program(inputs)
            for name, want in module(inputs).items():
                same = want == before[name]
                if fault := difference(got[name][same], want[same]):
                    faults.append(f"{name}, seed {seed}, {value}: {fault}")
    assert not faults, "\n".join(faults)


@pytest.mark.full
@pytest.mark.parametrize("cases", [convolutions, products, rows])
def test_an_empty_batch_gives_an_empty_result(cases, schedule):
    fixed = {"one row", "batched", "attention", "causal", "decoding", "sums", "scatter", "gradient"}
    chosen = {k: case for k, case in cases().items() if k not in fixed and "bags" not in k}
    feeds = [
        ({k: [x(count, *case[1].shape[1:]), *case[2:]] for k, case in chosen.items()},)
        for count in (3, 0, 1)
    ]
    dims = {k: [{0: torch.export.Dim.AUTO}, *[None] * len(case[2:])] for k, case in chosen.items()}
    export(Families(chosen), *feeds[0], dynamic_shapes=(dims,)).check(*schedule, feeds=feeds)


class Raster(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.units, self.masked = (nn.Conv2d(64, 64, 3, padding=1) for _ in range(3))
        self.units.weight.data[:, 0] *= 1e-7
        self.masked.weight.data[..., 2] = 0
        self.up = nn.ConvTranspose2d(64, 2, 4, 2)
        self.up.weight.data[5, 1, 3, 0] = math.inf

    def forward(self, a):
        in_other_units = torch.cat([1e7 + a[:, :1] * 0, a[:, 1:]], 1)
        valid = self.dense(a)[..., :22], self.units(in_other_units)[..., :22]
        return *valid, self.masked(a)[..., :23], self.up(a[..., :3, :3]), self.dense(a)


def test_a_raster_with_no_data_keeps_its_valid_part():
    feeds = [(x(1, 64, 28, 28).index_fill(3, torch.arange(23, 28), v),) for v in (-9999, -1e9)]
    export(Raster(), *feeds[0]).check("--schedule", "cpu", feeds=feeds)
