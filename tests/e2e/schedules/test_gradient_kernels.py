"""The backward passes of convolution and attention, on seeded random cases."""

import functools
import math
import random

import pytest
import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

from harness import COMMAND, TOLERANCE, export, portfire

aten = torch.ops.aten
flash = aten._scaled_dot_product_flash_attention_for_cpu
flash_backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
HALF, FLOAT32 = (torch.float16, torch.bfloat16), (torch.float32,)


def full(*values):
    return [pytest.param(each, marks=pytest.mark.full) for each in values]


def in_order(x, order):
    """Inputs arrive contiguous, so another layout is a view inside the program."""
    return x.permute([order.index(d) for d in range(x.ndim)])


def random_convolution(rng, dtype):
    """Gives a function of the gradient, the input and the weight, and those three."""
    rank, transposed = rng.choice([1, 2, 2, 2, 3]), rng.random() < 0.3
    dense = (1, 3, 16), (1, 16, 32), (1, 20, 70), (1, 37, 5), (1, 1, 1)
    groups, inputs, outputs = rng.choice([*dense, (3, 4, 4), (2, 17, 18), (24, 1, 1), (9, 1, 2)])
    kernel, stride, dilation, padding = (
        [rng.choice(choices) for _ in range(rank)]
        for choices in ((1, 2, 3, 3, 4), (1, 1, 2, 3), (1, 1, 1, 2), (0, 1, 1, 2))
    )
    extra = [rng.randrange(each) if transposed else 0 for each in stride]
    sizes = [rng.randint(7, (450, 28, 9)[rank - 1]) for _ in range(rank)]
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    x = torch.randn(rng.randint(1, 5), groups * inputs, *sizes)
    weight = torch.randn(*channels, *kernel)
    geometry = stride, padding, dilation, transposed, extra, groups
    gradient = torch.randn_like(aten.convolution(x, weight, None, *geometry))
    last = [0, *range(2, rank + 2), 1]
    orders = [rng.choice([last, last, sorted(last)]) for _ in range(3)]

    def backward(*operands):
        operands = map(in_order, operands, orders)
        return aten.convolution_backward(*operands, [groups * outputs], *geometry, [True] * 3)

    tensors = zip((gradient, x, weight), orders, strict=True)
    return backward, [each.permute(order).contiguous().to(dtype) for each, order in tensors]


def attention_and_gradients(gradient, q, k, v, causal=False):
    out, totals = flash(q, k, v, 0.0, causal)
    return out, totals, *flash_backward(gradient, q, k, v, out, totals, 0.0, causal)


def random_attention(rng, dtype):
    batch, heads, sharing = rng.choice([(1, 1, 1), (2, 2, 1), (1, 2, 3), (3, 1, 1)])
    # With one visible key, the scores' gradients would be nothing but rounding errors.
    queries, keys = (rng.choice([2, 3, 17, 48, 64, 100, 150]) for _ in range(2))
    depth, scale = rng.choice([4, 16, 24, 40, 64]), rng.choice([None, None, 0.3, 0.05])
    kind = rng.choice(["none", "causal", "causal", "bias", "window", "padding"])
    order = rng.choice([[0, 1, 2, 3], [0, 2, 1, 3]])
    shapes = [(heads * sharing, queries)] * 2 + [(heads, keys)] * 2
    tensors = [torch.randn(batch, *each, depth).permute(order).contiguous() for each in shapes]
    distance = torch.arange(queries)[:, None] - torch.arange(keys)
    if kind == "bias":
        tensors.append(torch.randn(1, heads * sharing, queries, keys))
    elif kind == "window":  # it hides whole blocks, and may hide whole rows
        tensors.append(torch.where(distance.abs() < 9, 0, -torch.inf))
    elif kind == "padding":
        lengths = torch.randint(2, keys + 1, (batch, 1, 1, 1))
        least = torch.tensor(torch.finfo(dtype).min, dtype=dtype)
        tensors.append(torch.where(torch.arange(keys) < lengths, 0, least))

    def forward(operands):
        q, k, v = (in_order(each, order) for each in operands[1:4])
        options = {"attn_mask": operands[4] if operands[4:] else None, "scale": scale}
        return (q, k, v), options, flash(q, k, v, 0.0, kind == "causal", **options)

    def both(out, totals, *operands):
        """In a half type both start from one rounded output, as the reference rounds no other."""
        qkv, options, results = forward(operands)
        saved = (out, totals) if dtype in HALF else results
        arguments = in_order(operands[0], order), *qkv, *saved, 0.0, kind == "causal"
        return *results, *flash_backward(*arguments, **options)

    tensors = [each.to(dtype) for each in tensors]
    wide = [each.to(torch.promote_types(dtype, torch.float32)) for each in tensors]
    out, totals = forward(wide)[2]
    return both, [out.to(dtype).contiguous(), totals.contiguous(), *tensors]


