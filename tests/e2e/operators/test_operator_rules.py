"""What the operator database does not sample: special values, varying sizes, internal operators."""

import math

import torch
from torch.export import Dim
from torch.nn import functional as F

from harness import BAD_INPUT, export

aten = torch.ops.aten
NAN, INF = math.nan, math.inf
SPECIAL = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 30.0, -30.0])


def check_both_ways(function, *sample, feeds=None, **options):
    """The Core ATen form must be right in PyTorch, and the kernels in Portfire."""
    program = export(function, *sample, **options)
    program.opt("functionalize,decompose", feeds=feeds)
    return program.check(feeds=feeds)


def test_functions_of_special_values():
    functions = [
        *(torch.relu, torch.sigmoid, torch.sign, torch.angle, torch.frac, torch.nan_to_num),
        *(torch.isfinite, torch.isneginf, torch.reciprocal, torch.rsqrt, torch.exp2, torch.logit),
        *(F.relu6, F.elu, F.selu, F.leaky_relu, F.hardsigmoid, F.softplus, F.logsigmoid),
        *(F.softshrink, F.hardshrink, F.silu, F.mish),
    ]

    def program(x):
        return {
            "functions": torch.stack([function(x) for function in functions]),
            "powers": torch.stack([x**power for power in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5)]),
            "signs of zeroes": torch.stack([x, x.relu(), x.abs()])[:, 1:].signbit(),
            "clamp to NaN": x.clamp(min=NAN),
            "threshold": F.threshold(x, 0.5, 9),
        }

    check_both_ways(program, SPECIAL)


def test_pairs_of_special_values():
    functions = [torch.fmax, torch.fmin, torch.hypot, torch.logaddexp, torch.logaddexp2]
    functions += [torch.copysign, torch.isclose, torch.logical_xor, torch.heaviside]

    def program(x):
        column = x[:, None]
        pairs = torch.stack(torch.broadcast_tensors(column, x))
        return {
            "functions": torch.stack([function(column, x) for function in functions]),
            "logsumexp": pairs.logsumexp(0),
            "safe softmax": aten._safe_softmax(pairs, 0),
            "nanmean": pairs.nanmean(0),
            "ignored addend": torch.addmm(x[:2], torch.eye(2), torch.eye(2), beta=0),
        }

    check_both_ways(program, SPECIAL)


def test_special_functions():
    special = torch.special
    functions = [torch.sinc, torch.erfinv, torch.digamma, special.ndtr, special.ndtri]
    functions += [special.log_ndtr, special.entr, special.expit]

    def program(x):
        tails = torch.stack([special.ndtri(x.abs() * 1e-300), special.log_ndtr(-x.abs() - 9.5)])
        return {
            "float64": [function(x) for function in functions],
            "float32": [function(x.float()) for function in functions],
            "tails": tails,
            "rounded away": special.ndtr(-x.abs() - 8.5),
            "x log y": torch.stack([torch.xlogy(x[:, None], x), special.xlog1py(x[:, None], x)]),
            "with numbers": torch.stack([torch.xlogy(2, x), torch.xlogy(x, 3)]),
            "shifts": torch.stack([torch.fft.fftshift(x), torch.fft.ifftshift(x, 0)]),
        }

    inside = torch.tensor([1e-3, 0.1, -0.3, 0.49, 0.75, -0.99, 0.999999, 7.25])
    check_both_ways(program, torch.cat([SPECIAL, inside]).double())


def test_exponents_at_the_ends_of_the_range():
    def program(x):
        mantissa, exponent = x.frexp()
        return mantissa, exponent, torch.ldexp(mantissa, exponent) == x

    below = torch.tensor([1.0, 2.0**40, 2.0**-40]).nextafter(torch.tensor(0.0))
    check_both_ways(program, torch.cat([SPECIAL, below, torch.tensor([3.4e38, 2.0**-126, 8.0])]))


