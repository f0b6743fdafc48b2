"""What an export on a GPU holds. These operators do not run here, so each has a twin that does."""

import dataclasses
import re
import zipfile

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

from harness import UNSUPPORTED, Function, export, new_folder

aten = torch.ops.aten
sdpa = functional.scaled_dot_product_attention


def as_from_gpu(path):
    """The same archive, with every device a GPU's."""
    moved = new_folder() / "model.pt2"
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(moved, "w") as archive:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith(".json"):
                data = re.sub(rb'"type": "cpu", "index": null', b'"type": "cuda", "index": 0', data)
            archive.writestr(name, data)
    assert moved.read_bytes().count(b'"cuda"') > 1
    return moved


def check_twins(pairs, *sample, feeds=None, **options):
    """`pairs` maps each name to a call as a GPU has it, and its twin."""

    def side(which):
        return lambda *args: {name: pair[which](*args) for name, pair in pairs.items()}

    program = export(side(0), *sample, **options)
    twin = dataclasses.replace(program, path=as_from_gpu(program.path), module=Function(side(1)))
    twin.check(feeds=feeds or [sample])


def test_attention():
    efficient, flash = (
        aten._scaled_dot_product_efficient_attention,
        aten._scaled_dot_product_flash_attention,
    )
    cudnn = aten._scaled_dot_product_cudnn_attention

    def seen(q, k, shift):
        return torch.ones(q.size(2), k.size(2), dtype=torch.bool).tril(
            shift * (k.size(2) - q.size(2))
        )

    def lengths_first(q, k, v, _):
        moved = [x.transpose(1, 2) for x in (q, k, v)]
        return aten._efficient_attention_forward(*moved, *[None] * 5, 0.0, 2)[0].transpose(1, 2)

    def flash_lengths_first(q, k, v, _):
        moved = [x.transpose(1, 2) for x in (q, k, v)]
        options = None, None, q.size(2), k.size(2), 0.0, True, False
        return aten._flash_attention_forward(*moved, *options, window_size_left=-1)[0]

    pairs = {
        "efficient": (
            lambda q, k, v, bias: efficient(q, k, v, bias, False, 0.0, True, scale=0.5)[0],
            lambda q, k, v, bias: sdpa(
                q, k, v, bias.masked_fill(~seen(q, k, 0), -torch.inf), scale=0.5
            ),
        ),
        "cudnn": (
            lambda q, k, v, _: cudnn(q, k, v, None, True, 0.0, True)[0],
            lambda q, k, v, _: sdpa(q, k, v, is_causal=True),
        ),
        "flash, whose mask ends at the last key": (
            lambda q, k, v, _: flash(q, k[:, :2], v[:, :2], 0.0, True)[0],
            lambda q, k, v, _: sdpa(q, k[:, :2], v[:, :2], seen(q, k, 1), enable_gqa=True),
        ),
        "totals": (
            lambda q, k, v, _: flash(q, k, v)[1],
            lambda q, k, *_: (q @ k.mT / 8**0.5).logsumexp(-1),
        ),
        "lengths first": (lengths_first, lambda q, k, v, _: sdpa(q, k, v, seen(q, k, 1))),
        "flash, lengths first": (
            flash_lengths_first,
            lambda q, k, v, _: sdpa(q, k, v, seen(q, k, 1)).transpose(1, 2),
        ),
    }

    def feed(keys):
        return torch.randn(2, 4, 5, 8), *torch.randn(2, 2, 4, keys, 8), torch.randn(2, 4, 5, keys)

    keys = Dim("keys", min=5, max=64)
    shapes = None, {2: keys}, {2: keys}, {3: keys}
    check_twins(pairs, *map(torch.clone, feed(9)), feeds=[feed(9), feed(5)], dynamic_shapes=shapes)


@pytest.fixture
def shape_rules():
    """PyTorch finds these operators' shapes by running them on the GPU, unless it has a rule."""
    library = torch.library.Library("aten", "IMPL", "Meta")
    yield library.impl
    library._destroy()


