"""`--tune`, on a plugin whose timings are made up. Each search is given time to run out of
candidates, so that nothing here depends on a clock."""

import functools
import json
import re

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn
from torch.export import Dim

from harness import COMMAND, USAGE, export, portfire, refused

RIGGED = "--plugin", COMMAND.parent / "tests/rigged.so", "--device"
ON_CPU, ON_GPU = (*RIGGED, "rigged:0"), (*RIGGED, "rigged:1")
ENOUGH = "--tune", 100_000


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PORTFIRE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def tune(program, *flags):
    said = portfire("run", program.path, *flags, *ENOUGH).stderr
    assert "none is left to try" in said
    return said


def tried(said):
    return int(re.search(r"tuning tried (\d+) candidates", said)[1])


def group_sizes(program, *flags):
    launches = portfire("inspect", program.path, "--kernels", *flags).stdout
    return [int(size) for size in re.findall(r"groups of (\d+)", launches)]


def records(cache):
    """The entries of the cache that are text, after their checksum."""
    return [path for path in cache.iterdir() if re.fullmatch(rb"[\w= \n]*", path.read_bytes()[8:])]


@functools.cache
def one_map():
    return export(lambda x: x.sin() * 2, torch.randn(700))


@functools.cache
def map_and_product():
    shapes = (700,), (4, 3), (3, 5)
    return export(lambda x, a, b: (x.sin() * 3, a @ b), *map(torch.randn, shapes))


def test_winners_are_kept_and_shared(monkeypatch):
    program = one_map()
    assert group_sizes(program, *ON_GPU) == [256]
    said = tune(program, *ON_GPU)
    assert "tuning kept threads=32 for map 700: 0.323 ms in place of 2.563" in said
    assert group_sizes(program, *ON_GPU) == [32]
    program.check(*ON_GPU)

    again = tune(program, *ON_GPU)
    assert tried(again) == 0
    assert "kept" not in again

    assert group_sizes(map_and_product(), *ON_GPU)[0] == 32
    assert group_sizes(export(lambda x: x.sin() * 2, torch.randn(900)), *ON_GPU) == [256]
    monkeypatch.setenv("RIGGED_DRIVER", "a later one")
    assert group_sizes(program, *ON_GPU) == [256]


def test_a_damaged_record_is_ignored(cache):
    program = one_map()
    count = tried(tune(program, *ON_GPU))
    (record,) = records(cache)
    record.write_bytes(record.read_bytes().replace(b"threads=32", b"threads=64"))
    assert group_sizes(program, *ON_GPU) == [256]
    assert tried(tune(program, *ON_GPU)) == count


def test_a_second_search_goes_on(monkeypatch):
    program = map_and_product()
    first = tried(tune(one_map(), *ON_GPU))
    second = tried(tune(program, *ON_GPU))
    monkeypatch.setenv("PORTFIRE_CACHE_DIR", "")
    said = tune(program, *ON_GPU)
    assert 0 < second == tried(said) - first
    assert said.count("tuning kept") == 2


def test_no_time_changes_nothing():
    said = portfire("run", one_map().path, *ON_GPU, "--tune", 1e-9).stderr
    assert tried(said) == 0
    assert "more time" in said


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("WRONG", "its answer differs from the default's"),
        ("SPILL", "it spills registers"),
        ("BROKEN", "the compiler gave up"),
    ],
)
def test_a_faulty_candidate_is_dropped(fault, cause, monkeypatch):
    monkeypatch.setenv(f"RIGGED_{fault}", "32")
    said = tune(one_map(), *ON_GPU)
    dropped = re.findall(r"tuning dropped (.*) for map 700: (.*)", said)
    assert dropped
    assert all("threads=32" in picks and cause in why for picks, why in dropped)
    assert group_sizes(one_map(), *ON_GPU) == [64]
    one_map().check(*ON_GPU)


def test_a_gain_must_hold_in_the_whole_program(monkeypatch):
    monkeypatch.setenv("RIGGED_FICKLE", "32")
    assert "kept" not in tune(one_map(), *ON_GPU)
    assert group_sizes(one_map(), *ON_GPU) == [256]