def test_integer_arithmetic():
    def program(x, counts, small):
        column = x[:, None]
        return {
            "shifts": torch.stack([column << counts, column >> counts]),
            "shifts by and of numbers": torch.stack([x << 3, x >> 62, 5 << x.clamp(0, 9)]),
            "narrow shifts": torch.stack([small[:, None] << small, small[:, None] >> small]),
            "gcd": small[:, None].gcd(small),
            "lcm": small[:, None].lcm(small),
            "powers": torch.stack([x**2, x**5, 3 ** x.clamp(0, 30)]),
            "numbers first": torch.stack([7 % (x | 1), 7 - x, 6 & x, 100 // (x | 1)]),
            "bounds out of range": small.clamp(-1, 300),
            "sign": small.sign(),
            "any": small.any(0),
            "fractional range": torch.arange(-1.5, 4.2, 1.5, dtype=torch.int64),
            "linspace": torch.linspace(-3, 20, 7, dtype=torch.int64),
        }

    x = torch.tensor([0, 1, -1, 12345, -(2**62), 2**63 - 1])
    small = torch.tensor([0, 1, 7, 8, 144, 233, 255], dtype=torch.uint8)
    check_both_ways(program, x, torch.tensor([0, 1, 31, 62, 63, 64, 70]), small)


def test_sizes_that_vary():
    def program(x):
        n = x.shape[0]
        return {
            "slices": torch.cat([x[1:], x[-3:], x[:-2:2], x[n // 2 :], x[:100]]),
            "select": x[-1] + x[n - 2],
            "halves": x.repeat(2, 1).chunk(2)[1] + torch.cat([x, x]).split(n)[0],
            "sections": x.tensor_split(3)[1],
            "roll": x.roll(2, 0),
            "triangle": (x @ x.t()).triu(1) + torch.eye(n) + x[:, 0].diag(),
            "windows": x.unfold(0, 3, 2),
            "statistics": torch.stack([x.mean(0), x.var(0), x.std(0, correction=0.5)]),
            "softmax": x.softmax(0),
            "kernel": F.conv1d(x.t()[None], x.t()[None], padding="same"),
            "ranges": torch.arange(n, 0, -2).sum(),
            "floats": x * (n / 3) + x / torch.sym_sqrt(n) + torch.sym_max(n, 9),
            "sizes from floats": torch.ones(torch.sym_int(n * 1.5), math.trunc(n / 4)),
        }

    feeds = [(torch.randn(n, 4),) for n in (9, 15, 33)]
    check_both_ways(program, *feeds[0], feeds=feeds, dynamic_shapes=({0: Dim.AUTO},))


def test_sizes_that_depend_on_data():
    def program(x, start):
        positive = x[x > 0]
        begin = start.item()
        torch._check(begin >= 0)
        torch._check(begin <= 3)
        return {
            "of perhaps nothing": (positive.sum(), positive.any(), positive.softmax(0)),
            "where": torch.where(x.view(2, 3) > 0),
            "static": (x.view(2, 3) > 0).nonzero_static(size=4),
            "narrow": x.narrow(0, begin, 3),
            "float": x * (x.sum().item() + 1),
        }

    feeds = [(torch.randn(6), torch.tensor(2)), (-torch.ones(6), torch.tensor(0))]
    check_both_ways(program, *feeds[0], feeds=feeds)


def test_forms_of_attention():
    attend = F.scaled_dot_product_attention

    def program(q, k, v, mask):
        flash = aten._scaled_dot_product_flash_attention_for_cpu
        return {
            "grouped": attend(q, k[:, :2], v[:, :2], enable_gqa=True, is_causal=True),
            "shared keys": attend(q, k[:1, :1], v[:1, :1], mask > 0),
            "no batch": attend(q[0, 0], k[0, 0], v[0, 0], mask, scale=0.3),
            "flash": flash(q, k, v, attn_mask=mask),
            "math": aten._scaled_dot_product_attention_math(q, k, v, is_causal=True),
        }

    mask = torch.randn(5, 7)
    mask[2] = -1
    check_both_ways(program, torch.randn(2, 4, 5, 8), *torch.randn(2, 2, 4, 7, 8), mask)


def test_fused_transformer_operators():
    def program(x, packed, bias, weight, padding):
        first = (8, 2, packed, bias, weight, bias[:8])
        norms = (bias[:8], bias[8:16], bias[16:], bias[4:12])
        layers = (packed, bias, packed.t().contiguous(), bias[:8])
        encode = aten._transformer_encoder_layer_fwd
        return {
            "attention": aten._native_multi_head_attention(x, x, x, *first, padding, True, True, 1),
            "norm first": encode(x, *first, True, True, 1e-5, *norms, *layers, padding, 1),
            "norm last": encode(x, *first, False, False, 1e-5, *norms, *layers),
        }

    weights = torch.randn(24, 8) / 3, torch.randn(24), torch.randn(8, 8) / 3
    padding = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    check_both_ways(program, torch.randn(2, 5, 8), *weights, padding)


def test_gradients_in_core_aten():
    wanted = [True] * 3

    def convolution(x, weight, transposed):
        geometry = [2, 1], [1, 2], [1, 2], transposed, [int(transposed), 0], 2
        y = aten.convolution(x, weight, None, *geometry)
        return aten.convolution_backward(y, x, weight, [y.shape[1]], *geometry, wanted)

    def program(x, gradient, weight, gain):
        _, *layer = aten.native_layer_norm(x, [6], gain, gain, 1e-5)
        _, *group = aten.native_group_norm(x, gain, gain, 2, 6, 48, 3, 1e-5)
        return {
            "convolution": convolution(x, weight[:4], False),
            "transposed": convolution(x, weight, True),
            "layer": aten.native_layer_norm_backward(gradient, x, [6], *layer, gain, gain, wanted),
            "group": aten.native_group_norm_backward(
                gradient, x, *group, gain, 2, 6, 48, 3, wanted
            ),
        }

    check_both_ways(program, *torch.randn(2, 2, 6, 8, 6), torch.randn(6, 3, 3, 2), torch.randn(6))


def test_norms_update_their_statistics():
    def program(x, statistics):
        mean, variance, instance_mean, instance_variance = statistics.clone()
        return {
            "batch": F.batch_norm(x, mean, variance, training=True, momentum=0.3),
            "instance": F.instance_norm(x, instance_mean, instance_variance, momentum=0.3),
            "statistics": torch.stack([mean, variance, instance_mean, instance_variance]),
        }

    check_both_ways(program, torch.randn(3, 4, 5), torch.rand(4, 4) + 1)


def test_patterns_from_nothing():
    windows = torch.hann_window, torch.hamming_window, torch.blackman_window, torch.bartlett_window

    def program(x):
        offsets = -5, -1, 0, 2, 5
        return {
            "windows": torch.cat([f(n, p) for f in windows for n, p in ((1, True), (6, False))]),
            "lower": torch.cat([torch.tril_indices(4, 3, offset) for offset in offsets], 1),
            "upper": torch.cat([torch.triu_indices(3, 4, offset) for offset in offsets], 1),
            "diagonal": x.clone().fill_diagonal_(9, wrap=True),
            "weight norm": torch._weight_norm(x, x[:, :1], 0),
        }

    check_both_ways(program, torch.randn(7, 3))


def test_writes_show_through_broadcast_lists():
    def program(x):
        base = x * 2
        wide, _ = torch.broadcast_tensors(base, x[:, None])
        grid, _ = torch.meshgrid(base, x, indexing="ij")
        row, _ = torch.atleast_2d(base, x)
        row[0, 1] = 5
        return base, wide * 1, grid * 1

    check_both_ways(program, torch.randn(3))


def test_a_squeeze_that_would_change_the_rank_is_refused():
    program = export(lambda x: x.squeeze(0), torch.randn(4, 3), dynamic_shapes=({0: Dim.AUTO},))
    program.refused(BAD_INPUT, "squeezed", feed=(torch.randn(1, 3),))
