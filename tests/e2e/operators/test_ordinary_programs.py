"""Valid programs at the edges of what export records."""

import copy
import math

import pytest
import torch
from torch import nn, tensor
from torch.export import Dim
from torch.nn import functional as F

import portfire
from harness import BAD_INPUT, check, compare, difference, export

pytestmark = pytest.mark.usefixtures("built_library")
AUTO, x = Dim.AUTO, torch.randn


def test_writes_reach_what_eager_returns_as_a_view():
    def write(a):
        whole, summed, halved = a * 1, a * 1, a[:, : a.shape[1] // 2] * 1
        row = whole[1]
        whole.sum_to_size(whole.shape).mul_(2)
        summed.sum_to_size(1, summed.shape[1]).mul_(2)
        halved.flatten().add_(1)
        return row + 1, summed, halved

    check(write, x(4, 6), dynamic_shapes=({0: AUTO, 1: AUTO},), feeds=[(x(4, 6),), (x(3, 9),)])


def test_terms_that_eager_skips_are_skipped():
    def skip(a, ones):
        uneven = torch.arange(9.0) ** 2
        return (
            torch.addmm(ones, a, a, alpha=0),
            torch.addmv(ones[0], a, ones[0], alpha=0),
            torch.baddbmm(ones[None], a[None], a[None], alpha=0),
            torch.addmm(a, ones, ones, beta=0),
            torch.addr(ones, a[2], a[2], alpha=0),
            *(
                torch.gradient(a, spacing=spacing, dim=1, edge_order=order)
                for spacing in (0.5, [uneven])
                for order in (1, 2)
            ),
        )

    a = x(9, 9)
    a[2, 4], a[3, 1], a[4, 8] = math.nan, math.inf, -math.inf
    check(skip, a, torch.ones(9, 9))


@pytest.mark.full
def test_an_optimised_archive_still_refuses_a_size_that_makes_a_copy_a_view():
    def write(a):
        b = a * 1
        b.t().contiguous().add_(1)
        return b

    program = export(write, x(4, 6), dynamic_shapes=({0: AUTO},)).opt()
    program.refused(BAD_INPUT, "is a view if", feed=(x(1, 6),))


@pytest.mark.parametrize("family", ["cpu", pytest.param("gpu", marks=pytest.mark.full)])
def test_an_automatic_size_may_be_0(family):
    def attend(past, new, mask):
        keys = torch.cat([past, new], 2)
        spelled_out = (new @ past.mT).softmax(-1) @ past
        attended = [
            F.scaled_dot_product_attention(new, k, k, m) for k, m in [(keys, mask), (past, None)]
        ]
        return keys, *attended, spelled_out, past.logsumexp(2), past.softmax(2), past @ past.mT

    feeds = [
        (x(1, 2, past, 8), x(1, 2, new, 8), x(new, past + new))
        for past, new in [(5, 3), (0, 3), (0, 1)]
    ]
    check(
        attend,
        *feeds[0],
        dynamic_shapes=({2: AUTO}, {2: AUTO}, {0: AUTO, 1: AUTO}),
        feeds=feeds,
        flags=("--schedule", family),
    )


def test_one_element_of_an_automatic_size_broadcasts():
    def ends(past, new):
        both = torch.cat([past, new])
        edited = both * 1
        edited[:1] = new[-1:]
        return new - new[:1], both * both[-1:], new[-1:].squeeze(0), new[:1].expand(3, 8), edited

    feeds = [(x(4, 8), x(5, 8)), (x(0, 8), x(1, 8))]
    program = check(ends, *feeds[0], dynamic_shapes=({0: AUTO}, {0: AUTO}), feeds=feeds)
    program.opt(feeds=feeds[:1])
    program.refused(BAD_INPUT, "args_1", feed=(x(4, 8), x(0, 8)))


class Memories(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain = torch.zeros(8, 4)
        self.keys, self.values = map(nn.Buffer, x(8, 2, 4).unbind(1))
        whole, line = x(6, 4), x(12)
        self.whole, self.corner = nn.Buffer(whole), nn.Buffer(whole[1:3, 2:].t())
        self.head, self.tail = nn.Buffer(line[1:8]), nn.Buffer(line[4:])

    def forward(self, a):
        self.plain[2:5] += a
        self.keys[1], self.values[2] = a, a * 2
        self.corner += 1
        self.whole[2] *= a
        self.head.mul_(2)
        self.tail[:4] += a
        return [t * 1 for t in (self.plain, *self.buffers())]


def test_attributes_and_buffers_that_share_storage_are_state():
    module = Memories()
    exported = export(copy.deepcopy(module), x(4))
    programs = portfire.load(exported.path), portfire.load(exported.opt().path)
    assert {"plain", "keys", "values", "whole"} < set(programs[0].state())
    for a in x(3, 4):
        want = module(a)
        for program in programs:
            assert [fault for fault in map(difference, program(a), want) if fault] == []


@pytest.mark.full
def test_records_that_pytorch_gets_wrong():
    def count(i, w):
        runs = torch.unique_consecutive(w.round(), return_inverse=True, return_counts=True)
        inverse = torch.unique(w.round(), return_inverse=True)[1]
        return i.bincount(w) * 2, i.bincount(w.double()), i.int().bincount() + 1, *runs, inverse * 2

    check(count, tensor([0, 2, 2, 5]), x(4))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.linear = nn.Conv1d(4, 4, 3), nn.LayerNorm(6), nn.Linear(6, 6)

    def forward(self, a):
        h = self.linear(self.norm(self.conv(a)))
        with torch.autocast("cpu", enabled=False):
            full = self.linear(h.float())
        attended = F.scaled_dot_product_attention(full, h, h)
        return h, full, attended, F.mse_loss(h, full), torch.cat([h, full]), a @ a.mT


def test_a_model_that_was_exported_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        program = export(Mixed(), x(2, 4, 8))
        want = program.module(*program.sample)
    compare(program.run(), want)


@pytest.mark.full
def test_a_model_that_was_exported_with_another_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        check(lambda i: (torch.ones(3) / 3, i / 7, i * 0.1, torch.arange(0.5, 3)), tensor([1, 2]))
    finally:
        torch.set_default_dtype(torch.float32)
