"""The graphs of growth.py. Each gives its outputs, and has nodes in proportion to `count`."""

import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/e2e/support"))
from recording import Recorder  # type: ignore[import-not-found]

__all__ = ["GRAPHS", "Recorder"]
aten = torch.ops.aten


def matmul_chain(call: Recorder, count: int) -> list[Tensor]:
    """x = (x @ w).tanh(), again and again."""
    x, weight = (call.input(torch.randn(16, 16)) for _ in range(2))
    for _ in range(count):
        x = call(aten.tanh.default, call(aten.matmul.default, x, weight))
    return [x]


def sum_of_products(call: Recorder, count: int) -> list[Tensor]:
    """Every product reads the one input."""
    x = total = call.input(torch.randn(16, 16))
    for k in range(count):
        total = call(aten.add.Tensor, total, call(aten.mul.Tensor, x, 1 / (k + 2)))
    return [total]


def sum_of_matmuls(call: Recorder, count: int) -> list[Tensor]:
    """Every matmul reads the one input, with a slice of one stack of weights."""
    x = total = call.input(torch.randn(16, 16))
    weights = call.input(torch.randn(count, 16, 16))
    for k in range(count):
        weight = call(aten.select.int, weights, 0, k)
        total = call(aten.add.Tensor, total, call(aten.matmul.default, x, weight))
    return [total]


def pointwise_chain(call: Recorder, count: int) -> list[Tensor]:
    x = call.input(torch.randn(16, 16))
    for _ in range(count):
        x = call(aten.tanh.default, call(aten.add.Tensor, x, 0.5))
    return [x]


