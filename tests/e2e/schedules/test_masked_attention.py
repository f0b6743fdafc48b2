"""Attention skips the keys that a mask hides, and only those."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

from harness import compare, export

LEAST = torch.finfo(torch.float32).min


def attend(query, key, value, mask):
    return functional.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)


def random_runs(queries, keys):
    """Stretches of keys that are seen or hidden, with a row of each kind."""
    mask = (torch.rand(2, 1, 1, keys) < 0.02).cumsum(-1) % 3 == 0
    mask = mask & (torch.rand(2, 1, queries, keys) < 0.7)
    mask[0, 0, 0], mask[1, 0, -1] = False, True
    return mask


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_any_mask_gives_eagers_answer(dtype, schedule):
    def masked(query, key, value, mask):
        least = torch.zeros(mask.shape, dtype=dtype).masked_fill(~mask, torch.finfo(dtype).min)
        spelled = (query[:, ::2] @ key.mT).masked_fill(~mask, -torch.inf).softmax(-1) @ value
        return attend(query, key, value, mask), attend(query, key, value, least), spelled

    def feed(queries, keys):
        shapes = (2, 4, queries, 32), (2, 2, keys, 32), (2, 2, keys, 16)
        return *(torch.randn(shape, dtype=dtype) for shape in shapes), random_runs(queries, keys)

    queries, keys = Dim("queries", min=1), Dim("keys")
    shapes = {2: queries}, {2: keys}, {2: keys}, {2: queries, 3: keys}
    feeds = [feed(70, 333), feed(1, 500), feed(2, 31)]
    export(masked, *feeds[0], dynamic_shapes=shapes).check(*schedule, feeds=feeds)


@pytest.mark.full
def test_masks_that_together_hide_a_whole_row(schedule):
    """Keys at the least float then count, though one mask alone would hide them."""

    def masked(query, key, value, mask):
        clamped = (query @ key.mT + mask * LEAST).clamp(min=LEAST) + ~mask * LEAST
        future = torch.arange(600) > torch.arange(40)[:, None]
        padded = (query @ value.mT + mask * LEAST).masked_fill(future, -torch.inf)
        return clamped.softmax(-1) @ value, padded.softmax(-1) @ key

    inputs = torch.randn(1, 2, 40, 16), *torch.randn(2, 1, 2, 600, 16), torch.arange(600) < 200
    export(masked, *inputs).check(*schedule)


@pytest.mark.full
def test_a_score_can_make_up_for_the_least_float16(schedule):
    query, key, value = torch.randn(1, 2, 40, 32).half(), *torch.randn(2, 1, 1, 1024, 32).half()
    mask = (torch.arange(1024) >= 300).half().expand(40, -1) * torch.finfo(torch.float16).min
    query[:, :, 0], key[:, :, 900] = 200, 200
    export(attend, query, key, value, mask).check(*schedule)


class Window(nn.Module):
    """Attends to the last 100 keys before each position, and to the first few."""

    def forward(self, query, key, value, start):
        distance = torch.arange(query.shape[2])[:, None] + start - torch.arange(key.shape[2])
        mask = (distance >= 0) & (distance < 100) | (torch.arange(key.shape[2]) < 4)
        return attend(query, key, value, mask), attend(query, key, value, ~mask * LEAST)


def test_hidden_keys_are_not_read():
    schedule = ()

    def feed(queries):
        return torch.randn(1, 2, queries, 32), *torch.randn(2, 1, 1, 2048, 32), torch.tensor(900)

    program = export(Window(), *feed(80), dynamic_shapes=({2: Dim("n", min=1)}, None, None, None))
    for queries in 80, 1:
        query, key, value, start = feed(queries)
        want = Window()(query, key, value, start)
        value[:, :, 256:512] = value[:, :, 1280:] = torch.nan
        compare(program.run(*schedule, feed=(query, key, value, start)), want)
