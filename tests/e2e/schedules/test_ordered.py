"""Scans, sorts, selections, scatters and segments, on both sides of each change of algorithm."""

import json
import math
from functools import partial

import pytest
import torch
from test_gpu_schedules import OCLGRIND
from test_gpu_tiles import simulate
from torch.export import Dim
from torch.nn import functional as F

from harness import BAD_INPUT, check, compare, export, portfire

full = pytest.mark.full
either_family = pytest.mark.parametrize(
    "flags", [("--schedule", "cpu"), pytest.param(("--schedule", "gpu"), marks=full)], ids=" ".join
)


def awkward(*shape, nans=True, dtype=torch.float32):
    """Many ties, zeroes of both signs, infinities, and NaNs of both signs."""
    special = [0.0, -0.0, math.inf, -math.inf, 1e-42, *([math.nan, -math.nan] * nans)]
    x = torch.where(torch.rand(shape) < 0.5, torch.randn(shape), (3 * torch.randn(shape)).round())
    picks = torch.tensor(special)[torch.randint(len(special), shape)]
    return torch.where(torch.rand(shape) < 0.02, picks, x).to(dtype)


def with_signs(values, *rest):
    """The comparison takes -0 for 0."""
    signs = values.signbit() & ~values.isnan() if values.is_floating_point() else None
    return values, signs, *rest


class Library:
    sort = staticmethod(lambda x, dim, down: x.sort(dim=dim, descending=down, stable=True))
    top = staticmethod(lambda x, k, dim, largest: x.topk(k, dim, largest))
    kth = staticmethod(lambda x, k, dim: x.kthvalue(k, dim))


class Stable(Library):
    """Eager leaves open which of equal elements these choose. Portfire follows a stable sort."""

    top = staticmethod(
        lambda x, k, dim, largest: [y.narrow(dim, 0, k) for y in Library.sort(x, dim, largest)]
    )
    kth = staticmethod(
        lambda x, k, dim: [y.select(dim, k - 1) for y in Library.sort(x, dim, False)]
    )


def check_choices(function, feeds, flags, **options):
    program = export(partial(function, Library), *feeds[0], **options)
    for feed in feeds:
        shapes = str([list(x.shape) for x in feed])
        compare(program.run(*flags, feed=feed), function(Stable, *feed), shapes)


@either_family
def test_sorts_and_selections_of_any_length(flags):
    def choices(do, x):
        return {
            "sort": with_signs(*do.sort(x, 0, True)),
            "top": with_signs(*do.top(x, 3, 0, False)),
            "median": with_signs(*x.nanmedian(0)),
        }

    feeds = [(awkward(n),) for n in (2000, 3, 17, 192, 193, 2049, 4097, 70_001)]
    check_choices(choices, feeds, flags, dynamic_shapes=({0: Dim("n", min=3)},))


@full
@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8], ids=str
)
def test_sorts_and_selections_of_fixed_shapes(schedule, dtype):
    def choices(do, short, medium, long):
        return {
            "short": with_signs(*do.sort(short, 1, False)),
            "down": with_signs(*do.sort(medium, 0, True)),
            "long": with_signs(*do.sort(long, 1, False)),
            "first": with_signs(*do.top(medium, 1, 0, False)),
            "most": with_signs(*do.top(medium, 600, 0, True)),
            "few": with_signs(*do.top(long, 50, 1, True)),
            "kth": with_signs(*do.kth(long, 777, 1)),
            "median": with_signs(*short.median(1)),
        }

    def data(*shape):
        if dtype.is_floating_point:
            return awkward(*shape, dtype=dtype)
        limits = torch.iinfo(dtype)
        x = torch.randint(limits.min, limits.max, shape, dtype=dtype)
        return torch.where(x % 5 == 0, limits.max, torch.where(x % 3 == 0, x % 7, x))

    check_choices(choices, [(data(9, 21), data(700, 5), data(1, 40_003))], schedule)


