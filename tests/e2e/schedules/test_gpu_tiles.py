"""Matmul, convolution and attention in the simulator: each matrix instruction with each way to load
an operand, and the bank conflicts and uncoalesced accesses that it counts."""

import functools
import json
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from harness import COMMAND, compare, export

pytestmark = pytest.mark.rocm
attention = F.scaled_dot_product_attention
TARGETS = ["gfx90a", "gfx950", "gfx1030", "gfx1100", "gfx1201", "sm_90"]
DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float32": torch.float32}


def simulate(monkeypatch, target, units):
    root, folder = ("CUDA_PATH", "cuda") if target.startswith("sm_") else ("ROCM_PATH", "rocm")
    monkeypatch.setenv(root, str(COMMAND.parent / "tests" / folder))
    monkeypatch.setenv("HIP_STAND_IN_TARGET", target)
    monkeypatch.setenv("HIP_STAND_IN_UNITS", str(units))


def counts_of(program, monkeypatch, tmp_path):
    """Checks the program, and gives each launch's counts under the kind of its kernel."""
    monkeypatch.setenv("HIP_STAND_IN_COUNTS", str(tmp_path / "counts"))
    program.check("--device", "hip")
    launches = map(json.loads, (tmp_path / "counts").read_text().splitlines())
    return [(launch["kernel"].rsplit("_", 1)[0], launch) for launch in launches]


def cases(*quick):
    """Each target with each dtype that it has its own instructions for."""
    every = [(target, "float16") for target in TARGETS]
    every += [("gfx950", "bfloat16"), ("sm_90", "bfloat16")]
    every += [(target, "float32") for target in ("gfx90a", "gfx1100", "sm_90")]
    return [pytest.param(*case, marks=() if case in quick else pytest.mark.full) for case in every]


def normal(dtype, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape).to(dtype) / 2 for shape in shapes]


