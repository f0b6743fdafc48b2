"""Attention that is written as a product, a softmax and a product becomes one kernel."""

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as F

from harness import export, portfire

SCHEDULES = ["cpu", "gpu"]


def attention_launches(program, schedule):
    listing = portfire("inspect", program.path, "--kernels", "--schedule", schedule).stdout
    return listing.count(" attention_") + listing.count(" decoding_")


def heads(x):
    return x.unflatten(-1, (3, -1)).transpose(1, 2)


def forms(q, k, v, bias, visible):
    q, k, v = heads(q), heads(k), heads(v)

    def scores(factor):
        return (q * factor) @ k.mT

    hidden = scores(0.1).masked_fill(~visible, -torch.inf)
    capped = (scores(0.2) / 5).tanh() * 5 + bias
    least = torch.where(visible, scores(0.3), torch.finfo(q.dtype).min)
    summed = torch.einsum("bhqd,bhkd->bhqk", q * 0.4, k).softmax(-1)
    return {
        "a hidden row is NaN": hidden.softmax(-1) @ v,
        "capped": (capped.softmax(-1, dtype=torch.float32).to(v.dtype) @ v).transpose(1, 2),
        "a hidden row is the mean": F.dropout(least.softmax(-1), training=False) @ v,
        "einsum": torch.einsum("bhqk,bhkd->bqhd", summed, v).flatten(2),
        "keys first": v.mT @ (k @ (q * 0.5).mT).softmax(-2),
    }


def inputs(queries, keys, dtype=torch.float32):
    visible = torch.rand(queries, keys) > 0.3
    visible[1] = False
    q, k, v = (torch.randn(2, n, 48).to(dtype) for n in (queries, keys, keys))
    return q, k, v, torch.randn(3, queries, keys).to(dtype), visible


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_forms_at_any_length(schedule):
    queries, keys = Dim("queries", min=2, max=300), Dim("keys", min=2, max=300)
    sizes = {1: queries}, {1: keys}, {1: keys}, {1: queries, 2: keys}, {0: queries, 1: keys}
    program = export(forms, *inputs(21, 37), dynamic_shapes=sizes)
    program.check("--schedule", schedule, feeds=[inputs(21, 37), inputs(2, 130), inputs(5, 0)])
    assert attention_launches(program, schedule) in (5, 10, 15, 20)  # for each size class


def test_half_scores_are_rounded_where_eager_rounds_them():
    def attend(q, k, v, mask):
        return (q @ k.mT + mask).softmax(-1) @ v

    q, k, v = (torch.randn(2, 20, 16).bfloat16() * 0.7 for _ in range(3))
    mask = torch.zeros(20, 20).bfloat16()
    mask[3] = -10000  # swallows the scores in bfloat16, and not in float32
    assert attention_launches(export(attend, q, k, v, mask).check(), "cpu") == 1


def test_the_decomposed_operator_gives_zeroes_for_a_hidden_row():
    def attend(q, k, v, _, visible):
        return F.scaled_dot_product_attention(heads(q), heads(k), heads(v), visible)

    program = export(attend, *inputs(21, 37)).opt("decompose").check()
    assert "aten.scaled_dot_product_attention.default" not in program.operators()
    assert attention_launches(program, "cpu") == 1


def test_what_only_resembles_attention_is_left_alone():
    def near_misses(q, k, v):
        def scores(factor):
            return (q * factor) @ k.mT

        weights, shared = scores(0.1).softmax(-1), scores(0.2)
        powers = (scores(0.3) - scores(0.3).amax(-1, keepdim=True)).exp()
        return {
            "the weights are wanted": (weights @ v, weights),
            "the scores are wanted": (shared.softmax(-1) @ v, shared.sum(-1)),
            "over the queries": scores(0.4).softmax(-2) @ v,
            "another row's sum": powers / powers.sum(-1, keepdim=True).flip(-2) @ v,
            "some of the keys": scores(0.5).softmax(-1)[..., 1:] @ v[:, 1:],
            "weighted again": scores(0.6).softmax(-1).square() @ v,
        }

    program = export(near_misses, *(torch.randn(2, 20, 16) for _ in range(3))).check()
    assert attention_launches(program, "cpu") == 0