@full
def test_top_k_of_a_varying_number_and_of_groups_of_groups(schedule):
    def choices(do, x, like, huge):
        return do.top(x, like.shape[0], 1, True), do.top(huge, 200, 0, False)

    huge = awkward(1_000_003)
    feeds = [(awkward(3, 5000), torch.empty(k), huge) for k in (7, 1, 100, 5000)]
    check_choices(choices, feeds, schedule, dynamic_shapes=(None, {0: Dim("k", max=5000)}, None))


@full
def test_scans(schedule):
    def scans(x, wide, tall, counts):
        return {
            "sum": x.nan_to_num(0, 0, 0).cumsum(0),
            "greatest": with_signs(*x.clamp(-1, 1).mul(0).cummax(0)),
            "least": with_signs(*wide.cummin(0)),
            "down": (wide.nan_to_num(0, 0, 0).cumsum(0), tall.cumsum(0), tall.logcumsumexp(0)),
            "across": (wide.cumsum(1), wide.nan_to_num(1, 1, 1).clamp(0.99, 1.01).cumprod(1)),
            "counts": (counts.cumsum(1), counts.cummax(1), (counts > 0).cummax(1)),
        }

    rest = awkward(300, 1043), torch.randn(70_001, 17), torch.randint(-9, 9, (1, 70_001))
    feeds = [(awkward(n, nans=False), *rest) for n in (100_000, 1, 15, 2048, 2049, 16_385)]
    shapes = ({0: Dim("n")}, None, None, None)
    check(scans, *feeds[0], flags=schedule, feeds=feeds, dynamic_shapes=shapes)


def skewed(count, limit):
    """Half of them are one index, so that its run crosses many tiles."""
    return torch.where(torch.rand(count) < 0.5, limit - 2, torch.randint(limit, (count,)))


@either_family
def test_slices_are_scattered_in_order(flags):
    def scatters(x, index, source):
        return x.index_add(0, index, source), x.scatter(0, index[:, None].expand_as(source), source)

    x = torch.randn(50, 35)
    feeds = [(x, skewed(n, 50), torch.randn(n, 35)) for n in (3000, 1, 128, 129, 257)]
    n = Dim("n")
    program = export(scatters, *feeds[0], dynamic_shapes=(None, {0: n}, {0: n}))
    program.check(*flags, feeds=feeds)
    for bad in -1, 50:
        index = feeds[0][1].clone()
        index[1234] = bad
        program.refused(BAD_INPUT, "out of range", flags=flags, feed=(x, index, feeds[0][2]))


@full
def test_other_scatters(schedule):
    def scatters(x, index, source, big, spots):
        flat = index[:, 0]
        return {
            "columns": x.scatter_add(0, index, source),
            "rows": with_signs(x.t().scatter_reduce(1, index.t(), source.t(), "amax")),
            "product": x.scatter_reduce(0, index, source.sign(), "prod"),
            "halves": x.half().index_add(0, flat, source.sign().half()),
            "zeroes": with_signs((-0.0 * x.abs()).index_add(0, flat, -0.0 * source.abs())),
            "strided": x.t().contiguous().index_add(1, flat, source.t()),
            "two indices": x.index_put((index, index % 21), source, accumulate=True),
            "single elements": big.index_add(0, spots, spots % 7),
            "any": (x > 0).index_add(0, flat, source > 3),
        }

    index = skewed(1500 * 21, 40).view(1500, 21)
    big = torch.randint(9, (200_000,))
    feed = torch.randn(40, 21), index, torch.randn(1500, 21), big, skewed(70_000, 200_000)
    check(scatters, *feed, flags=schedule)


