"""Small programs that reach every GPU schedule and its tails, on each executor that there is."""

import functools
import json
import re
import shutil

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from harness import COMMAND, export, portfire

attention = F.scaled_dot_product_attention


def read_twice(x):
    """Keeps the last stage of `x` beside its others, rather than in the copy to the output."""
    return x, x[:1]


def mirrored(x):
    return x.flip(-1) / x.amax(-1, keepdim=True)


def nests():
    def function(wide, odd, cube, image, whole, long):
        return {
            "rows in local memory": read_twice(mirrored(cube.exp())),
            "vectors": wide * 2,
            "vectors and a tail": long - 1,
            "transpose": cube.transpose(1, 2).contiguous() + cube.flatten(1)[:, :35, None],
            "along": odd.amax(1),
            "across": wide.sum(0),
            "in 64 bits": whole.sum(1),
            "bools": (whole > 98).any(0),
            "window": F.max_pool2d(image, 3, 2, 1),
            "split": long.sum(),
            "rows in registers": read_twice(F.layer_norm(wide.tanh(), (520,))),
            "rows with a tail": read_twice(odd.softmax(1)),
        }

    shapes = (19, 520), (9, 131), (2, 45, 35), (1, 4, 7, 6)
    whole = torch.randint(100, (70, 67))
    whole[:, 0] <<= 33
    return export(function, *map(torch.randn, shapes), whole, torch.rand(20_001)), None


def ordered():
    def function(x, ties):
        return {
            "sum": x.cumsum(1),
            "maximum": ties.cummax(1),
            "short": x.cumsum(0),
            "ascending": ties.sort(dim=1, stable=True),
            "descending": ties[:, :21].sort(dim=1, descending=True, stable=True),
            "scatter": x[0].scatter_add(0, ties[1].long() % 2, x[1]),
        }

    ties = torch.randint(40, (2, 301)).float()
    ties[0, [5, 17, 290]] = torch.nan
    return export(function, torch.randn(2, 1100), ties), None


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(72, 70)
        self.first = nn.Conv2d(3, 16, 3, stride=2, padding=1)
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.grouped = nn.Conv2d(16, 24, 3, padding=2, dilation=2, groups=2)

    def forward(self, x, a, b, deep, image):
        return {
            "weights": self.linear(x).relu(),
            "one row": self.linear(x[:1]),
            "odd": a @ b,
            "transposed": x.T @ x[:, :40],
            "split": deep @ deep.T,
            "convolutions": self.grouped(self.depthwise(self.first(image))),
        }


def products(dtype=torch.float32):
    shapes = (67, 72), (2, 19, 37), (2, 37, 21), (4, 1100), (1, 3, 9, 13)
    return export(Products().to(dtype), *(torch.randn(s).to(dtype) / 2 for s in shapes)), None


def attentions(dtype=torch.float32):
    def function(q, k, v, mask):
        return {
            "causal": attention(q, k, k, is_causal=True),
            "masked": attention(q[:, :1, :9, :7], k[:, :1, :37, :7], v[:, :1, :37], mask),
            "one query": attention(q[:, :, :1], k[:, :1], v[:, :1], enable_gqa=True),
        }

    mask = torch.rand(9, 37) > 0.3
    mask[2], mask[3, :33] = False, False
    shapes = (1, 2, 70, 16), (1, 2, 72, 16), (1, 2, 72, 19)
    return export(function, *(torch.randn(s).to(dtype) for s in shapes), mask), None


def varying(dtype=torch.float32):
    def function(x, y):
        queries, keys = x[None, None], y[None, None]
        scores = x @ y.T
        return {
            "rows, and a varying depth": scores / scores.abs().sum(1, keepdim=True) @ y,
            "transpose": x.T.contiguous(),
            "total": y.float().square().sum(),
            "across": y.sum(0),
            "scan": y[:, 0].float().cumsum(0),
            "sort": y[:, 1].sort(stable=True),
            "attention": attention(queries, keys, keys),
        }

    def feed(rows, keys):
        return torch.randn(rows, 16).to(dtype) / 2, torch.randn(keys, 16).to(dtype) / 2

    shapes = {0: Dim("rows", min=0, max=500)}, {0: Dim("keys", min=0)}
    program = export(function, *feed(5, 7), dynamic_shapes=shapes)
    return program, [feed(67, 35), feed(0, 1), feed(3, 0)]


