"""The gradients of layers and losses through torch.compile, with nothing left to PyTorch."""

import functools
import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from harness import difference
from portfire import UnsupportedError, _backend

pytestmark = pytest.mark.usefixtures("built_library")

x = torch.randn


def compiled(function, **options):
    torch._dynamo.reset()
    options = {"device": "cpu", "fallback": False} | options
    return torch.compile(function, backend=_backend.backend, options=options)


def case(function, *operands, **options):
    return functools.partial(function, **options), operands


def pools():
    volume = x(2, 3, 5, 6, 7)
    return {
        "max 3-D": case(F.max_pool3d, volume, kernel_size=3, stride=2, padding=1, ceil_mode=True),
        "adaptive max 1-D": case(F.adaptive_max_pool1d, x(2, 3, 11), output_size=4),
        "adaptive max 2-D": case(F.adaptive_max_pool2d, x(3, 7, 5), output_size=(3, 6)),
        "adaptive max 3-D": case(F.adaptive_max_pool3d, volume, output_size=(2, 3, 4)),
        "mean 3-D": case(F.avg_pool3d, volume, kernel_size=3, stride=2, padding=1),
        "adaptive mean 3-D": case(F.adaptive_avg_pool3d, volume, output_size=(2, 3, 4)),
    }


def bags():
    ids, offsets = torch.tensor([1, 2, 4, 2, 2, 0, 5, 1]), torch.tensor([0, 3, 3, 5])
    cases = {}
    for mode in "sum", "mean", "max":
        bag = functools.partial(F.embedding_bag, mode=mode)
        cases[mode] = case(bag, ids, x(7, 5), offsets)
        cases[f"{mode} of rows"] = case(bag, ids.view(2, 4).int(), x(7, 5))
        cases[f"{mode} with padding"] = case(
            bag,
            ids,
            x(7, 5),
            F.pad(offsets, (0, 1), value=8),
            padding_idx=2,
            include_last_offset=True,
        )
    cases["weighted"] = case(
        lambda *a: F.embedding_bag(*a[:3], mode="sum", per_sample_weights=a[3], padding_idx=1),
        *(ids, x(7, 5), offsets, x(8)),
    )
    return cases


def distances():
    points = x(2, 4, 3)
    others = torch.cat([points[0, :1], x(4, 3)])  # one distance is 0
    cases = {"many": case(torch.cdist, x(30, 4), x(27, 4))}
    for p in 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, math.inf:
        cases[f"cdist {p}"] = case(torch.cdist, points, others, p=p)
    return cases | {f"pdist {p}": case(F.pdist, x(6, 3), p=p) for p in (1.0, 2.0)}


def layers():
    return {
        "weight norm": case(torch._weight_norm, x(4, 3, 5), x(4, 1, 1), dim=0),
        "weight norm of columns": case(torch._weight_norm, x(4, 3, 5), x(1, 1, 5), dim=2),
        "rrelu": case(F.rrelu, x(9)),
        "hardshrink": case(F.hardshrink, x(9)),
        "softshrink": case(F.softshrink, x(9)),
        "masked scatter": case(torch.masked_scatter, x(3, 4), x(3, 1) > 0, x(4, 4)),
        "replicate 1-D": case(F.pad, x(2, 5), pad=(2, -1), mode="replicate"),
        "replicate 2-D": case(F.pad, x(2, 3, 4, 5), pad=(2, 1, 0, 3), mode="replicate"),
        "replicate 3-D": case(F.pad, x(2, 1, 4, 5), pad=(1,) * 6, mode="replicate"),
    }


def samplers():
    modes = itertools.product(("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"))
    cases = {"3-D": case(F.grid_sample, x(1, 2, 3, 4, 5), x(1, 2, 3, 2, 3), align_corners=False)}
    for k, (mode, padding) in enumerate(modes):
        options = {"mode": mode, "padding_mode": padding, "align_corners": k % 2 == 0}
        cases[str(options)] = case(F.grid_sample, x(2, 3, 5, 6), 1.5 * x(2, 4, 7, 2), **options)
    return cases


def resizers():
    image, resize = x(2, 3, 7, 6), F.interpolate
    return {
        "nearest": case(resize, image, scale_factor=2),
        "nearest-exact": case(resize, image, size=(9, 4), mode="nearest-exact"),
        "linear": case(resize, x(2, 3, 7), size=11, mode="linear", align_corners=True),
        "bilinear": case(resize, image, scale_factor=1.7, mode="bilinear"),
        "bicubic": case(resize, image, size=(9, 4), mode="bicubic"),
        "trilinear": case(resize, image[None], size=(4, 9, 4), mode="trilinear"),
        "smooth bilinear": case(resize, image, size=(3, 8), mode="bilinear", antialias=True),
        "smooth bicubic": case(resize, image, scale_factor=0.6, mode="bicubic", antialias=True),
    }


