"""Small models of the common architectures, from each kind of export, on each schedule."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

from harness import ROOT, Program, export


def conv_norm(inputs, outputs, size, stride=1, groups=1):
    norm = nn.BatchNorm2d(outputs)
    # A fresh batch norm is the identity, which would hide a wrong fold.
    for tensor in norm.weight, norm.bias, norm.running_mean:
        nn.init.normal_(tensor)
    norm.running_var.uniform_(0.5, 2)
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, norm)


class ResidualCnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(conv_norm(3, 12, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(conv_norm(12, 20, 3, 2), nn.ReLU(True), conv_norm(20, 20, 3))
        self.shortcut = conv_norm(12, 20, 1, 2)
        self.depthwise = nn.Sequential(conv_norm(20, 20, 5, groups=20), nn.Hardswish(True))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(20, 20, 1), nn.Sigmoid())
        self.head = nn.Linear(20, 7)

    def forward(self, image):
        x = self.stem(image)
        y = self.block(x)
        y += self.shortcut(x)
        y = self.depthwise(y.relu_())
        y = y * self.gate(y)
        return self.head(y.mean((2, 3))), y


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 24)
        self.places = nn.Embedding(40, 24)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(24, 3, 52, activation=act, norm_first=pre, batch_first=True)
            for act, pre in [("gelu", False), ("relu", True)]
        )

    def forward(self, tokens):
        padding = tokens == 0
        x = self.words(tokens) + self.places(torch.arange(tokens.shape[1]))
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=padding)
        return x, F.normalize(x.masked_fill(padding[..., None], 0).sum(1))


class Decoder(nn.Module):
    """Rotary positions, grouped queries, a gated feed-forward, and a head tied to the embedding."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 32)
        self.norms = nn.ModuleList(nn.RMSNorm(32, eps=1e-5) for _ in range(3))
        self.qkv = nn.Linear(32, 64, bias=False)
        self.out = nn.Linear(32, 32, bias=False)
        self.up = nn.Linear(32, 2 * 44, bias=False)
        self.down = nn.Linear(44, 32, bias=False)
        self.head = nn.Linear(32, 50, bias=False)
        self.head.weight = self.words.weight
        self.register_buffer("rates", 100 ** -(torch.arange(4) / 4), persistent=False)

    def rotate(self, x):
        angles = torch.arange(x.shape[2])[:, None] * self.rates
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        a, b = x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    def forward(self, tokens):
        x = self.words(tokens)
        heads = self.qkv(self.norms[0](x)).unflatten(-1, (8, 8)).transpose(1, 2)
        q, k, v = heads.split([4, 2, 2], 1)
        mixed = F.scaled_dot_product_attention(
            self.rotate(q), self.rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        gate, value = self.up(self.norms[1](x)).chunk(2, -1)
        x = x + self.down(F.silu(gate) * value)
        return self.head(self.norms[2](x))


def images(batch=2):
    return (torch.randn(batch, 3, 37, 45),)


def sentences(batch=2, length=13):
    tokens = torch.randint(1, 50, (batch, length))
    tokens[-1, length // 2 + 1 :] = 0
    return (tokens,)


each_model = pytest.mark.parametrize(
    ("model", "feed"),
    [(ResidualCnn, images), (Encoder, sentences), (Decoder, sentences)],
    ids=["cnn", "encoder", "decoder"],
)


@each_model
def test_default_export(model, feed, schedule):
    export(model(), *feed()).check(*schedule, feeds=[feed(), feed()])


@each_model
def test_decomposed_export(model, feed):
    export(model(), *feed(), decompose=True).check()


@each_model
def test_optimised_archive(model, feed):
    export(model(), *feed()).opt().check()


def test_any_batch_of_images():
    program = export(ResidualCnn(), *images(), dynamic_shapes=({0: Dim("batch", max=64)},))
    program.check(feeds=[images(1), images(5)])


@pytest.mark.parametrize("model", [Encoder, Decoder])
def test_any_batch_and_length(model):
    shapes = ({0: Dim("batch", max=8), 1: Dim("length", max=40)},)
    program = export(model(), *sentences(), dynamic_shapes=shapes)
    program.check(feeds=[sentences(1, 2), sentences(3, 17), sentences(2, 40)])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_other_precisions(dtype):
    export(Decoder().to(dtype), *sentences()).check()


def test_the_demo_model():
    path = ROOT / "examples/digits/digits.pt2"
    exported = torch.export.load(path)
    Program(path, exported.module(), (torch.rand(1, 1, 8, 8),), exported).check()