class Cases(torch.nn.Module):
    """Eager computes in float32 what the archive has in a half type, as it would round sums."""

    def __init__(self, functions):
        super().__init__()
        self.functions = functions

    def forward(self, cases):
        results = []
        for function, operands in zip(self.functions, cases, strict=True):
            if torch.compiler.is_exporting() or operands[0].dtype not in HALF:
                results.append(function(*operands))
                continue
            dtypes = [each.dtype for each in function(*operands)]
            wide = function(*(each.float() for each in operands))
            results.append([x.to(dtype) for x, dtype in zip(wide, dtypes, strict=True)])
        return results


@functools.cache
def random_program(make, seed, count, dtypes=FLOAT32 * 4 + (torch.float64, *HALF)):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    functions, cases = zip(*(make(rng, rng.choice(dtypes)) for _ in range(count)), strict=True)
    return export(Cases(functions), cases)


def kernels_of(program, *flags):
    listing = portfire("inspect", program.path, "--kernels", *flags).stdout
    return {word.rsplit("_", 1)[0] for word in listing.split()}


@pytest.mark.parametrize("seed", [0, *full(*range(1, 9))])
def test_convolution(seed, schedule):
    random_program(random_convolution, seed, 8 if seed else 3).check(*schedule)


@pytest.mark.parametrize("seed", [0, *full(*range(1, 7))])
def test_attention(seed, schedule):
    random_program(random_attention, seed, 5 if seed else 1).check(*schedule)


def planted(cases, positions, rng):
    """Each case gets a NaN or an infinity in one of these operands."""
    cases = [[each.clone() for each in operands] for operands in cases]
    for operands in cases:
        elements = operands[rng.choice(positions)].view(-1)
        elements[rng.randrange(len(elements))] = rng.choice([math.nan, math.inf, -math.inf])
    return (tuple(cases),)


def check_spread(program, feed, flags, exact, may_spread):
    """What is not finite in `exact` must not be here. The rest must be right, unless it is not
    finite here and in `may_spread`."""
    got = program.run(*flags, feed=feed)
    for k, (want, loose) in enumerate(zip(exact, may_spread, strict=True)):
        ours, finite = got[f"output_{k}"], want.isfinite()
        scale = want.abs() + want[finite].square().mean().sqrt()
        near = (ours - want).abs() <= TOLERANCE[torch.float32] * scale
        spread = ~ours.isfinite() & ~(finite & loose.isfinite())
        wrong = int((~(spread | (finite & near))).sum())
        assert not wrong, f"output {k} of {program.path}"


@pytest.mark.full
@pytest.mark.parametrize("seed", [20, 21])
def test_convolution_of_non_finite_images(seed, schedule):
    """Some of eager's kernels multiply the padding, and some skip it."""
    program, rng = random_program(random_convolution, seed, 6, FLOAT32), random.Random(seed)

    def eager(convert):
        return pytree.tree_leaves(program.module(*pytree.tree_map(convert, feed)))

    for _ in range(4):
        feed = planted(*program.sample, (0, 1), rng)
        clean = eager(lambda x: x.double().nan_to_num(0, 0, 0))
        ones = eager(lambda x: torch.ones_like(x).double())
        marked = eager(lambda x: 2 - x.isfinite().double())
        exact = [x.where(a == b, math.nan) for x, a, b in zip(clean, ones, marked, strict=True)]
        either = map(torch.add, eager(torch.clone), eager(torch.Tensor.double))
        check_spread(program, feed, schedule, exact, either)


