"""Grouped matrix products, as in mixture-of-experts layers."""

import pytest
import torch
from torch import nn
from torch.export import Dim

from harness import check


def ends(*values):
    return torch.tensor(values, dtype=torch.int32)


class Experts(nn.Module):
    """The expert that no row goes to is all NaN."""

    def __init__(self):
        super().__init__()
        weight = torch.randn(4, 24, 16).index_fill(0, torch.tensor([1]), torch.nan)
        self.weight = nn.Parameter(weight.bfloat16())

    def forward(self, rows, offsets):
        return torch._grouped_mm(rows, self.weight.mT, offsets)


def test_few_rows_and_many():
    groups = ends(9, 9, 10, 40), ends(0, 0, 2, 3), ends(100, 100, 100, 100)
    feeds = [(torch.randn(int(each[-1]), 16).bfloat16(), each) for each in groups]
    check(Experts(), *feeds[0], feeds=feeds, dynamic_shapes=[{0: Dim.DYNAMIC}, None])


@pytest.mark.full
def test_the_other_forms(schedule):
    def body(stack, x, y, offsets):
        return {
            "rows": torch._grouped_mm(y.T.contiguous(), stack, offsets),
            "columns": torch._grouped_mm(stack, y, offsets),
            "depth": torch._grouped_mm(x, y.T.contiguous(), offsets),
            "batch": torch._grouped_mm(stack, stack),
        }

    tensors = (torch.randn(shape).bfloat16() for shape in ((3, 16, 16), (8, 32), (16, 32)))
    check(body, *tensors, ends(8, 8, 32), flags=schedule)