def losses():
    scores, labels, signs = x(6, 5), torch.tensor([0, 4, 2, 2, 1, 3]), x(6).sign().long()
    weights, chances = torch.rand(5), torch.rand(6, 5)
    return {
        "cross entropy": case(
            F.cross_entropy, scores, labels, weight=weights, ignore_index=2, label_smoothing=0.1
        ),
        "soft labels": case(F.cross_entropy, scores, chances),
        "binary": case(F.binary_cross_entropy, torch.rand(6, 5), chances),
        "logits": case(F.binary_cross_entropy_with_logits, scores, chances, pos_weight=weights),
        "divergence": case(F.kl_div, scores, chances, reduction="batchmean"),
        "cosine": case(F.cosine_embedding_loss, scores, chances, signs),
        "triplet": case(F.triplet_margin_loss, scores, chances, x(6, 5)),
        "poisson": case(F.poisson_nll_loss, scores, chances),
        "soft margin": case(F.soft_margin_loss, scores, x(6, 5).sign().long()),
    } | {
        loss.__name__: case(loss, scores, chances)
        for loss in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss)
    }


def faults_of(cases, **options):
    """One graph has all the cases, and every float operand gets a gradient."""

    def run(operands):
        return [cases[name][0](*each) for name, each in operands.items()]

    answers = []
    for call in compiled(run, **options), run:
        operands = {
            name: [t.clone().requires_grad_(t.is_floating_point()) for t in each]
            for name, (_, each) in cases.items()
        }
        results = call(operands)
        torch.manual_seed(1)
        torch.autograd.backward(results, [x(y.shape, dtype=y.dtype) for y in results])
        answers.append(
            {(name, "result"): y.detach() for name, y in zip(cases, results, strict=True)}
            | {
                (name, k): t.grad
                for name in cases
                for k, t in enumerate(operands[name])
                if t.requires_grad
            }
        )
    got, want = answers
    return {key: fault for key in want if (fault := difference(got[key], want[key]))}


@pytest.mark.full
@pytest.mark.parametrize("family", [pools, bags, distances, layers, samplers, resizers, losses])
def test_gradients(family, schedule):
    assert not faults_of(family(), schedule=schedule[1])


def test_the_gradient_of_a_branch():
    fast = compiled(lambda a: torch.cond(a.sum() > 0, lambda a: a.sin(), lambda a: a * a, (a,)))
    for sign, slope in (1, torch.cos), (-1, lambda a: 2 * a):
        a = (sign * torch.rand(3)).requires_grad_()
        fast(a).sum().backward()
        torch.testing.assert_close(a.grad, slope(a))


def test_the_slopes_of_rrelu_agree_between_the_passes():
    inputs = x(100, 100, requires_grad=True)
    results = compiled(lambda a: F.rrelu(a, 0.2, 0.4, training=True))(inputs)
    results.sum().backward()
    torch.testing.assert_close(inputs.grad * inputs, results)
    slopes = inputs.grad[inputs < 0]
    assert (inputs.grad[inputs > 0] == 1).all()
    assert 0.2 <= slopes.min() < 0.21 < 0.39 < slopes.max() <= 0.4


@pytest.mark.full
def test_the_dropout_of_attention_agrees_between_the_passes(schedule):
    """With the identity as values, the result is the weights that were kept."""
    q, k, v = (t.requires_grad_() for t in (x(2, 2, 30, 30), x(2, 2, 30, 30), torch.eye(30)))
    attend = functools.partial(F.scaled_dot_product_attention, dropout_p=0.25, is_causal=True)
    got = compiled(lambda *a: attend(*a), schedule=schedule[1])(q, k, v.expand_as(q))
    weights = attend(q, k, torch.eye(30).expand_as(q), dropout_p=0)
    assert 0.2 < (got[weights > 0] == 0).float().mean() < 0.3
    want, incoming = (weights * (got != 0) / 0.75) @ v, torch.randn_like(got)
    answers = ((y, torch.autograd.grad(y, (q, k, v), incoming)) for y in (got, want))
    torch.testing.assert_close(*answers, rtol=1e-4, atol=1e-5)


@pytest.mark.full
def test_a_bag_scaled_by_frequency_is_refused():
    bag = compiled(lambda ids, table: F.embedding_bag(ids, table, scale_grad_by_freq=True))
    with pytest.raises(UnsupportedError, match="scale_grad_by_freq"):
        bag(torch.tensor([[1, 1, 2]]), x(3, 2, requires_grad=True)).sum().backward()