def test_a_program_that_cannot_run_is_still_compiled():
    program = export(lambda x, i: x[i], torch.randn(5), torch.tensor([1]))
    inputs = program.write_feed((torch.randn(5), torch.tensor([7])))
    said = portfire("compile", program.path, *ON_GPU, *ENOUGH, "-i", inputs).stderr
    assert "tuning stopped: an index is out of range" in said


def test_the_library_is_a_candidate_for_each_product(monkeypatch):
    def products(*flags):
        return portfire("inspect", program.path, "--kernels", *flags).stdout.count("library_matmul")

    shapes = (4, 3), (3, 5)
    program = export(lambda a, b: (a @ b, a.double() @ b.double()), *map(torch.randn, shapes))
    flags = ON_CPU
    monkeypatch.setenv("RIGGED_LIBRARY", "1")
    assert "kept library=1 for matmul 4x5 over 3" in tune(program, *flags)
    assert products(*flags) == 1
    program.check(*flags)
    monkeypatch.delenv("RIGGED_LIBRARY")
    assert products(*flags) == 0
    program.check(*flags)


@pytest.mark.parametrize("flags", [ON_CPU, ON_GPU], ids=["cpu", "gpu"])
def test_the_library_stores_where_the_fused_kernel_would(flags, monkeypatch):
    def function(a, b, c):
        return {
            "transposed": (a @ b).T.contiguous(),
            "side by side": torch.cat([a[1:] @ b, (a[:5] @ b.sin()).relu()], 1),
            "batch inside": (c @ c.mT).permute(1, 0, 2).contiguous(),
            "batch last": (c.mT @ c).permute(2, 1, 0).contiguous().half(),
        }

    monkeypatch.setenv("RIGGED_LIBRARY", "1")
    flags = *flags, "--matmul", "library"
    program = export(function, *map(torch.randn, [(6, 7), (7, 5), (3, 6, 7)])).check(*flags)
    launches = portfire("inspect", program.path, "--kernels", *flags).stdout
    assert launches.count("library_matmul") >= 4


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(300))

    def forward(self, x):
        x.mul_(2)
        return self.total.add_(x) + torch.rand(300)


def test_state_and_randomness_are_untouched(tmp_path):
    program = export(Counting(), torch.randn(300))
    results = []
    for extra in (), ENOUGH:
        outputs = program.run(*ON_GPU, *extra, "--save-state", tmp_path / "state")
        results.append({**outputs, **load_file(tmp_path / "state")})
    assert set(group_sizes(program, *ON_GPU)) == {32}
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_tuned_at_one_size_and_right_at_all():
    shapes = ({0: Dim("rows", min=0, max=99), 1: Dim("columns", min=0, max=300)},)
    program = export(lambda x: x.sum(1), torch.randn(5, 70), dynamic_shapes=shapes)
    assert "kept" in tune(program, *ON_GPU)
    program.check(*ON_GPU, feeds=[(torch.randn(size),) for size in [(99, 1), (1, 300), (3, 0)]])
    assert tried(tune(program, *ON_GPU)) == 0
    assert tried(tune(program, *ON_GPU, "-i", program.write_feed((torch.randn(2, 9),)))) > 0


def test_compile_tunes_on_a_device_that_is_present(tmp_path):
    path = one_map().path
    portfire("compile", path, *ON_GPU, *ENOUGH, "--emit", tmp_path / "emitted")
    (kernel,) = json.loads((tmp_path / "emitted/plan.json").read_text())["kernels"]
    assert kernel["group_size"] == 32
    refused(["compile", path, "--target", "hip:gfx90a", *ENOUGH], USAGE, "tuning must run")
    refused(["compile", path, "-i", path], USAGE, "needs --tune")
    for seconds in "soon", "-1", "inf", "":
        refused(["run", path, f"--tune={seconds}"], USAGE, "a number of seconds")