def deep_towers(call: Recorder, count: int) -> list[Tensor]:
    """Layers of eight towers between a split and a cat, with a write in each."""
    x = call.input(torch.randn(2, 32))
    weights = [call.input(torch.randn(4, 4)) for _ in range(8)]
    for _ in range(count // 10):
        parts = zip(call(aten.split.Tensor, x, 4, 1), weights, strict=True)
        towers = [call(aten.tanh.default, call(aten.linear.default, *pair)) for pair in parts]
        x = call(aten.cat.default, towers, 1)
        call(aten.mul_.Tensor, call(aten.select.int, x, 0, 0), 0.5)
    return [x]


def wide_split(call: Recorder, count: int) -> list[Tensor]:
    """One unbind, whose every piece is reshaped, used and stacked again."""
    pieces = call(aten.unbind.int, call.input(torch.randn(count, 4)), 0)
    rows = [call(aten.tanh.default, call(aten.view.default, piece, [2, 2])) for piece in pieces]
    return [call(aten.stack.default, rows, 1)]


def slice_chain(call: Recorder, count: int) -> list[Tensor]:
    """Each node slices the one before, and the last is written to."""
    x = base = call(aten.neg.default, call.input(torch.randn(count + 1)))
    for _ in range(count):
        x = call(aten.slice.Tensor, x, 0, 1)
    call(aten.add_.Tensor, x, 1)
    return [base]


def row_writes(call: Recorder, count: int) -> list[Tensor]:
    """A loop that fills a tensor row by row, each from the one before."""
    table = call(aten.neg.default, call.input(torch.randn(count + 1, 16)))
    for k in range(count):
        before, row = (call(aten.select.int, table, 0, at) for at in (k, k + 1))
        call(aten.copy_.default, row, call(aten.tanh.default, before))
    return [table]


def lstm(call: Recorder, count: int) -> list[Tensor]:
    """One node, for a sequence of that many steps."""
    x = call.input(torch.randn(count, 1, 16))
    state = [call.input(torch.randn(1, 1, 16)) for _ in range(2)]
    weights = [call.input(torch.randn(64, 16) / 4) for _ in range(2)]
    return [call(aten.lstm.input, x, state, weights, False, 1, 0.0, *[False] * 3)[0]]


def many_outputs(call: Recorder, count: int) -> list[Tensor]:
    """Every step of a chain is an output."""
    outputs = [call.input(torch.randn(16, 16))]
    for _ in range(count):
        outputs.append(call(aten.tanh.default, outputs[-1]))
    return outputs[1:]


def many_inputs(call: Recorder, count: int) -> list[Tensor]:
    """An optimiser's step: each input is updated in place, and their norms are summed."""
    total = call.input(torch.zeros(()))
    for _ in range(count // 2):
        value, step = (call.input(torch.randn(64)) for _ in range(2))
        call(aten.add_.Tensor, value, call(aten.mul.Tensor, step, 0.1))
        total = call(aten.add.Tensor, total, call(aten.sum.default, step))
    return [total]


def residual_network(call: Recorder, count: int) -> list[Tensor]:
    """Convolutions and batch norms, all with weights of their own."""
    x = call.input(torch.randn(1, 8, 6, 6))
    for _ in range(count // 4):
        y = call(aten.conv2d.default, x, call.weight(torch.randn(8, 8, 3, 3) / 9), None, [1], [1])
        statistics = [call.weight(torch.rand(8) + 0.5) for _ in range(4)]
        y = call(aten.batch_norm.default, y, *statistics, False, 0.1, 1e-5, False)
        x = call(aten.tanh.default, call(aten.add_.Tensor, y, x))
    return [x]


def dynamic_transformer(call: Recorder, count: int) -> list[Tensor]:
    """Norms, attention and linears, for a batch of any size."""
    call.batch = 3
    x = call.input(torch.randn(3, 2, 8, 16))
    for _ in range(count // 10):
        y = call(aten.layer_norm.default, x, [16])
        heads = [call(aten.linear.default, y, call.weight(torch.randn(16, 16) / 4)) for _ in "qkv"]
        y = call(aten.scaled_dot_product_attention.default, *heads)
        y = call(aten.linear.default, y, call.weight(torch.randn(16, 16) / 4))
        x = call(aten.add.Tensor, x, call(aten.gelu.default, y))
    return [x]


def parallel_linears(call: Recorder, count: int) -> list[Tensor]:
    """They all read one input, and are concatenated."""
    x = call.input(torch.randn(4, 16))
    weights = [call.weight(torch.randn(8, 16)) for _ in range(count)]
    parts = [call(aten.relu.default, call(aten.linear.default, x, weight)) for weight in weights]
    return [call(aten.cat.default, parts, 1)]


def many_views(call: Recorder, count: int) -> list[Tensor]:
    """The views of one tensor are all made, then each is written to, and then all are read."""
    table = call(aten.neg.default, call.input(torch.randn(count // 2, 16)))
    rows = [call(aten.select.int, table, 0, k) for k in range(count // 2)]
    for row in rows:
        call(aten.tanh_.default, row)
    return [call(aten.stack.default, rows, 1)]


def in_place_chain(call: Recorder, count: int) -> list[Tensor]:
    x = call.input(torch.randn(16, 16))
    for _ in range(count):
        x = call(aten.tanh_.default, call(aten.add_.Tensor, x, 0.5))
    return [call(aten.neg.default, x)]


def long_skips(call: Recorder, count: int) -> list[Tensor]:
    """As in a U-Net or a backward pass, all of the first half is kept for the second."""
    kept, weight = [call.input(torch.randn(16, 16))], call.weight(torch.randn(16, 16) / 4)
    for _ in range(count // 2):
        kept.append(call(aten.tanh.default, call(aten.matmul.default, kept[-1], weight)))
    x = kept.pop()
    for skip in reversed(kept):
        x = call(aten.mul.Tensor, call(aten.matmul.default, x, weight), skip)
    return [x]


def conditions(call: Recorder, count: int) -> list[Tensor]:
    x = call.input(torch.randn(16, 16))
    for _ in range(count // 4):
        choice = call(aten.gt.Scalar, call(aten.sum.default, x), 0)
        x = call.cond(choice, aten.neg.default, aten.tanh.default, x)
    return [x]


GRAPHS: dict[str, Callable[[Recorder, int], list[Tensor]]] = {
    build.__name__: build
    for build in (
        *(matmul_chain, sum_of_products, sum_of_matmuls, pointwise_chain),
        *(deep_towers, wide_split, slice_chain, row_writes, lstm, many_outputs, many_inputs),
        *(residual_network, dynamic_transformer, parallel_linears, many_views, in_place_chain),
        *(long_skips, conditions),
    )
}
