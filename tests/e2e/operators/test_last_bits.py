"""Results that must equal eager's bit for bit, since any tolerance would hide the fault."""

import pytest
import torch

from harness import export


def check_exactly(function, *sample):
    got = export(function, *sample).run()
    for k, (name, want) in enumerate(function(*sample).items()):
        assert got[f"output_{k}"].view(torch.uint8).equal(want.view(torch.uint8)), name


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_type_is_rounded_before_a_step(dtype):
    def function(a, b, c):
        return {
            "comparison": a * b >= 1.5,
            "equality": a * c == c * a * 1.0001,
            "floor": (a / b * 8).floor(),
            "round": (b * c * 9).round(),
            "remainder": (c / a * 9) % 1,
            "sign": (b / c - 1).sign(),
            "integer": ((a + b) * 16).long(),
            "by way of float32": ((a - c) * 16).float().trunc().int(),
            "underflow": (a * 1e-4 * 1e-4).bool(),
            "overflow": (b * 300 * 300).isinf(),
            "bits": (a * a * c).view(torch.int16),
            "in a reduction": ((b + c) * 8).sum(0, keepdim=True, dtype=torch.int32),
            "in a scan": (c * c * 8).cumsum(0, dtype=torch.int64),
            "after a reduction": (b * b).view(-1, 2).sum(1).mul(16).long(),
        }

    check_exactly(function, *((torch.rand(4000) + 0.5).to(dtype) for _ in range(3)))


def test_bits_and_zeroes():
    def function(bits, halves, zero, huge):
        return {
            "NaNs as they came": halves.view(torch.int16),
            "NaNs that were moved": torch.cat([bits.view(torch.bfloat16), halves]),
            "a sum of one": zero.sum(1),
            "beyond int64": huge.to(torch.uint64),
        }

    bits = torch.tensor([-1, 0x7F81, -64, 1], dtype=torch.int16)
    zero, huge = torch.tensor([[-0.0], [2.0]]), torch.tensor([3.5, 1e19, 1.8e19])
    check_exactly(function, bits, bits.view(torch.bfloat16).flip(0), zero, huge)
