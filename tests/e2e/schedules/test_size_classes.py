"""One compile answers rightly in every size class, and on both sides of each border."""

import json

import pytest
import torch
from torch.export import Dim

from harness import export, portfire


class Layers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.odd = torch.nn.Linear(40, 75)
        self.heads = torch.nn.Parameter(torch.randn(3, 25, 20))

    def forward(self, x):
        hidden = self.odd(x).relu().unflatten(1, (3, 25)).transpose(0, 1)
        return hidden @ self.heads


def test_every_class_of_rows(schedule):
    program = export(Layers(), torch.randn(2, 40), dynamic_shapes=({0: Dim("rows")},))
    rows = 1, 2, 3, 4, 128, 129, 512, 513, 1024, 1025
    program.check(*schedule, feeds=[(torch.randn(n, 40),) for n in rows])
    facts = json.loads(portfire("bench", program.path, "--runs", 1, "--json", *schedule).stdout)
    assert facts["launches"] <= 3


@pytest.mark.full
def test_indices_widen_when_a_size_needs_it():
    """A sparse range overflows 32 bits as a huge tensor's addresses do, but takes no memory."""

    def function(x, limit):
        n = x.shape[0]
        sparse = torch.arange(0, n * 3_000_017, 3_000_017)
        scaled = (sparse % 11)[:, None] * x
        return {
            "map": sparse,
            "reduce": sparse.sum(),
            "rows": scaled.softmax(1),
            "matmul": scaled @ torch.eye(8).flip(0),
            "scan": sparse.cumsum(0),
            "item": sparse.clamp(max=limit.item()),
        }

    def feed(rows, limit):
        return torch.randn(rows, 8), torch.tensor(limit)

    program = export(function, *feed(5, 9), dynamic_shapes=({0: Dim("rows")}, None))
    cases = (5, 9), (715, 2**31), (717, 9), (5, 2**32 + 5), (1500, 2**63 - 1), (5, -(2**63))
    program.check("--schedule", "gpu", feeds=[feed(*case) for case in cases])