def bfloat16_products():
    def function(a, b):
        return a[0, 0] @ b[0, 0].T, attention(a, b, b)

    return export(function, *(torch.randn(1, 1, n, 40).bfloat16() for n in (21, 35))), None


# With the kinds of kernel that each must reach.
PROGRAMS = {
    "nests": (nests, "map transpose reduce rows"),
    "ordered": (ordered, "scan sort rank runs tiles scatter"),
    "products": (products, "matmul split_matmul convolution depthwise reduce"),
    "attentions": (attentions, "attention decoding"),
    "varying": (varying, "matmul rows transpose reduce scan sort attention"),
    "float16 products": (lambda: products(torch.float16), "matmul convolution depthwise"),
    "float16 attentions": (lambda: attentions(torch.float16), "attention decoding"),
    "bfloat16": (bfloat16_products, "matmul attention"),
}
IN_FLOAT32 = ["nests", "ordered", "products", "attentions", "varying"]
MATRIX_UNITS = {"gfx90a": "mfma_f32", "gfx1100": "_w32(", "gfx1201": "_w32_gfx12("}
OCLGRIND = "/usr/lib/oclgrind/liboclgrind-rt-icd.so"


@functools.cache
def program_named(name):
    torch.manual_seed(0)
    return PROGRAMS[name][0]()


def check(name, *flags):
    program, feeds = program_named(name)
    program.check(*flags, feeds=feeds)
    launches = portfire("inspect", program.path, "--kernels", *flags).stdout
    assert set(PROGRAMS[name][1].split()) <= set(re.findall(r"(\w+)_\d+, .* groups", launches))
    return program


@pytest.mark.parametrize("name", IN_FLOAT32)
def test_on_a_cpu(name):
    check(name, "--schedule", "gpu")


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Debian 13 has no Oclgrind")
@pytest.mark.parametrize("name", IN_FLOAT32)
def test_no_race_and_nothing_out_of_bounds(name, monkeypatch, tmp_path):
    (tmp_path / "oclgrind.icd").write_text(OCLGRIND)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setenv("OCLGRIND_DATA_RACES", "1")
    monkeypatch.setenv("OCLGRIND_UNIFORM_WRITES", "1")
    program, feeds = program_named(name)
    for k, feed in enumerate(feeds or [program.sample]):
        log = tmp_path / f"{k}.log"
        monkeypatch.setenv("OCLGRIND_LOG", str(log))
        program.check("--device", "opencl:0", feeds=[feed])
        assert log.read_text() == ""


@pytest.mark.rocm
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("nests", "gfx90a"),
        ("nests", "gfx1100"),
        ("attentions", "gfx900"),
        *((name, target) for name in PROGRAMS if name not in IN_FLOAT32 for target in MATRIX_UNITS),
    ],
)
def test_with_waves_and_matrix_units(name, target, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(COMMAND.parent / "tests/rocm"))
    monkeypatch.setenv("HIP_STAND_IN_TARGET", target)
    program = check(name, "--device", "hip")
    source = portfire("inspect", program.path, "--source", "--device", "hip").stdout
    assert name in IN_FLOAT32 or MATRIX_UNITS[target] in source


@pytest.mark.rocm
def test_a_spill_goes_away(tmp_path):
    """Keys that lie across a varying length take a 64-bit address for each element in flight."""
    program = export(
        lambda q, k: attention(q, k.mT, k.mT),
        torch.randn(1, 1, 9, 255),
        torch.randn(1, 1, 255, 9),
        dynamic_shapes=(None, {3: Dim.DYNAMIC}),
    )
    done = portfire("compile", program.path, "--target", "hip:gfx900", "--emit", tmp_path)
    assert re.search(r"attention_\d spills registers, so trying smaller tiles", done.stderr)
    for kernel in json.loads((tmp_path / "plan.json").read_text())["kernels"]:
        assert kernel["spilled_vector_registers"] == kernel["scratch_bytes"] == 0


def test_the_smallest_tiles_on_a_small_device():
    def function(x, y):
        return attention(x, y, y), (x @ y.mT).softmax(-1)

    program = export(function, torch.randn(1, 2, 37, 12), torch.randn(1, 2, 72, 12))
    plugin = COMMAND.parent / "tests/small_gpu.so"
    flags = "--plugin", plugin, "--device", "small:0", "--schedule", "gpu"
    assert "trying smaller tiles" in portfire("run", program.path, *flags).stderr
    program.check(*flags)