class MainKernels(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(160, 256)
        self.convolution = nn.Conv2d(32, 64, 3, padding=1)

    def forward(self, x, y, image, q, k, cache):
        return {
            "linear": self.linear(x),
            "transposed": y.T @ y,
            "convolution": self.convolution(image.permute(0, 3, 1, 2)).permute(0, 2, 3, 1),
            "attention": attention(q, k, k, is_causal=True),
            "decoding": attention(q[:, :, :1], cache, cache),
        }


@functools.cache
def main_kernels(dtype):
    shapes = (256, 160), (96, 128), (2, 8, 8, 32), *[(1, 1, n, 64) for n in (192, 192, 512)]
    return export(MainKernels().to(dtype), *normal(dtype, *shapes))


@pytest.mark.parametrize(("target", "dtype"), cases(("gfx90a", "float16"), ("sm_90", "float16")))
def test_no_conflicts_and_nothing_uncoalesced(target, dtype, monkeypatch, tmp_path):
    simulate(monkeypatch, target, units=1)
    launches = counts_of(main_kernels(DTYPES[dtype]), monkeypatch, tmp_path)
    tiled = {"matmul", "convolution", "attention"}
    assert {kind for kind, _ in launches} >= tiled | {"decoding"}
    for kind, counts in launches:
        assert counts["global"] > 0, counts
        assert counts["uncoalesced"] == 0, counts
        assert kind not in tiled or (counts["local"] > 0 and counts["conflicts"] == 0), counts


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.unpadded = nn.Conv2d(16, 40, 3)
        self.padded = nn.Conv2d(40, 24, 3, stride=2, padding=1)
        self.pointwise = nn.Conv2d(16, 20, 1)
        self.register_buffer("quantised", torch.randint(-100, 100, (50, 104), dtype=torch.int8))
        self.register_buffer("scales", torch.rand(50, 1) / 50)

    def forward(self, a, b, odd, tall, deep, image):
        return {
            "tails": a @ b,
            "both across": b.T @ a.T,
            "rows across": a.T @ a,
            "odd": odd @ odd.T[:, 1:],
            "odd across": odd.T @ odd,
            "bands": tall @ tall[:150].T,
            "split": deep @ deep.T,
            "unpacked": a @ (self.quantised.to(a.dtype) * self.scales).T,
            "convolutions": self.padded(self.unpadded(image)),
            "pointwise": self.pointwise(image),
        }


@functools.cache
def products(dtype):
    shapes = (136, 104), (104, 72), (35, 37), (170, 8), (8, 2056), (2, 16, 10, 12)
    return export(Products().to(dtype), *normal(dtype, *shapes))


@pytest.mark.full
@pytest.mark.parametrize("units", [1, 300])
@pytest.mark.parametrize(("target", "dtype"), cases())
def test_products(target, dtype, units, monkeypatch):
    simulate(monkeypatch, target, units)
    products(DTYPES[dtype]).check("--device", "hip")


@functools.cache
def attentions(dtype):
    def function(q, k, across, wide, cache, mask):
        short = cache[:, :, :70]
        return {
            "grouped and causal": attention(q, k, k, is_causal=True, enable_gqa=True),
            "across": attention(q[:, :1], across.mT, across.mT),
            "wide": attention(wide, wide, wide),
            "masked": attention(q[:, :, :20, :19], short[..., :19], short, mask, enable_gqa=True),
            "split": attention(q[:, :, :3, :24], cache, cache, enable_gqa=True),
            "decoding": attention(q[:, :3, :1, :24], cache, cache, enable_gqa=True),
            "no queries": attention(q[:, :2, :0], k, k),
        }

    shapes = (1, 6, 45, 80), (1, 2, 50, 80), (1, 1, 80, 72), (1, 1, 20, 256), (1, 1, 777, 24)
    tensors = normal(dtype, *shapes)
    mask = torch.rand(6, 20, 70) > 0.3
    mask[1, 2], mask[2, 3, :65] = False, False
    return export(function, *tensors, mask)


@pytest.mark.full
@pytest.mark.parametrize("units", [1, 300])
@pytest.mark.parametrize(("target", "dtype"), cases())
def test_attentions(target, dtype, units, monkeypatch):
    simulate(monkeypatch, target, units)
    attentions(DTYPES[dtype]).check("--device", "hip")


@pytest.mark.full
@pytest.mark.parametrize("target", ["gfx90a", "sm_90"])
def test_wide_and_integer_types(target, monkeypatch):
    def function(q, k, *integers):
        decoding = attention(q[:, :, :1], k, k, enable_gqa=True)
        tiled = attention(q, k, k, enable_gqa=True), q[0, 0] @ k[0, 0].T, k[0, 0].T @ k[0, 0]
        return decoding, tiled, [(x @ x.T, x.T @ x) for x in integers]

    simulate(monkeypatch, target, units=8)
    integers = [torch.randint(-99, 99, (24, 40)).to(t) for t in (torch.int8, torch.int64)]
    q, k = normal(torch.float64, (1, 4, 20, 24), (1, 1, 600, 24))
    export(function, q, k, *integers).check("--device", "hip")


@pytest.mark.parametrize("units", [1, pytest.param(48, marks=pytest.mark.full)])
def test_small_weights_count_and_large_scores_do_not_overflow(units, monkeypatch):
    """gfx90a takes a float16 below 2^-14 for zero, and e^-10 is below that."""
    simulate(monkeypatch, "gfx90a", units)
    q, k, v = torch.zeros(1, 1, 8, 16), torch.zeros(1, 1, 4096, 16), torch.ones(1, 1, 4096, 16)
    q[..., 0], k[..., 0, 0] = 4, 10
    q[..., 1, 1], k[..., 77, 1], v[..., 77, 3] = 60_001, 50_003, 2
    q[..., 2, 5] = torch.nan
    export(attention, q.half(), k.half(), v.half()).check("--device", "hip")


@pytest.mark.parametrize("target", [pytest.param("gfx90a", marks=pytest.mark.full), "gfx1100"])
def test_keys_outside_a_masks_span_are_not_read(target, monkeypatch):
    def function(q, k, v, mask):
        return [attention(q[:, :, :n], k, v, mask[:n], enable_gqa=True) for n in (70, 1)]

    simulate(monkeypatch, target, units=8)
    shapes = (1, 2, 70, 16), (1, 1, 1100, 16), (1, 1, 1100, 16)
    q, k, v = normal(torch.float16, *shapes)
    distance = 800 + torch.arange(70)[:, None] - torch.arange(1100)
    mask = (distance >= 0) & (distance < 250)
    mask[5] = False
    program, want = export(function, q, k, v, mask), function(q, k, v, mask)
    v[:, :, :512] = v[:, :, 1024:] = torch.nan
    compare(program.run("--device", "hip", feed=(q, k, v, mask)), want)


@pytest.mark.full
@pytest.mark.parametrize("target", ["gfx90a", "gfx1100", "sm_90"])
def test_random_sizes(target, monkeypatch):
    def function(q, k, x):
        return (
            attention(q, k, k, enable_gqa=True),
            attention(q, k, k, is_causal=True, enable_gqa=True),
            x.T @ x,
            x @ x.T,
        )

    def feed(queries, keys):
        return tuple(normal(torch.float16, (1, 2, queries, 32), (1, 1, keys, 32), (queries, 40)))

    simulate(monkeypatch, target, units=8)
    queries, keys = Dim("queries", min=0, max=300), Dim("keys", min=1)
    program = export(function, *feed(5, 7), dynamic_shapes=({2: queries}, {2: keys}, {0: queries}))
    draw = random.Random(target).randint
    sizes = [
        (0, 1),
        (1, 1),
        (1, draw(600, 1500)),
        (3, 700),
        (draw(4, 128), draw(1, 300)),
        (draw(129, 300), draw(1, 300)),
    ]
    program.check("--device", "hip", feeds=[feed(*pair) for pair in sizes])
