"""Sizes that the data decides, and sizes of 0."""

import torch
from torch.export import Dim

from harness import BAD_INPUT, export


def selections(x, count):
    rows = x[x[:, 0] > 0]
    columns = x[:, x[0] > 0]
    n = count.item()
    torch._check(n >= 0)
    torch._check(n <= 9)
    grid = torch.ones(rows.shape[0], n) * torch.arange(n)
    return {
        "rows": rows.softmax(1),
        "product": rows @ x.t(),
        "over the columns": columns @ columns.t(),
        "total": columns.sum(1),
        "transposed and joined": torch.cat([grid.t().flatten(), x[0]]),
        "total of a transposed grid": grid.t().flatten().cumsum(0).sum(),
        "positions": (x > 0).nonzero(),
        "repeated": x[0].repeat(n),
    }


def test_sizes_from_data_may_be_anything_from_0(schedule):
    x, three, zero = torch.randn(12, 7), torch.tensor(3), torch.tensor(0)
    program = export(selections, x, three, dynamic_shapes=({0: Dim("n", min=1)}, None))
    feeds = [(x, three), (-x.abs(), three), (x.abs(), zero), (-x[:1].abs(), zero)]
    program.check(*schedule, feeds=feeds)
    program.refused(BAD_INPUT, "<= 9", flags=schedule, feed=(x, torch.tensor(10)))
