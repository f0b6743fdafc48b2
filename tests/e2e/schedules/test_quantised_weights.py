"""Quantised weights stay packed, whichever way the program spells their dequantising."""

import json

import pytest
import torch
from test_gpu_tiles import simulate
from torch import nn
from torch.export import Dim
from torch.nn import functional

from harness import export, portfire

COLUMNS, DEPTH, GROUP = 168, 256, 32
ROWS = Dim("rows", min=1, max=4096)


class Layers(nn.Module):
    """One product for each way of dequantising, which is a function of this module."""

    def __init__(self, dequantisers, **tensors):
        super().__init__()
        self.dequantisers = dequantisers
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def forward(self, x):
        return {name: function(self, x) for name, function in self.dequantisers.items()}


def codes(low, high, dtype=torch.int8):
    return torch.randint(low, high, (COLUMNS, DEPTH)).to(dtype)


def per_group(make=torch.rand):
    return make(COLUMNS, DEPTH // GROUP, 1)


def grouped(matrix):
    return matrix.unflatten(1, (-1, GROUP))


def linear(weight):
    return lambda m, x: functional.linear(x, weight(m).flatten(1).to(x.dtype))


def weight_bytes(program, flags):
    return json.loads(portfire("bench", program.path, "--json", "--runs", 1, *flags).stdout)[
        "weight_bytes"
    ]


def check_rows(module, flags, dtype=torch.float32, rows=(37, 1, 3)):
    feeds = [(torch.randn(count, DEPTH, dtype=dtype),) for count in rows]
    return export(module, *feeds[0], dynamic_shapes=({0: ROWS},)).check(*flags, feeds=feeds)


def halves(packed):
    return torch.stack([packed & 15, packed >> 4], -1).flatten(1)


def words(m):
    """As GPTQ stores them: eight depths in an int32, and the columns along a row."""
    return ((m.words[:, None] >> torch.arange(0, 32, 4)[:, None].int()) & 15).flatten(0, 1).T


FOUR_BITS = {
    "symmetric": linear(lambda m: grouped(m.signed) * m.scales),
    "zero points": linear(lambda m: (grouped(m.unsigned).float() - m.zeroes) * m.scales),
    "real zeroes": linear(lambda m: (grouped(m.other).float() - m.reals) * m.scales),
    "view": linear(lambda m: (grouped(halves(m.stored.view(torch.uint8))).int() - 8) / m.scales),
    "words": linear(lambda m: grouped(words(m)) * m.scales + m.reals),
}


def test_four_bits_take_half_a_byte(schedule):
    module = Layers(
        FOUR_BITS,
        signed=codes(-8, 8),
        unsigned=codes(0, 16, torch.uint8),
        other=codes(0, 16, torch.uint8),
        stored=codes(0, 256, torch.uint8)[:, ::2].contiguous().view(torch.float16),
        words=torch.randint(-(2**31), 2**31, (DEPTH // 8, COLUMNS), dtype=torch.int32),
        scales=per_group() + 0.5,
        zeroes=(per_group() * 16).to(torch.uint8),
        reals=per_group() * 16,
    )
    program = check_rows(module, schedule)
    # The columns are padded to 192, and two of the five have offsets as well as scales.
    assert weight_bytes(program, schedule) < 0.8 * len(FOUR_BITS) * COLUMNS * DEPTH


EIGHT_BITS = {
    "per column": lambda m, x: (x @ m.signed.T.to(x.dtype)) * m.scales[:, 0, 0],
    "weight first": lambda m, x: (m.signed * m.scales[:, 0]).to(x.dtype) @ x.T,
    "rounded": linear(lambda m: (grouped(m.signed) * m.scales).bfloat16()),
    "float8": linear(lambda m: grouped(m.floats).float() * m.scales),
    "experts": lambda m, x: x @ (m.signed[:128] * m.scales[:128, 0]).view(2, 64, -1).mT.to(x.dtype),
    "no integers": linear(lambda m: (m.signed * 0.3).sqrt().nan_to_num()),
}


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_eight_bits(dtype, schedule):
    floats = torch.randn(COLUMNS, DEPTH).to(torch.float8_e4m3fn)
    module = Layers(EIGHT_BITS, signed=codes(-128, 128), floats=floats, scales=per_group())
    check_rows(module, schedule, dtype, rows=(200, 1))


def dynamic(x, dtype, group):
    """The input's codes, zero and scale. Powers of two leave no doubt about any rounding."""
    x = x.unflatten(1, (-1, group))
    scale = torch.where(x[..., :1] > 0, 2.0**-4, 2.0**-5)
    zero = torch.where(x[..., 1:2] > 0, 3, -2) + (128 if dtype == torch.uint8 else 0)
    limits = torch.iinfo(dtype)
    return ((x / scale).round() + zero).clamp(limits.min, limits.max).to(dtype), zero, scale


def both_quantised(dtype, group, weight):
    def product(m, x):
        quantised, zero, scale = dynamic(x, dtype, group)
        return linear(weight)(m, ((quantised.float() - zero) * scale).flatten(1))

    return product


INTEGER_PRODUCTS = {
    "int32": lambda m, x: torch._int_mm(dynamic(x, torch.int8, DEPTH)[0][:, 0], m.bytes.T),
    "bytes": both_quantised(torch.uint8, DEPTH, lambda m: m.bytes * m.scales[:, 0]),
    "groups": both_quantised(torch.int8, 64, lambda m: (grouped(m.nibbles) - m.zeroes) * m.scales),
}


def integer_layers():
    return Layers(
        INTEGER_PRODUCTS,
        bytes=codes(-128, 128),
        nibbles=codes(0, 16),
        zeroes=(per_group() * 16).to(torch.int8),
        scales=per_group(),
    )


def test_products_of_integers(schedule):
    check_rows(integer_layers(), schedule, rows=(37, 1))


@pytest.mark.full
@pytest.mark.rocm
@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "sm_90"])
def test_dot_instructions_in_the_simulator(target, monkeypatch):
    simulate(monkeypatch, target, units=8)
    program = check_rows(integer_layers(), ("--device", "hip"), rows=(37, 1))
    assert "= byte_dot(" in portfire("inspect", program.path, "--source", "--device", "hip").stdout


class Tied(nn.Module):
    def __init__(self, table, scales):
        super().__init__()
        self.table, self.scales = nn.Buffer(table), nn.Buffer(scales)

    def forward(self, ids):
        table = self.table
        if not table.is_floating_point():
            table = (grouped(table) * self.scales).flatten(1)
        return functional.linear(functional.embedding(ids, table), table)


@pytest.mark.full
@pytest.mark.parametrize(
    ("dtype", "bytes_each"), [(torch.int8, 0.63), (torch.float32, 4), (torch.bfloat16, 2)], ids=str
)
def test_tied_embeddings_are_stored_once(dtype, bytes_each):
    table = torch.randint(-8, 8, (2080, DEPTH)).to(dtype)
    module = Tied(table, torch.rand(2080, DEPTH // GROUP, 1))
    program = export(module, torch.tensor([5, 2079, 0])).check()
    assert weight_bytes(program, ()) < 1.02 * bytes_each * table.numel()
