"""A CPU's tile may read past the last row of a temporary, which is given room for that. These run
on the interpreter, which checks every access."""

import json

import torch
from torch.export import Dim

from harness import COMMAND, export, portfire

FLAGS = "--plugin", COMMAND.parent / "tests/rigged.so", "--device", "rigged:0"


def test_rows_whose_distance_is_found_after_they_are_written():
    def product(x, weight, kept):
        written = x.cumsum(0)
        count = kept.nonzero().shape[0]
        return written.as_strided((count, 16), (count, 1)) @ weight

    x, weight = torch.randn(2000), torch.randn(16, 32)
    feeds = [(x, weight, torch.arange(40) < count) for count in (37, 1, 0)]
    export(product, *feeds[0]).check(*FLAGS, feeds=feeds)


def test_distant_rows_do_not_multiply_the_memory():
    def first_tokens(x, weight):
        return x.cumsum(1)[:, 0] @ weight

    x, weight = torch.randn(2, 512, 128), torch.randn(128, 32)
    program = export(first_tokens, x, weight, dynamic_shapes=({0: Dim("batch")}, None))
    facts = json.loads(portfire("bench", program.path, "--json", "--runs", 1, *FLAGS).stdout)
    assert facts["peak_device_bytes"] < 1.25 * 2 * x.nbytes
