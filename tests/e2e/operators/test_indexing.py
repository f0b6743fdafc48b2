"""Indexing, sorting and counting: what the operator database has no samples for."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from harness import BAD_INPUT, check, export

aten = torch.ops.aten
NAN, INF = math.nan, math.inf


def test_masks_follow_the_data():
    def program(x, rows, source):
        mask = x > 0
        return {
            "elements": x[mask],
            "rows": x[rows],
            "columns": x.T[:, rows],
            "select": x.masked_select(rows[:, None]),
            "scatter": x.masked_scatter(mask, source),
            "put one value": x.index_put((rows,), source[0]),
            "add one value": x.index_put((mask,), source[1], accumulate=True),
            "put a row": x.index_put((rows,), source[:3]),
        }

    x, source = torch.randn(4, 3), torch.randn(12)
    rows = torch.tensor([True, False, True, True])
    nothing = torch.zeros(4, dtype=torch.bool)
    feeds = [(x, rows, source), (-x.abs(), nothing, source), (x.abs(), ~nothing, source)]
    check(program, x, rows, source, feeds=feeds)


def test_embedding_bags():
    def program(weight, ids, offsets, scales):
        results = {
            "scaled": F.embedding_bag(ids, weight, offsets, mode="sum", per_sample_weights=scales)
        }
        for mode in ("sum", "mean", "max"):
            for padding in (None, -8):
                options = {"mode": mode, "padding_idx": padding}
                results[f"{mode} {padding}"] = F.embedding_bag(ids, weight, offsets, **options)
                results[f"{mode} {padding} even"] = F.embedding_bag(
                    ids.view(4, 2), weight, **options
                )
        results["winners"] = aten._embedding_bag(weight, ids, offsets, False, 2)[3]
        results["gradient"] = aten.embedding_dense_backward(weight[:8], ids, 10, 3, True)
        return results

    ids, offsets = torch.tensor([2, 2, 3, 9, 0, 2, 7, 3]), torch.tensor([0, 0, 2, 5, 5, 8])
    check(program, torch.randn(10, 5), ids, offsets, torch.randn(8))


def test_order_statistics_with_ties_and_nan():
    def program(x, edges):
        return {
            "median": x.median(1),
            "nanmedian": (x.nanmedian(1).values, x[:2].nanmedian(1).indices),
            "whole": (x.median(), x.nanmedian()),
            "mode": x.nan_to_num().mode(1),
            "greatest": x.topk(1).values,
            "least": x.topk(2, largest=False).values,
            "quantile": torch.ops.aten.quantile.scalar(x.nan_to_num(0, 9, -9), 0.3, 1),
            "left": torch.searchsorted(edges, x),
            "right": torch.bucketize(x, edges, right=True),
            "isin": torch.isin(x, x[1:].repeat(5, 1)),
        }

    rows = [[1, 7, 1, 3, 3, 0], [NAN, 2, NAN, -INF, 2, INF], [NAN] * 6, [5, 4, 5, 4, 0, -0.0]]
    check(program, torch.tensor(rows), torch.tensor([-INF, 0, 1, 1, 1, 3, 4, INF]))


def test_sizes_that_the_data_gives():
    def program(ids):
        rows = (ids % 2).view(-1, 3)
        return {
            "unique": ids.unique(return_inverse=True, return_counts=True),
            "runs": ids.unique_consecutive(return_inverse=True, return_counts=True),
            "rows": rows.unique(dim=0, return_inverse=True, return_counts=True),
            "bincount": ids.bincount(minlength=3),
            "repeated": (ids * 10).repeat_interleave(ids),
        }

    ids = torch.randint(6, (30,))
    check(program, ids, feeds=[(ids,), (ids * 0,), (torch.arange(30).flip(0),)])


def test_one_compile_serves_every_length():
    def program(x):
        return {
            "median": x.median(0),
            "topk": x.topk(2),
            "search": torch.searchsorted(x.sort().values, x),
            "repeat": x.repeat_interleave(3),
            "pdist": F.pdist(x[:, None]),
        }

    feeds = [(torch.randn(n),) for n in (7, 3, 64, 129)]
    check(program, *feeds[0], dynamic_shapes=({0: Dim.DYNAMIC},), feeds=feeds)


@pytest.mark.parametrize(
    ("program", "bad", "words"),
    [
        (lambda i: F.one_hot(i, 3), 3, "one_hot"),
        (lambda i: torch.ones(3).index_add(0, i, torch.ones(2)), -1, "index_add"),
        (lambda i: torch.ones(2).repeat_interleave(i, output_size=3), 0, "sum of the repeats"),
    ],
)
def test_bad_indices_are_reported(program, bad, words):
    export(program, torch.tensor([1, 2])).refused(BAD_INPUT, words, feed=(torch.tensor([1, bad]),))