def test_convolutions_and_norms(shape_rules):
    s, p, d = [2, 1], [1, 2], [1, 2]

    def plain(x, w, bias=None, groups=2):
        return functional.conv2d(x, w, bias, s, p, d, groups)

    def transposed(x, w, bias=None):
        return functional.conv_transpose2d(x, w, bias, s, p, [1, 0], 2, d)

    def norm(x, w, bias):
        return functional.batch_norm(x, bias, bias.exp(), w[:, 0, 0, 0], bias, eps=0.1)

    def fused_norm(op):
        return lambda x, w, b: op(x, w[:, 0, 0, 0], b, b, b.exp(), False, 0.3, 0.1)[0], norm

    def grid(x):
        return functional.affine_grid(x[:, 0, :2, :3], [2, 4, 3, 5], align_corners=True)

    pairs = {
        "cudnn_convolution": (
            lambda x, w, b: (x, w, p, s, d, 2, False, False, False),
            lambda x, w, b: plain(x, w),
        ),
        "cudnn_convolution_transpose": (
            lambda x, w, b: (x, w, p, [1, 0], s, d, 2, False, False, False),
            lambda x, w, b: transposed(x, w),
        ),
        "cudnn_convolution_relu": (
            lambda x, w, b: (x, w, b, s, p, d, 2),
            lambda *a: plain(*a).relu(),
        ),
        "miopen_convolution_add_relu": (
            lambda x, w, b: (x, w, plain(x, w), -0.5, b, s, p, d, 2),
            lambda x, w, b: (plain(x, w, b) - plain(x, w) / 2).relu(),
        ),
        "miopen_convolution": (lambda x, w, b: (x, w, b, p, s, d, 2, False, False), plain),
        "miopen_convolution_transpose": (
            lambda x, w, b: (x, w, b, p, [1, 0], s, d, 2, False, False),
            transposed,
        ),
        "_conv_depthwise2d": (
            lambda x, w, b: (x, w[:, :1], [3, 3], b, s, p, d),
            lambda x, w, b: plain(x, w[:, :1], b, 4),
        ),
        "cudnn_grid_sampler": (
            lambda x, *_: (x, grid(x)),
            lambda x, *_: functional.grid_sample(x, grid(x), align_corners=True),
        ),
        "cudnn_affine_grid_generator": (
            lambda x, *_: (x[:, 0, :2, :3], 2, 4, 3, 5),
            lambda x, *_: grid(x),
        ),
    }
    sample = torch.randn(2, 4, 7, 6), torch.randn(4, 2, 3, 3), torch.randn(4)
    for name, (arguments, twin) in pairs.items():
        shape = twin(*sample).shape
        shape_rules(name, lambda x, *_, shape=shape: x.new_empty(shape))
        pairs[name] = (
            lambda *a, name=name, arguments=arguments: getattr(aten, name)(*arguments(*a)),
            twin,
        )
    pairs |= {
        "miopen": fused_norm(aten.miopen_batch_norm),
        "cudnn": fused_norm(aten.cudnn_batch_norm),
    }
    check_twins(pairs, *sample)


@pytest.mark.full
@pytest.mark.parametrize("op", [aten.miopen_batch_norm, aten.cudnn_batch_norm])
def test_a_batch_norm_that_trains_updates_its_statistics(op):
    class Norm(nn.BatchNorm2d):
        def forward(self, x):
            before = self.running_mean.clone()
            operands = self.weight, self.bias, self.running_mean, self.running_var
            y = op(x, *operands, True, self.momentum, self.eps)[0] if fused else super().forward(x)
            return y, before, self.running_mean.clone(), self.running_var.clone()

    feeds = [(torch.randn(2, 3, 4, 4) * 3 + 1,)]
    fused = True
    program = export(Norm(3, eps=0.1, momentum=0.3), *feeds[0])
    fused = False
    dataclasses.replace(program, module=Norm(3, eps=0.1, momentum=0.3)).check(feeds=feeds)


@pytest.mark.full
def test_a_window_of_flash_attention_is_refused():
    def model(q):
        options = None, None, 5, 5, 0.0, True, False
        return aten._flash_attention_forward(q, q, q, *options, window_size_left=2)[0]

    export(model, torch.randn(1, 5, 2, 8)).refused(UNSUPPORTED, "window_size_left")


@pytest.mark.full
def test_recurrent_layers():
    def layers(module, mode, miopen):
        module.requires_grad_(False)
        weights, runs = module._flat_weights, module.num_layers * (1 + module.bidirectional)
        options = module.num_layers, module.batch_first, 0.0, False, module.bidirectional, [], None

        def states(x, h):
            rows = h[:runs, : x.size(1 - module.batch_first)]
            return rows[..., : module.proj_size or 6], rows + 1 if mode == 2 else None

        def fused(x, h):
            first = x, [*weights], len(weights) // runs
            if miopen:
                return aten.miopen_rnn(*first, *states(x, h), mode, 6, *options)[:2]
            sizes = 6, module.proj_size
            return aten._cudnn_rnn(*first, h.new_empty(0), *states(x, h), mode, *sizes, *options)[
                : 2 + (mode == 2)
            ]

        def twin(x, h):
            output, state = module(x, states(x, h) if mode == 2 else states(x, h)[0])
            return (output, *state) if mode == 2 else (output, state)

        return fused, twin

    def cell(module):
        module.requires_grad_(False)
        is_lstm = isinstance(module, nn.LSTMCell)

        def fused(x, h):
            gates = x[0] @ module.weight_ih.T, h[0, :3] @ module.weight_hh.T
            op = aten._thnn_fused_lstm_cell if is_lstm else aten._thnn_fused_gru_cell
            return op(*gates, h[is_lstm + 0, :3], module.bias_ih, module.bias_hh)[: 1 + is_lstm]

        return fused, lambda x, h: module(x[0], (h[0, :3], h[1, :3]) if is_lstm else h[0, :3])

    pairs = {
        "lstm": layers(nn.LSTM(5, 6, 2, bidirectional=True, proj_size=4), 2, False),
        "gru": layers(nn.GRU(5, 6, batch_first=True), 3, True),
        "relu": layers(nn.RNN(5, 6, nonlinearity="relu", bias=False), 0, False),
        "tanh": layers(nn.RNN(5, 6), 1, True),
        "lstm cell": cell(nn.LSTMCell(5, 6)),
        "gru cell": cell(nn.GRUCell(5, 6)),
    }
    check_twins(pairs, torch.randn(4, 3, 5), torch.randn(4, 4, 6))