@either_family
def test_segments(flags):
    def segments(table, ids, offsets, x, lengths):
        return {
            "bags": F.embedding_bag(ids, table, offsets, mode="mean"),
            "mean": torch.segment_reduce(x, "mean", lengths=lengths, axis=1),
            "min": torch.segment_reduce(x[0], "min", offsets=offsets[:3], initial=0.5),
        }

    table, ids, offsets = torch.randn(30, 37), torch.randint(30, (90,)), torch.tensor([0, 4, 4, 70])
    feed = table, ids, offsets, torch.randn(2, 9, 3), torch.tensor([[2, 0, 7], [9, 0, 0]])
    program = check(segments, *feed, flags=flags)
    for offsets in [0, 5, 4, 70], [0, 4, 4, 91]:
        bad = table, ids, torch.tensor(offsets), *feed[3:]
        program.refused(BAD_INPUT, "offset", flags=flags, feed=bad)
    bad = *feed[:4], torch.tensor([[2, 0, 7], [8, 0, 0]])
    program.refused(BAD_INPUT, "do not add up", flags=flags, feed=bad)


@full
@pytest.mark.parametrize("family", ["cpu", "gpu"])
def test_no_race_and_nothing_out_of_bounds(family, monkeypatch, tmp_path):
    def everything(do, x, index, table):
        wide = table.index_select(0, index)
        return {
            "sort": do.sort(x, 0, False),
            "top": do.top(x, 2, 0, True),
            "scans": (x.cumsum(0), x.cummax(0), wide.cumsum(0)),
            "scatter": table.index_add(0, index, wide),
            "bags": F.embedding_bag(index, table, torch.tensor([0, 1, 1])),
        }

    (tmp_path / "oclgrind.icd").write_text(OCLGRIND)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setenv("OCLGRIND_DATA_RACES", "1")
    # Optimised, it takes a true lane that is widened from one bit for 255.
    monkeypatch.setenv("OCLGRIND_BUILD_OPTIONS", "-cl-opt-disable")
    monkeypatch.setenv("OCLGRIND_LOG", str(tmp_path / "log"))
    n, m = Dim("n", min=2, max=5000), Dim("m", min=2, max=5000)
    feeds = [(torch.randn(a), skewed(b, 9), torch.randn(9, 17)) for a, b in ((4100, 600), (2, 2))]
    program = export(partial(everything, Library), *feeds[0], dynamic_shapes=({0: n}, {0: m}, None))
    for feed in feeds:
        got = program.run("--device", "opencl:0", "--schedule", family, feed=feed)
        compare(got, everything(Stable, *feed))
        assert (tmp_path / "log").read_text() == ""


@full
@pytest.mark.rocm
@pytest.mark.parametrize("target", ["gfx90a", "sm_90"])
def test_in_the_simulator(target, monkeypatch):
    def everything(do, x, index, table):
        wide = table.index_select(0, index)
        return {
            "sort": with_signs(*do.sort(x, 1, True)),
            "top": do.top(torch.cat([x, x.new_ones(2, 5)], 1), 5, 1, True),
            "scans": (x.nan_to_num(0, 0, 0).cumsum(1), x.cummax(1), wide.cumsum(0)),
            "scatter": table.index_add(0, index, wide),
        }

    simulate(monkeypatch, target, units=8)
    sizes = (63, 128), (0, 0), (1, 1), (513, 129), (4097, 513)
    feeds = [(awkward(2, a), skewed(b, 9), torch.randn(9, 17)) for a, b in sizes]
    shapes = {1: Dim("n")}, {0: Dim("m")}, None
    check_choices(everything, feeds, ("--device", "hip"), dynamic_shapes=shapes)


@full
@pytest.mark.rocm
def test_one_long_row_fills_a_large_gpu(tmp_path):
    def work(x, index):
        return x.cumsum(0), x.sort().values, x.topk(50).values, x.index_add(0, index, x)

    program = export(work, torch.randn(1 << 20), torch.randint(9, (1 << 20,)))
    portfire("compile", program.path, "--target", "hip:gfx942", "--emit", tmp_path)
    plan = json.loads((tmp_path / "plan.json").read_text())
    for step in plan["steps"]:
        if max(plan["buffers"][number]["bytes"] for number in step["buffers"]) >= 4 << 20:
            name = plan["kernels"][step["kernel"]]["name"]
            assert step["groups"] >= 256 or name.startswith(("map", "tiles")), name