@pytest.mark.full
def test_attention_of_non_finite_values(schedule):
    def attend(cases):
        return [attention_and_gradients(*each) for each in cases]

    cases = tuple(list(attention_operands(2, 2, *sizes)) for sizes in ((70, 50, 16), (5, 9, 24)))
    program, rng = export(attend, cases), random.Random(0)
    for position in range(4):
        feed = planted(cases, [position], rng)
        want = pytree.tree_leaves(attend(*feed))
        check_spread(program, feed, schedule, want, want)


def attention_operands(batch, heads, queries, keys, depth, dtype=torch.float32):
    lengths = queries, queries, keys, keys
    return tuple(torch.randn(batch, heads, n, depth).to(dtype) for n in lengths)


@pytest.mark.parametrize("target", [("--device", "cpu"), ("--device", "cpu", "--schedule", "gpu")])
def test_attention_stores_no_scores(target):
    length = 4096
    program = export(attention_and_gradients, *attention_operands(1, 1, length, length, 16))
    stages = portfire("inspect", program.path, "--stages", *target).stdout
    sizes = [int(line.split("[")[1][:-1]) for line in stages.splitlines() if "temporary" in line]
    assert 0 < max(sizes) <= 32 * length


@pytest.mark.full
def test_lengths_that_vary(schedule):
    queries, keys, batch = ({2: Dim("queries")}, {2: Dim("keys")}, {0: Dim("batch")})
    sample = attention_operands(2, 2, 20, 30, 16)
    shapes = [batch | each for each in (queries, queries, keys, keys)]
    causal = functools.partial(attention_and_gradients, causal=True)
    feeds = [attention_operands(*sizes, 16) for sizes in ((1, 2, 2, 2), (3, 2, 130, 70))]
    export(causal, *sample, dynamic_shapes=shapes).check(*schedule, feeds=[sample, *feeds])


@pytest.mark.full
@pytest.mark.parametrize(
    ("weight", "stride", "transposed", "groups"),
    [
        ((40, 8, 3, 3), 1, False, 1),
        ((19, 13, 3, 3), 2, False, 1),
        ((12, 1, 3, 3), 2, False, 12),
        ((10, 9, 4, 4), 2, True, 2),
    ],
)
def test_images_that_vary(weight, stride, transposed, groups, schedule):
    geometry = [stride] * 2, [1, 1], [1, 1], transposed, [0, 0], groups

    def backward(x, weight):
        gradient = aten.convolution(x, weight, None, *geometry).sin()
        return aten.convolution_backward(
            gradient, x, weight, [gradient.shape[1]], *geometry, [True] * 3
        )

    def operands(batch, *sizes):
        channels = weight[0] if transposed else groups * weight[1]
        return torch.randn(batch, channels, *sizes), torch.randn(weight) / 8

    image = dict.fromkeys((0, 2, 3), Dim.DYNAMIC)
    program = export(backward, *operands(4, 30, 40), dynamic_shapes=(image, None))
    program.check(*schedule, feeds=[operands(1, 3, 4), operands(3, 9, 401), operands(0, 5, 5)])


@pytest.mark.full
def test_heads_too_wide_to_fuse_and_the_expansion(schedule):
    program = export(attention_and_gradients, *attention_operands(1, 2, 20, 9, 520))
    assert not {"attention_gradient", "attention_gradients"} & kernels_of(program, *schedule)
    program.check(*schedule)
    random_program(random_attention, 1, 5).opt("decompose")


@pytest.mark.full
@pytest.mark.parametrize("wanted", [2, 3, 4])
def test_one_gradient_of_attention(wanted, schedule):
    operands = attention_operands(1, 1, 70, 140, 8)
    export(lambda *x: attention_and_gradients(*x)[wanted], *operands).check(*schedule)


@pytest.mark.rocm
@pytest.mark.parametrize("target", ["gfx942", *full("gfx1100", "sm_90")])
@pytest.mark.parametrize("make", [random_attention, *full(random_convolution)])
def test_matrix_units_in_the_simulator(make, target, monkeypatch):
    root, folder = ("CUDA_PATH", "cuda") if target.startswith("sm_") else ("ROCM_PATH", "rocm")
    monkeypatch.setenv(root, str(COMMAND.parent / "tests" / folder))
    monkeypatch.setenv("HIP_STAND_IN_TARGET", target)
    random_program(make, 7, 3, HALF).check("--device", "hip")