# Every candidate is right. The search holds each to the default's answer, and eager the winners'.


def nests():
    def function(wide, odd, cube, long):
        rows = odd.softmax(1)
        return wide.sum(0), odd.amax(1), rows, rows[:1], cube.mT.contiguous(), long.sum(1)

    shapes = (37, 12), (3, 131), (13, 35), (2, 1028)
    return export(function, *map(torch.randn, shapes))


def product(dtype=torch.float32, rows=19, columns=21):
    return export(nn.Linear(37, columns).to(dtype), torch.randn(rows, 37).to(dtype))


def wide_product(dtype=torch.float32):
    return product(dtype, 67, 131)


def batches_that_vary():
    """With rows that can stream, and a depth that varies but can be unrolled."""

    def function(a, b, c):
        return a @ b, c @ c.mT

    rows, quarter = Dim("rows", min=2, max=99), Dim("quarter", min=1, max=99)
    inputs = torch.randn(2, 19, 12), torch.randn(2, 12, 21), torch.randn(9, 20)
    return export(function, *inputs, dynamic_shapes=({1: rows}, None, {1: 4 * quarter}))


def deep_product():
    return export(lambda a, b: a @ b, torch.randn(5, 531), torch.randn(531, 6))


def convolutions():
    layers = nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.Conv2d(4, 5, 3, stride=2, padding=1)
    return export(nn.Sequential(*layers), torch.randn(1, 4, 3, 11))


def attention(dtype=torch.float32):
    def function(q, k):
        attend = F.scaled_dot_product_attention
        return attend(q, k, k, is_causal=True), attend(q[:, :, :1], k, k)

    return export(function, *(torch.randn(1, 1, n, 12).to(dtype) for n in (35, 101)))


def winograd():
    return export(nn.Conv2d(32, 32, 3, padding=1), torch.randn(1, 32, 5, 3))


def large_product():
    return export(nn.Linear(1403, 35), torch.randn(83, 1403))


def check_every_candidate(program, picks, cache, flags):
    assert "tuning dropped" not in tune(program, *flags)
    text = b"".join(path.read_bytes()[8:] for path in records(cache)).decode()
    assert set(re.findall(r"([a-z_]+)=", text)) >= set(picks.split())
    program.check(*flags)


def in_full_tier(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("make", "family", "picks"),
    [
        (nests, "gpu", "threads team lanes parts"),
        (product, "gpu", "tile depth prefetch"),
        in_full_tier(wide_product, "gpu", "tile by_columns"),
        in_full_tier(deep_product, "gpu", "tile parts"),
        (convolutions, "gpu", "tile strip"),
        (attention, "gpu", "blocks prefetch team threads"),
        (product, "cpu", "tile stream_rows"),
        (batches_that_vary, "cpu", "unroll stream_rows"),
        in_full_tier(large_product, "cpu", "tile panel_kb rows_kb whole_rows"),
        (winograd, "cpu", "winograd patches"),
        (attention, "cpu", "vectors keys"),
    ],
)
def test_every_candidate_is_right(make, family, picks, cache, monkeypatch):
    monkeypatch.setenv("RIGGED_CHANCE", "1")
    check_every_candidate(make(), picks, cache, ON_GPU if family == "gpu" else ON_CPU)


@pytest.mark.parametrize(
    ("make", "target", "picks"),
    [
        (product, "gfx90a", "tile matrix"),
        in_full_tier(wide_product, "gfx1100", "tile matrix"),
        (attention, "gfx90a", "blocks"),
        in_full_tier(attention, "gfx1201", "blocks"),
    ],
)
def test_every_candidate_with_waves(make, target, picks, cache, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(COMMAND.parent / "tests/rocm"))
    monkeypatch.setenv("HIP_STAND_IN_TARGET", target)
    monkeypatch.setenv("RIGGED_BACKEND", "hip")
    monkeypatch.setenv("RIGGED_CHANCE", "1")
    check_every_candidate(make(torch.float16), picks, cache, (*RIGGED, "rigged:0"))
