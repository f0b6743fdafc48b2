"""Matmul, convolution and attention at sizes that leave part of a tile or a vector over."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from harness import check

# Rows, depth, columns.
PRODUCTS = [
    (1, 1, 1),
    (1, 67, 35),
    (35, 67, 1),
    (7, 1, 17),
    (6, 16, 16),
    (13, 300, 33),
    (67, 9, 131),
]


class Each(nn.Module):
    """Gives each layer its own input, and names the results after the layers."""

    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, inputs):
        pairs = enumerate(zip(self.layers, inputs, strict=True))
        return {f"{k} {' '.join(repr(layer).split())}": layer(x) for k, (layer, x) in pairs}


def check_layers(cases, flags):
    layers, shapes = zip(*cases, strict=True)
    check(Each(layers), [torch.randn(shape) for shape in shapes], flags=flags)


def test_products_with_weights(schedule):
    check_layers([(nn.Linear(k, n), (m, k)) for m, k, n in PRODUCTS], schedule)


def test_products_of_inputs(schedule):
    pairs = {f"{m}x{k}x{n}": (torch.randn(m, k), torch.randn(k, n)) for m, k, n in PRODUCTS}
    check(lambda pairs: {name: a @ b for name, (a, b) in pairs.items()}, pairs, flags=schedule)


def test_products_with_many_deep_rows():
    """Large enough for a CPU to unroll the sum, and with wide vectors to stream the rows."""

    def program(a, b, weight):
        return {
            "streamed": (a @ b).relu() + a[:, :128],
            "in parts": F.linear(a[:61, :1024].repeat(1, 3), weight),
        }

    check(program, torch.randn(515, 1030), torch.randn(1030, 128), torch.randn(100, 3072))


def test_products_between_views_and_pointwise_work(schedule):
    def program(a, b, v):
        shared = a[0] @ b[0]
        return {
            "transposed": b.mT @ a.mT,
            "broadcast batch": a[:, None] @ b,
            "strided": a[:, 1::2, 3:] @ b[:, :-3, ::3],
            "vectors": (a @ v, v @ b, v @ v),
            "computed operand": a.tanh() @ (b + 1),
            "scaled sum": torch.baddbmm(b[:, :1], a, b, beta=0.5, alpha=-2),
            "epilogue": F.gelu(a @ b + b[:, :1]).mT * a[:, None, :, 0],
            "used twice": (shared.relu(), shared.sum(1)),
            "no depth": a[..., :0] @ b[:, :0],
            "einsum": torch.einsum("bik,bkj->ji", a, b),
            "integers": (a * 9).long() @ (b * 9).long(),
        }

    check(program, torch.randn(3, 11, 19), torch.randn(3, 19, 23), torch.randn(19), flags=schedule)


def test_padding_of_a_tile_never_meets_infinity(schedule):
    x = torch.randn(7, 19)
    x[2, -1], x[6, 0] = float("inf"), float("nan")
    image = torch.randn(1, 3, 6, 7)
    image[0, 2, 0, 0], image[0, 0, -1, -1] = float("inf"), float("nan")
    check(Each([nn.Linear(19, 21), nn.Conv2d(3, 5, 3, padding=1)]), [x, image], flags=schedule)


@pytest.mark.filterwarnings("ignore:Using padding=")
def test_convolutions(schedule):
    cases = [
        (nn.Conv2d(1, 1, 1), (1, 1, 1, 1)),
        (nn.Conv2d(19, 35, 1, stride=2), (2, 19, 7, 9)),
        (nn.Conv2d(5, 17, 3, padding=1), (3, 5, 13, 11)),
        (nn.Conv2d(32, 48, 3, padding=1), (1, 32, 15, 14)),
        (nn.Conv2d(3, 9, (2, 5), stride=(3, 2), padding=(0, 4), dilation=(2, 1)), (1, 3, 14, 9)),
        (nn.Conv2d(4, 6, 5, padding=3), (1, 4, 2, 1)),
        (nn.Conv2d(3, 20, 4, stride=4), (3, 18, 17)),
        (nn.Conv2d(3, 4, 4, padding="same", bias=False), (1, 3, 6, 7)),
        (nn.Conv2d(3, 4, 3, padding=2, padding_mode="reflect"), (1, 3, 6, 7)),
        (nn.Conv1d(7, 18, 3, stride=2, padding=1), (2, 7, 41)),
        (nn.Conv3d(2, 5, 3, stride=(1, 2, 1), padding=1), (1, 2, 4, 7, 5)),
    ]
    check_layers(cases, schedule)


def test_grouped_and_transposed_convolutions(schedule):
    cases = [
        (nn.Conv2d(12, 18, 3, padding=1, groups=3), (2, 12, 7, 5)),
        (nn.Conv2d(19, 19, 3, stride=2, padding=1, groups=19), (2, 19, 9, 10)),
        (nn.Conv2d(5, 15, 3, dilation=2, groups=5), (1, 5, 9, 8)),
        (nn.ConvTranspose2d(5, 7, 3, stride=2, padding=1, output_padding=1), (2, 5, 4, 5)),
        (nn.ConvTranspose2d(5, 18, (4, 3), stride=(2, 3), padding=(3, 1)), (2, 5, 4, 5)),
        (nn.ConvTranspose2d(4, 6, 2, stride=2, output_padding=1, groups=2), (1, 4, 3, 1)),
        (nn.ConvTranspose1d(6, 4, 2, stride=3, dilation=2, groups=2), (1, 6, 9)),
        (nn.ConvTranspose2d(4, 6, (4, 3), (2, 3), (1, 0), (1, 2), groups=2), (2, 4, 3, 5)),
        (nn.ConvTranspose3d(3, 2, 2, (2, 1, 2), bias=False), (3, 2, 3, 4)),
    ]
    check_layers(cases, schedule)


def test_attention(schedule):
    def program(q, k, v, mask, bias):
        attend = F.scaled_dot_product_attention
        return {
            "plain": attend(q, k, v),
            "causal": attend(q, k, v, is_causal=True),
            "masked": attend(q, k, v, mask),
            "biased": attend(q, k, v, bias, scale=0.7),
            "one query": attend(q[:, :, :1], k, v),
            "large scores": attend(q * 30, k, v),
        }

    mask = torch.rand(2, 1, 19, 70) < 0.5
    mask[0, 0, 3] = False  # a query that sees no key gives zeros
    mask[1, 0, 5, :66] = False
    q, k, v = torch.randn(2, 3, 19, 10), torch.randn(2, 3, 70, 10), torch.randn(2, 3, 70, 21)
    check(program, q, k, v, mask, torch.randn(3, 19, 70), flags=schedule)
