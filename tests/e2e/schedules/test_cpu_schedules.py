"""The CPU family's fast paths, at seeded sizes that are large enough to reach them, on the widths
of AVX-512, AVX2 and NEON. PORTFIRE_SEEDS=100:120 tries more sizes."""

import math
import os
import random
import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

from harness import COMMAND, export, portfire

FLAGS = "--plugin", COMMAND.parent / "tests/other_cpu.so", "--device", "other:0"
CPUS = [(64, 2), (32, 5), (16, 1)]  # bytes to a vector, and cores
SEEDS = range(*map(int, os.environ.get("PORTFIRE_SEEDS", "0:3").split(":")))


@pytest.fixture(params=SEEDS)
def sizes(request, monkeypatch):
    vector_bytes, cores = CPUS[request.param % len(CPUS)]
    monkeypatch.setenv("VECTOR_BYTES", str(vector_bytes))
    monkeypatch.setenv("CORES", str(cores))
    return random.Random(request.param)


def assert_uses(program, *schedules):
    listing = portfire("inspect", program.path, "--kernels", *FLAGS).stdout
    assert [name for name in schedules if f" {name}_" not in listing] == []


class Images(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        wide, taps = sizes.choice([32, 48, 64]), sizes.choice([3, 5, 7])
        self.stem = nn.Conv2d(3, wide, 3, stride=sizes.choice([1, 2]))
        self.padded = nn.Conv2d(wide, wide, 3, padding=sizes.choice([1, (1, 2)]))
        self.plain = nn.Conv2d(wide, 96, 3)
        self.odd = nn.Conv2d(96, 37, 1)
        self.depthwise = nn.Conv2d(37, 37, taps, sizes.choice([1, 2]), taps // 2, groups=37)
        self.deep = nn.Conv2d(96, 21, 5, stride=3)

    def forward(self, x):
        x = self.padded(self.stem(x).relu())
        x = F.silu(self.plain(x)) + x[:, :1, 2:, 2:]
        odd = self.odd(x)
        return self.depthwise(odd), F.max_pool2d(odd, 3, 2, 1), self.deep(x)


def test_convolutions(sizes):
    shape = sizes.randint(1, 3), 3, sizes.randint(40, 60), sizes.randint(40, 60)
    program = export(Images(sizes), torch.randn(shape)).check(*FLAGS)
    assert_uses(program, "winograd", "window", "convolution", "matmul", "transpose")


@pytest.mark.parametrize("sizes", [0, 1], indirect=True)  # narrower vectors gain nothing by it
def test_winograd_transforms_the_weights_of_small_images_as_it_runs(sizes):
    layer = nn.Conv2d(sizes.choice([272, 320]), 256, 3, padding=1)
    plain = torch.randn(1, layer.in_channels, sizes.randint(7, 8), sizes.randint(7, 8))
    uneven = plain.index_fill(3, torch.tensor([0]), -1e9)  # some patches are convolved directly
    program = export(lambda x: layer(x)[..., 2:], plain).check(*FLAGS, feeds=[(plain,), (uneven,)])
    assert re.search("winograd=[34]", portfire("inspect", program.path, "--kernels", *FLAGS).stdout)


class OddImages(nn.Module):
    """Its input has many channels, which do not come last."""

    def __init__(self, sizes):
        super().__init__()
        self.width = width = sizes.choice([19, 24, 40])
        reach = sizes.randint(6, 9)
        self.layers = nn.ModuleList(
            [
                nn.Conv2d(width, sizes.randint(65, 79), 1),
                nn.Conv2d(width, sizes.randint(17, 31), 3),
                nn.Conv2d(width, 35, 3, padding=reach, dilation=reach),
                nn.Conv2d(width, 7, (3, 5), (1, 2), padding=(40, 44), dilation=(40, 22)),
                nn.Conv2d(width, width, 3, padding=2, dilation=2, groups=width),
                nn.Sequential(
                    nn.Conv2d(width, 21, 1),
                    nn.Conv2d(21, 21, 3, padding=3, dilation=3, groups=21),
                    nn.Conv2d(21, 9, 1),
                ),
                nn.ConvTranspose2d(width, 21, 3, 2, 1, output_padding=1),
                nn.ConvTranspose2d(width, 5, 1, 3),
            ]
        )

    def forward(self, x):
        results = [layer(x) for layer in self.layers]
        enlarged = F.interpolate(results[1], (37, 50), mode="bilinear")
        doubled = F.interpolate(results[1], scale_factor=2).tanh()
        pooled = F.adaptive_avg_pool2d(x, (3, 7)), F.adaptive_max_pool2d(x, 5, return_indices=True)
        return results, enlarged, doubled, pooled


def test_odd_convolutions_and_resizing(sizes):
    model = OddImages(sizes)
    x = torch.randn(2, model.width, sizes.randint(20, 25), sizes.randint(20, 25))
    assert_uses(export(model, x).check(*FLAGS), "window", "convolution", "transpose")


def test_short_sums_and_padded_windows(sizes):
    """A NaN passes through the bounds, and some windows' rows are all padding."""
    narrow, wide, taps = sizes.randint(3, 40), 16 * sizes.randint(1, 7), sizes.choice([3, 5, 7])
    up, down = nn.Conv2d(narrow, wide, 1), nn.Conv2d(wide, wide, 1, bias=False)
    depthwise = nn.Conv2d(wide, wide, taps, sizes.randint(1, 2), (taps + 1, 1), groups=wide)

    def block(x):
        y = up(x).relu()
        pooled = F.max_pool2d(-y, taps, 2, taps // 2), F.avg_pool2d(y, taps, 1, taps // 2)
        return F.hardswish(depthwise(y)), F.relu6(down(y) + y), *pooled

    x = torch.randn(sizes.randint(1, 2), narrow, sizes.randint(9, 40), sizes.randint(9, 40))
    marked = x.clone()
    marked[0, 0, 0, 3] = math.nan
    assert_uses(export(block, x).check(*FLAGS, feeds=[(x,), (marked,)]), "matmul", "window")


class Sequences(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.depth = sizes.choice([16, 24, 64])
        self.qkv = nn.Linear(50, 3 * 2 * self.depth)
        self.up = nn.Linear(2 * self.depth, sizes.randint(2800, 3200))
        self.down = nn.Linear(self.up.out_features, sizes.randint(100, 200))

    def forward(self, x, kept):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, self.depth)).permute(2, 0, 3, 1, 4)
        causal = F.scaled_dot_product_attention(q * 5, k, v, is_causal=True)
        masked = F.scaled_dot_product_attention(q, k[:, :1], v[:, :1], kept, enable_gqa=True)
        y = self.down(F.gelu(self.up((causal + masked).transpose(1, 2).flatten(2))))
        return F.layer_norm(y, y.shape[-1:]), (y @ y.mT).softmax(-1), y.mT @ x, y.sum(1)


def sequences(batch, length):
    return torch.randn(batch, length, 50), torch.rand(batch, 1, 1, length) < 0.7


def test_sequences(sizes):
    program = export(Sequences(sizes), *sequences(2, sizes.randint(100, 260))).check(*FLAGS)
    assert_uses(program, "attention", "matmul", "rows")


def test_sequences_of_any_length(sizes):
    batch, length = Dim("batch"), Dim("length")
    dims = {0: batch, 1: length}, {0: batch, 3: length}
    feeds = [sequences(3, 20), sequences(1, 2), sequences(2, sizes.randint(100, 260))]
    program = export(Sequences(sizes), *feeds[0], dynamic_shapes=dims).check(*FLAGS, feeds=feeds)
    assert_uses(program, "attention", "matmul", "rows")


def test_long_attention_packs_its_keys_and_values(sizes):
    queries, keys, width = sizes.randint(260, 300), sizes.randint(200, 400), sizes.choice([20, 64])
    fixed, bias = torch.randn(1, 2, keys, width), torch.randn(queries, keys) * 30

    def attend(q, k, v):
        attention = F.scaled_dot_product_attention
        return attention(q, k, v, is_causal=True), attention(q, fixed, fixed, bias)

    shapes = (queries, width), (keys, width), (keys, sizes.randint(5, 40))
    inputs = (torch.randn(1, rows, 2, columns).transpose(1, 2) for rows, columns in shapes)
    assert_uses(export(attend, *inputs).check(*FLAGS), "attention", "map")


def test_polynomials_are_as_accurate_as_the_docs_say():
    x = torch.cat([torch.linspace(-87, 88, 400_001), torch.linspace(-10, 10, 400_001) ** 3 / 100])

    def functions(x):
        return (
            x.exp(),
            x.tanh(),
            x.erf(),
            x.tanh().erfinv(),
            (x - 30).exp() + 1,
            (x + 0.7).exp() + 1,
        )

    got = export(functions, x).run("--schedule", "cpu")
    shifted = [(x + shift).double().exp() + 1 for shift in (-30, 0.7)]
    inverse = got["output_1"].double().erfinv()
    for k, want in enumerate([*functions(x.double())[:3], inverse, *shifted]):
        torch.testing.assert_close(got[f"output_{k}"].double(), want, rtol=4e-7, atol=0)


def test_functions_by_way_of_float64():
    """Special values lie among the ordinary ones, so that they share vectors."""
    special = [0, -0.0, 1, -1, 2, -3, 0.5, 1e-40, 1e6, -3e9, 3e38, math.inf, -math.inf, math.nan]
    pairs = torch.cartesian_prod(*[torch.tensor(special)] * 2)
    turns = torch.arange(1, 20_001) * 17 * torch.tensor(math.pi / 2, dtype=torch.float64)
    x = torch.cat(
        [pairs[:, 0], turns.float(), torch.randn(50_000) * 10 ** (torch.rand(50_000) * 5)]
    )
    y = torch.cat([pairs[:, 1], torch.randn(70_000) * 3])
    order = torch.randperm(len(x))
    x, y = x[order], y[order]

    def functions(x, y):
        return x.sin(), x.cos(), x.tan(), x.abs() ** y, x**y, x.fmod(y), 2 ** y.round()

    got = export(functions, x, y).run("--schedule", "cpu")
    for k, want in enumerate(functions(x.double(), y.double())):
        answer, want, error = got[f"output_{k}"], want.float(), 4e-7 if k < 5 else 0
        torch.testing.assert_close(answer, want, rtol=error, atol=error * 1e-37, equal_nan=True)
        assert torch.equal(answer.signbit()[want == 0], want.signbit()[want == 0])


def test_float64_functions_and_a_scan_in_uneven_blocks():
    special = torch.tensor([0, -0.0, 5e-324, 1e6, -1e300, math.inf, math.nan], dtype=torch.float64)
    turns = torch.arange(1, 30_001).double() * 17 * (math.pi / 2)
    x = torch.cat([special, turns, torch.randn(70_000).double() * 10 ** (torch.rand(70_000) * 5)])
    x, noise = x[torch.randperm(len(x))], torch.randn(len(x))

    def functions(x, noise):
        return x.sin(), x.cos(), x.tan(), (x / 64).erf(), x.erf(), noise.logcumsumexp(0)

    got = export(functions, x, noise).run("--schedule", "cpu")
    *values, totals = functions(x, noise)
    torch.testing.assert_close(got["output_5"], totals)
    for k, want in enumerate(values):
        answer = got[f"output_{k}"]
        torch.testing.assert_close(answer, want, rtol=1e-15, atol=0, equal_nan=True)
        assert torch.equal(answer.signbit()[want == 0], want.signbit()[want == 0])


def test_erfc_keeps_its_precision_in_the_tail():
    special = torch.tensor([0, -0.0, 1e-45, 3e38, -3e38, math.inf, -math.inf, math.nan])
    x = torch.cat([special, torch.linspace(-6, 11, 200_001)])
    got = export(torch.erfc, x).run("--schedule", "cpu")["output_0"]
    want = x.double().erfc().float()
    torch.testing.assert_close(got, want, rtol=1.2e-7, atol=1.5e-45, equal_nan=True)


def test_logarithms_and_expm1_are_rounded_once():
    special = [0, -0.0, -1, -2, 1e-45, -1e-40, 88.72, 88.73, 3e38, math.inf, -math.inf, math.nan]
    anywhere = torch.randint(-(2**31), 2**31, (50_000,)).int().view(torch.float32)
    powers = [2.0 ** torch.arange(-149, 128).double(), 10.0 ** torch.arange(11)]
    near = torch.randn(30_000) * 10 ** (torch.rand(30_000) * -9 + 2)
    x = torch.cat([torch.tensor(special), anywhere, *powers, near, 1 + near]).float()

    def functions(x):
        return x.log(), x.log2(), x.log10(), x.log1p(), x.expm1()

    got = export(functions, x).run("--schedule", "cpu")
    for k, want in enumerate(functions(x.double())):
        answer, rounded = got[f"output_{k}"], want.float()
        torch.testing.assert_close(answer, rounded, rtol=1.2e-7, atol=0, equal_nan=True)
        exact = want == rounded
        assert torch.equal(answer[exact].view(torch.int32), rounded[exact].view(torch.int32))


def test_loads_that_are_not_in_order(sizes):
    def functions(x, small, at):
        strided = [each[..., 1::step] + 1 for step in (2, 3, 4, 5) for each in (x, small)]
        padded = [F.pad(x, (3, 2, 1, 1), mode) for mode in ("constant", "reflect", "replicate")]
        square = x.repeat(8, 1, 1).flatten(0, 1)[:67, :67]
        mixed = square.tanh() * square.T, square > square.T
        return (
            mixed,
            strided,
            padded,
            x.flip(-1),
            small.flip(-1),
            x[..., at],
            small[..., at.sort()[0]],
        )

    x = torch.randn(2, 5, sizes.randint(70, 90))
    at = torch.randint(-70, 70, (50,))
    export(functions, x, (x * 40).to(torch.int8), at).check(*FLAGS)


def test_bfloat16_products_and_weights_that_are_inputs():
    """On the real device, whose dot instruction is used if it has one. Small integers are exact."""

    class Products(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(
                nn.Linear(depth, 37, bias=False) for depth in (70, 69, 2100)
            )
            for layer in self.layers:
                layer.weight.data = torch.randint(-1, 2, layer.weight.shape).bfloat16()

        def forward(self, x, image, kernel):
            products = [layer(x[:, 1 : 1 + layer.in_features]) for layer in self.layers]
            return *products, F.conv2d(image, kernel)

    def feed(rows):
        x = torch.randint(-1, 2, (rows, 2101)).bfloat16()
        return x, *(torch.randint(-2, 3, size).float() for size in ((1, 19, 9, 9), (45, 19, 3, 3)))

    program = export(Products(), *feed(5), dynamic_shapes=({0: Dim("rows")}, None, None))
    for given in feed(1), feed(3), feed(50):
        got = program.run("--schedule", "cpu", feed=given)
        for k, want in enumerate(program.module(*given)):
            assert torch.equal(got[f"output_{k}"], want)


@pytest.mark.full
def test_pocl_may_compile_for_a_narrower_processor(monkeypatch):
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor lacks AVX2")
    monkeypatch.setenv("POCL_KERNELLIB_NAME", "avx2")
    monkeypatch.setenv("POCL_LLVM_CPU_NAME", "haswell")
    layer = torch.nn.Linear(256, 128).bfloat16()
    export(layer, torch.randn(64, 256).bfloat16()).check("--device", "cpu")


def test_few_rows_times_inputs(sizes):
    """Matrices in both orders, on either side, and with batches."""
    depth, columns = sizes.randint(64, 150), sizes.choice([64, 203, 1000])
    dtype = sizes.choice([torch.float32, torch.float64, torch.bfloat16])

    def products(x, linear, plain, batched, bias):
        layers = F.linear(x, linear, bias).relu(), torch.addmm(bias, x, plain)
        return *layers, linear @ x[0], x[:2].expand(2, -1, -1) @ batched

    shapes = (columns, depth), (depth, columns), (2, depth, 70), (columns,)
    weights = [torch.randn(shape, dtype=dtype) for shape in shapes]
    feeds = [(torch.randn(rows, depth, dtype=dtype), *weights) for rows in (3, 2, 13, 150)]
    dynamic_shapes = [{0: Dim("rows", min=2, max=200)}, *[None] * 4]
    program = export(products, *feeds[0], dynamic_shapes=dynamic_shapes)
    assert_uses(program.check(*FLAGS, feeds=feeds), "thin_matmul")
