"""Floats that follow from sizes are computed as Python does."""

import json
import math
import os
import random
import re

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as F

import harness
import portfire
from harness import COMMAND, compare, export

pytestmark = pytest.mark.usefixtures("built_library")

SEEDS = range(*map(int, os.environ.get("PORTFIRE_SEEDS", "0:1").split(":")))
AUTO, x = Dim.AUTO, torch.randn
CONSTANTS = [0.1, 0.7, 1.1, 2.1, 0.5, 2.0, 1 / 3, 4 / 3, 1 / 300, -0.3, 3, 7, 10]


def random_float(chance, depth, in_graph):
    """Python text over the sizes m and n. A graph can hold fewer forms than a guard."""
    if depth == 0:
        return chance.choice(["sym_float(m)", "sym_float(n)", "(m / n)", "(n / 49)"])
    a, b = (random_float(chance, chance.randrange(depth), in_graph) for _ in range(2))
    c = chance.choice(CONSTANTS)
    forms = [f"({a} * {c})", f"({c} * {a})", f"({a} / {c})", f"({a} + {c})", f"({a} - {b})"]
    forms += [f"({a} * {b})", f"sym_float(math.trunc({a}))", f"sym_max({a}, {b})"]
    forms += [f"({a} * {a} + 1.0) ** {chance.choice([0.5, -0.5, 2.0])}"]
    if not in_graph:
        forms += [f"({a} // {c})", f"({a} % {c})", f"round({a}, 1)", f"math.log2(abs({a}) + 1)"]
        forms += [f"({a} if m > n else {b})", f"math.sqrt(abs({a}))", f"math.cos({a})"]
        forms += [f"float({rounding}({a}))" for rounding in ("round", "math.ceil", "math.floor")]
    return chance.choice(forms)


def evaluate(text, m, n):
    return eval(text, {"math": math, "torch": torch}, {"m": m, "n": n})


def spelled(text):
    return text.replace("sym_", "torch.sym_")


def pairs_of_sizes(chance):
    """Round numbers bring products near whole ones, where the last bit tells."""
    return [[chance.randint(1, 30) * chance.choice([1, 3, 7, 10]) for _ in "mn"] for _ in range(40)]


@pytest.fixture(scope="module")
def guardable():
    return export(lambda a: a, x(4, 5), dynamic_shapes=({0: AUTO, 1: AUTO},))


@pytest.mark.parametrize("seed", SEEDS)
def test_guards_agree_with_python(seed, guardable, tmp_path):
    chance = random.Random(seed)
    for _ in range(30):
        sizes = pairs_of_sizes(chance)
        left = spelled(random_float(chance, 3, in_graph=False))
        edge = evaluate(left, *sizes[0])
        guard = f"{left} {chance.choice(['<', '<=', '==', '!=', '>', '>='])} {edge:.17e}"
        recorded = re.sub(r"\b[mn]\b", lambda s: f"L['args'][0].size()[{int(s[0] == 'n')}]", guard)
        path = tmp_path / "guarded.pt2"
        harness.copy_with_program(
            guardable.path, path, lambda program, g=recorded: program.update(guards_code=[g])
        )
        program = portfire.load(path)
        for m, n in sizes:
            try:
                passes = program(torch.empty(m, n)) is not None
            except portfire.BadInputError:
                passes = False
            assert passes == evaluate(guard, m, n), (guard, m, n)


@pytest.mark.parametrize("seed", SEEDS)
def test_sizes_and_floats_agree_with_python(seed):
    chance = random.Random(seed)
    texts = [spelled(random_float(chance, 3, in_graph=True)) for _ in range(20)]

    def compute(a):
        values = [evaluate(text, *a.shape) for text in texts]
        one = torch.ones((), dtype=torch.float64)
        return [math.trunc(v) for v in values], torch.stack([one * v for v in values])

    program = portfire.load(export(compute, x(4, 5), dynamic_shapes=({0: AUTO, 1: AUTO},)).path)
    for m, n in pairs_of_sizes(chance):
        (wholes, floats), want = program(torch.empty(m, n)), compute(torch.empty(m, n))
        for k, text in enumerate(texts):
            assert floats[k] == want[1][k], (text, m, n)
            assert wholes[k] == want[0][k] or abs(want[0][k]) > 2**62, (text, m, n)


def scalings(a):
    n = a.shape[2]
    results = {
        f"{mode} by {factor}": F.interpolate(a, scale_factor=factor, mode=mode)
        for mode in ("nearest", "bilinear")
        for factor in (0.7, 1.1, 2.1)
    }
    chained = F.interpolate(results["nearest by 2.1"], scale_factor=1 / 3)
    chained.flatten(1).add_(1)
    return results | {
        "a row": F.interpolate(a[0], scale_factor=2.1),
        "smoothly": F.interpolate(a, scale_factor=1.1, mode="bicubic", antialias=True),
        "channels last": F.interpolate(a.permute(0, 3, 1, 2), scale_factor=(1.0, 1.1)),
        "written through a view": chained,
        "centres": torch.arange(0.5, n),
        "tenths": torch.arange(0, n, 0.1),
        "a share": a[:, :, : math.trunc(n * 0.7)],
    }


def test_scaled_sizes_are_eagers():
    feeds = [(x(1, 2, h, w),) for h, w in [(50, 60), (7, 7), (90, 9), (7, 200), (170, 30)]]
    program = export(scalings, *feeds[0], dynamic_shapes=({2: AUTO, 3: AUTO},))
    program.check(feeds=feeds)


@pytest.mark.full
def test_scaled_sizes_when_fixed_and_after_opt():
    feeds = [(x(1, 2, h, w),) for h, w in [(50, 60), (7, 7), (90, 9)]]
    program = export(scalings, *feeds[0], dynamic_shapes=({2: AUTO, 3: AUTO},))
    program.opt(feeds=feeds).check(feeds=feeds[2:])
    export(scalings, *feeds[1]).check()


def test_python_floats_need_no_float64(monkeypatch, tmp_path):
    def scale(a, share):
        n = a.shape[0]
        spaced = torch.linspace(0, n - 1, 8, dtype=torch.int64), torch.linspace(3, 50, 7, dtype=int)
        return (
            a * n**-0.5,
            a * (1.0 / n),
            a * (share.item() * 2 + 1),
            a[: math.trunc(n * 0.7)],
            *spaced,
        )

    feeds = [(x(n), torch.tensor(0.3)) for n in (10, 90)]
    program = export(scale, *feeds[0], dynamic_shapes=({0: AUTO}, None))
    monkeypatch.setenv("NO_FLOAT64", "1")
    plugin = "--plugin", COMMAND.parent / "tests/other_cpu.so"
    program.check(*plugin, "--device", "other:0", feeds=feeds)

    pfx, folder = tmp_path / "model.pfx", tmp_path / "emitted"
    harness.portfire("compile", program.path, "--target", "cpu", "-o", pfx, "--emit", folder)
    outputs = portfire.load(pfx)(*feeds[1])
    compare({f"output_{k}": v for k, v in enumerate(outputs)}, scale(*feeds[1]))
    steps = json.loads((folder / "plan.json").read_text())["steps"]
    assert any("float32_bits((float(" in str(step.get("scalars")) for step in steps)
