"""One compile answers rightly in every size class, and on both sides of each border."""

import json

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
