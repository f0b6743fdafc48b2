"""cond, while_loop, scan and map."""

import pytest
import torch
from torch._higher_order_ops import map as map_over
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

from harness import BAD_INPUT, export


@pytest.fixture(autouse=True)
def no_earlier_traces():
    """Export would try their guards on the sizes of the next test."""
    torch.compiler.reset()


def check_both_schedules(function, feeds, **options):
    program = export(function, *feeds[0], **options)
    for family in "cpu", "gpu":
        program.check("--schedule", family, feeds=feeds)


def branches(x, w):
    early = x.exp()  # must not sink into the one branch that reads it, and stay there
    positive = x.sum() > 0

    def nested(a, b):
        return torch.cond(a[0, 0] > 0, lambda t: t.softmax(1), lambda t: t.cumsum(0), (a @ b,))

    resized = torch.cond(positive, lambda t: t[:2] + 1, lambda t: t.repeat(2, 1), (x,))
    return {
        "one use": torch.cond(positive, lambda a, e: e + 1, lambda a, e: a * 2, (x, early)),
        "nested": torch.cond(positive, nested, lambda a, b: (a @ b.t()).relu(), (x, w)),
        "on a size": torch.cond(x.shape[0] > 4, lambda t: t.sin(), lambda t: t.cos(), (x,)),
        "sizes differ": resized * 3,
        "after": x + resized.sum(0),
    }


def test_branches():
    x, w = torch.rand(6, 8), torch.randn(8, 8)
    first_negative = torch.cat([-x[:1], x[1:]])
    feeds = [(x, w), (-x, w), (first_negative, w), (x[:3], w)]
    sizes = ({0: Dim("n", min=3)}, None)
    check_both_schedules(branches, feeds, dynamic_shapes=sizes)


def loops(x, w, count):
    zero = torch.zeros((), dtype=torch.int64)
    invariant = w.tanh()

    def repeat(body, *carried):
        def step(i, *rest):
            return i + 1, *body(i, *rest)

        return while_loop(lambda i, *_: i < count, step, (zero, *carried))[1:]

    def inner_loop(i, a):
        return while_loop(lambda j, b: j < i, lambda j, b: (j + 1, b * 0.9 + j), (zero, a))[1:]

    def alternate(i, a):
        return (torch.cond(i % 2 == 0, lambda t: t + 1, lambda t: t.flip(0) * 2, (a,)),)

    return {
        "swap": repeat(lambda i, a, b: (b.clone(), a + b), x, x.cos()),
        "transpose": repeat(lambda i, a: (a.t().contiguous() + w,), w.sin()),
        "product": repeat(lambda i, a: ((a @ invariant).softmax(1),), x),
        "fill": repeat(lambda i, a: (a.index_add(1, i[None], a.sum(1, keepdim=True)),), x),
        "nested": repeat(inner_loop, x),
        "branching": repeat(alternate, x),
        "start is kept": x.cos(),
    }


def test_while_loops():
    x, w = torch.randn(5, 8), torch.randn(8, 8)
    feeds = [(x, w, torch.tensor(count)) for count in (5, 1, 0)]
    check_both_schedules(loops, feeds)


def scans(xs, w):
    def recur(h, x):
        h = (h @ w + x).tanh()
        return h, h.sum(1)

    def running_sum(total, x):
        return total + x, total.clone()

    def scan_rows(x):
        return scan(running_sum, torch.zeros(8), x)[1]

    def signed(x, y):
        return torch.cond(x.sum() > 0, lambda t: t + 1, lambda t: -t, (x @ y,))

    return {
        "recurrence": scan(recur, torch.zeros(3, 8), xs),
        "backwards": scan(running_sum, torch.zeros(3, 8), xs, reverse=True),
        "map with a branch": map_over(signed, xs, w),
        "scan in a map": map_over(scan_rows, xs),
    }


def test_scans_and_maps():
    xs, w = torch.randn(6, 3, 8), torch.randn(8, 8)
    feeds = [(xs, w), (xs[:1], w), (torch.randn(40, 3, 8), w)]
    with torch.no_grad():
        check_both_schedules(scans, feeds, dynamic_shapes=({0: Dim("n")}, None))


def guarded(x, divisor, index):
    hits = x[x > 0]
    some = (x > 0).any()
    return {
        "maximum": torch.cond(some, lambda t: t.max(), lambda t: t.sum(), (hits,)),
        "quotient": torch.cond(some, lambda d: 7 // d, lambda d: d + 1, (divisor,)),
        "element": torch.cond(some, lambda t, i: t[i], lambda t, i: t[:1] * 2, (x, index)),
        "found inside": torch.cond(some, lambda t: t[t > 1].sum(), lambda t: t.sum(), (x,)),
    }


def test_errors_count_only_in_the_branch_taken():
    x, two, zero, far = torch.arange(5.0), *map(torch.tensor, ([2], [0], [9]))
    program = export(guarded, x, two, two.clone())
    program.check(feeds=[(x, two, two), (-x, zero, far)])
    program.refused(BAD_INPUT, "divided by zero", feed=(x, zero, two))
    program.refused(BAD_INPUT, "out of range", feed=(x, two, far))


class GrowsItsState(torch.nn.Module):
    """The state is carried in place, so the loop starts at the plan's first step."""

    def __init__(self):
        super().__init__()
        self.register_buffer("grown", torch.ones(64))

    def forward(self, x):
        def grow(t):
            return (t.cumsum(0).flip(0).cumsum(0).softmax(0) + t * 1.5,)

        self.grown.copy_(while_loop(lambda t: (t * x).sum() < 1e4, grow, (self.grown,))[0])
        return self.grown.sum()


def test_an_input_outlasts_a_loop_at_the_start():
    export(GrowsItsState(), torch.rand(64)).check()
