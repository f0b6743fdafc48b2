"""Eager's rules that fusing and reordering tend to break."""

import pytest
import torch
from torch.nn import functional as F

from harness import UNSUPPORTED, check, export

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize("decompose", [False, True], ids=["default", "decomposed"])
def test_writes_through_views(decompose):
    def program(x, y):
        grid = x * 2
        row, before = grid[1], grid + 0
        grid.t()[2].add_(1)
        grid[::2, 1:4] = y[:2, :3]
        grid.view(-1)[5:9].mul_(row[:4].clone())
        left, right = grid.split([2, 4], 1)
        left.sub_(right[:, 2:])
        grid.diagonal().zero_()

        copy = grid.t().reshape(-1)  # cannot be a view, so the write stays here
        copy.neg_()

        canvas = torch.zeros(4, 6)
        canvas[1:3] += y[:2]
        canvas[torch.tensor([3, 0]), torch.tensor([5, 1])] = 7.0
        canvas.masked_fill_(x > 1, -1)

        y[0].relu_()
        return {
            "grid": grid,
            "row": row,
            "before": before,
            "copy": copy,
            "canvas": canvas,
            "y": y * 1,
        }

    check(program, torch.randn(4, 6), torch.randn(3, 6), decompose=decompose)


def test_outputs_that_compute_nothing():
    def program(x, unused):
        twice = x + 1
        return x, x.t(), x[1, 2], x[:0], x[:1].expand(3, 5), twice, twice, torch.ones(2)

    check(program, torch.randn(4, 5), torch.randn(2))


def test_promotion_and_wrapping():
    def program(byte, char, long, half, flag):
        return {
            "uint8 wraps": (byte + 200) // 3,
            "int8 wraps": (char * char) >> 1,
            "uint8 with int8": byte + char,
            "int64 keeps its bits": long * 3 + 1,
            "true division": char / 4,
            "floor and remainder": (char // -7, char % -7, torch.fmod(char, -7)),
            "int with float": long * 0.5,
            "no dimensions, no say": (half * torch.tensor(2.0).double(), char + torch.tensor(1)),
            "half with bfloat16": half + half.bfloat16(),
            "bool": (flag + flag, flag + 1, flag * 1.5, ~flag, flag.sum()),
            "sums widen": (byte.sum(), char.cumsum(0)),
            "where": torch.where(flag, char, half),
            "comparisons": (byte > char, long == long + 1),
        }

    check(
        program,
        torch.tensor([0, 1, 100, 200, 255], dtype=torch.uint8),
        torch.tensor([-128, -9, 0, 50, 127], dtype=torch.int8),
        torch.tensor([-(2**61), -1, 0, 2**31, 2**53 + 1]),
        torch.randn(5).half(),
        torch.tensor([True, False, True, True, False]),
    )


def test_a_written_cast_rounds_inside_a_chain():
    def program(x):
        return [x.to(dtype).float() - x for dtype in (torch.half, torch.bfloat16, torch.int32)]

    check(program, torch.randn(37) * 100)


def test_half_types_accumulate_in_float32(schedule):
    def program(x):
        return [(v.sum(), v.mean(), v[None] @ v[:, None]) for v in (x.half(), x.bfloat16())]

    check(program, torch.rand(20_001), flags=schedule)


def test_nan_infinity_and_signed_zero(schedule):
    def program(x):
        other = x.flip(0)
        return {
            "relu": x.relu(),
            "clamp": x.clamp(-1, 1),
            "extremes": (torch.maximum(x, other), torch.minimum(x, other)),
            "no algebra": (x * 0, x - x, x / x, x == x),
            "sign of zero": (1 / -x, 1 / (x + 0), 1 / x.abs()),
            "negated comparison": ~(x < other),
            "saturation": (x.tanh(), x.sigmoid(), x.erf()),
            "unchosen branch": torch.where(x > 0, x.log(), 0),
            "rows": (x.amax(1), x.amin(1), x.sum(1), x.argmax(1), x.argmin(1)),
            "columns": x.max(0),
            "softmax": (x.softmax(1), x.logsumexp(1)),
            "pooling": F.max_pool2d(x[None], 2),
        }

    x = torch.randn(6, 35)
    x[0, 20], x[0, 34], x[1, 0], x[2, 33], x[3] = NAN, NAN, INF, -INF, -INF
    x[4, :4] = torch.tensor([0.0, -0.0, 200, -200])
    x[5, 7] = x[5, 30] = 9  # a tie goes to the first
    check(program, x, flags=schedule)


def test_statistics_far_from_zero(schedule):
    def program(x):
        norms = F.layer_norm(x, (301,)), F.group_norm(x[None], 3), F.group_norm(x, 7)
        return x.var(1), x.std(0), norms, x.softmax(1), x.log_softmax(0)

    check(program, torch.randn(9, 301) + 200, flags=schedule)


def test_results_go_to_out():
    def program(a, b):
        wide = torch.zeros(3, 6, dtype=torch.float64)
        torch.atan2(a, b, out=wide[:, 1::2])
        product = torch.mm(a, b, out=torch.empty(3, 3))
        return wide, torch.pow(product, 2, out=product), torch.add(a, b, alpha=2, out=a.clone())

    program = check(program, torch.randn(3, 3), torch.randn(3, 3))
    assert program.operators()["aten.atan2.out"] == 1
    program.opt()


def test_resize_in_place():
    def resizing(x):
        shrunk, grown = x * 2, torch.empty(0)
        row = shrunk[1]
        shrunk.resize_(2, 4).add_(1)
        grown.resize_as_(x).copy_(x.cos())
        longer = x[0].sin().resize_(2, 5)
        return {
            "shrunk": shrunk,
            "an alias sees the write": row,
            "follows the storage": (x.t() + 1).resize_(7),
            "all that an expanded view has": x.neg()[2].expand(4, 5).resize_(5),
            "grown": grown,
            "keeps its elements": longer[0],
        }

    check(resizing, torch.randn(3, 5))

    def growing_under_a_view(x):
        y = x.sum(0)
        first = y[:1]
        return y.resize_(9).zero_(), first

    export(growing_under_a_view, torch.randn(3, 5)).refused(UNSUPPORTED, "resize_")

    expanded = export(lambda x: (x + 1).expand(3, 4).resize_(5)[:4], torch.randn(4))
    expanded.refused(UNSUPPORTED, "resize_ would have to enlarge", ".clone()")
