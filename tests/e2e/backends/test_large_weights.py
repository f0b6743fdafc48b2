"""Weights that are larger than the device's largest buffer."""

import pytest
import torch
from torch import nn
from torch.export import Dim

from harness import BAD_INPUT, COMMAND, UNSUPPORTED, export, portfire

SMALL = "--plugin", COMMAND.parent / "tests/other_cpu.so", "--device", "other"


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setenv("BUFFER_BYTES", "65536")


class Large(nn.Module):
    """Each weight has from 100 to 200 kB."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(1001, 48)
        self.head = nn.Linear(48, 1001)
        self.head.weight = self.table.weight
        self.rows_are_inputs = nn.Parameter(torch.randn(1001, 70).half() / 30)
        self.experts = nn.Parameter(torch.randn(5, 48, 130))
        self.codes = nn.Buffer(torch.randint(-8, 8, (2100, 48), dtype=torch.int8))
        self.scales = nn.Buffer(torch.rand(2100, 3))

    def forward(self, ids):
        x = self.table(ids)
        logits = self.head(x)
        quantised = (self.codes.view(2100, 3, 16) * self.scales[..., None]).view(2100, 48)
        return {
            "tied": logits,
            "cut sum": logits.half() @ self.rows_are_inputs,
            "batch": x.expand(5, -1, -1) @ self.experts,
            "quantised": nn.functional.linear(x, quantised),
            "from the end": self.table.weight[-1 - ids],
            "slices": self.table.weight[250:400, 3:9] + self.table.weight[-2, :6],
        }


@pytest.fixture(scope="module")
def program():
    torch.manual_seed(0)
    ids = torch.tensor([0, 255, 256, 700, 1000])
    return export(Large(), ids, dynamic_shapes=({0: Dim("n", max=6)},))


@pytest.mark.parametrize("family", ["cpu", pytest.param("gpu", marks=pytest.mark.full)])
def test_they_run_in_parts(program, family):
    program.check(*SMALL, "--schedule", family)


def test_an_index_out_of_range_is_still_refused(program):
    feed = program.write_feed((torch.tensor([3, 1001]),))
    assert (
        "out of range" in portfire("run", program.path, "-i", feed, *SMALL, status=BAD_INPUT).stderr
    )


def test_what_cannot_be_cut_is_named_with_both_sizes():
    convolution = export(nn.Conv1d(64, 128, 3), torch.randn(1, 64, 5))
    words = "p_weight has 98304 bytes", "has 65536", "aten.convolution"
    convolution.refused(UNSUPPORTED, *words, flags=SMALL)
    export(torch.neg, torch.ones(20000)).refused(UNSUPPORTED, "80000 bytes", "65536", flags=SMALL)
