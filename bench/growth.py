"""Compiles and runs graphs of two sizes, one ten times the other, and compares time and memory.

Kernels come from a warm cache, so the time is Portfire's own, from archive to answer. The exit
status is 1 if ten times the nodes cost over 13 times the time or 11 times the memory.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import Tensor

import report

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests/e2e/support"))
from recording import Recorder  # type: ignore[import-not-found]  # noqa: E402

aten = torch.ops.aten
MOST_TIME, MOST_MEMORY = 13, 11


def matmul_chain(call: Recorder, count: int) -> Tensor:
    """x = (x @ w).tanh(), again and again."""
    x, weight = (call.input(torch.randn(16, 16)) for _ in range(2))
    for _ in range(count):
        x = call(aten.tanh.default, call(aten.matmul.default, x, weight))
    return torch.as_tensor(x)


def sum_of_products(call: Recorder, count: int) -> Tensor:
    """Every product reads the one input."""
    x = total = call.input(torch.randn(16, 16))
    for k in range(count):
        total = call(aten.add.Tensor, total, call(aten.mul.Tensor, x, 1 / (k + 2)))
    return torch.as_tensor(total)


def sum_of_matmuls(call: Recorder, count: int) -> Tensor:
    """Every matmul reads the one input, with a slice of one stack of weights."""
    x = total = call.input(torch.randn(16, 16))
    weights = call.input(torch.randn(count, 16, 16))
    for k in range(count):
        weight = call(aten.select.int, weights, 0, k)
        total = call(aten.add.Tensor, total, call(aten.matmul.default, x, weight))
    return torch.as_tensor(total)


def pointwise_chain(call: Recorder, count: int) -> Tensor:
    x = call.input(torch.randn(16, 16))
    for _ in range(count):
        x = call(aten.tanh.default, call(aten.add.Tensor, x, 0.5))
    return torch.as_tensor(x)


def deep_towers(call: Recorder, count: int) -> Tensor:
    """Layers of eight towers between a split and a cat, with a write in each."""
    x = call.input(torch.randn(2, 32))
    weights = [call.input(torch.randn(4, 4)) for _ in range(8)]
    for _ in range(count // 10):
        parts = zip(call(aten.split.Tensor, x, 4, 1), weights, strict=True)
        towers = [call(aten.tanh.default, call(aten.linear.default, *pair)) for pair in parts]
        x = call(aten.cat.default, towers, 1)
        call(aten.mul_.Tensor, call(aten.select.int, x, 0, 0), 0.5)
    return torch.as_tensor(x)


def wide_split(call: Recorder, count: int) -> Tensor:
    """One unbind, whose every piece is reshaped, used and stacked again."""
    pieces = call(aten.unbind.int, call.input(torch.randn(count, 4)), 0)
    rows = [call(aten.tanh.default, call(aten.view.default, piece, [2, 2])) for piece in pieces]
    return torch.as_tensor(call(aten.stack.default, rows, 1))


def slice_chain(call: Recorder, count: int) -> Tensor:
    """Each node slices the one before, and the last is written to."""
    x = base = call(aten.neg.default, call.input(torch.randn(count + 1)))
    for _ in range(count):
        x = call(aten.slice.Tensor, x, 0, 1)
    call(aten.add_.Tensor, x, 1)
    return torch.as_tensor(base)


def row_writes(call: Recorder, count: int) -> Tensor:
    """A loop that fills a tensor row by row, each from the one before."""
    table = call(aten.neg.default, call.input(torch.randn(count + 1, 16)))
    for k in range(count):
        before, row = (call(aten.select.int, table, 0, at) for at in (k, k + 1))
        call(aten.copy_.default, row, call(aten.tanh.default, before))
    return torch.as_tensor(table)


def lstm(call: Recorder, count: int) -> Tensor:
    """One node, for a sequence of that many steps."""
    x = call.input(torch.randn(count, 1, 16))
    state = [call.input(torch.randn(1, 1, 16)) for _ in range(2)]
    weights = [call.input(torch.randn(64, 16) / 4) for _ in range(2)]
    return torch.as_tensor(call(aten.lstm.input, x, state, weights, False, 1, 0.0, *[False] * 3)[0])


GRAPHS: dict[str, Callable[[Recorder, int], Tensor]] = {
    build.__name__: build
    for build in (
        *(matmul_chain, sum_of_products, sum_of_matmuls, pointwise_chain),
        *(deep_towers, wide_split, slice_chain, row_writes, lstm),
    )
}


def cost_of(command: list[str]) -> tuple[float, float]:
    """Processor seconds, which a busy machine disturbs least, and peak megabytes."""
    # A process forked from this one would start with PyTorch's memory as its peak.
    measure = (
        "import os, sys; _, status, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], "
        "sys.argv[1:]), 0); print(status, used.ru_utime + used.ru_stime, used.ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-S", "-c", measure, *command], capture_output=True, text=True, check=True
    )
    status, seconds, kilobytes = map(float, done.stdout.split()[-3:])
    if status:
        sys.exit(done.stderr)
    return seconds, kilobytes / 1e3


def measure(portfire: str, folder: Path, name: str, count: int, runs: int) -> tuple[float, float]:
    call, archive = Recorder(), folder / f"{name}-{count}.pt2"
    want = GRAPHS[name](call, count)
    call.save(archive, [want])
    command = [portfire, "run", str(archive), "-o", str(folder / "answer.npy")]
    for key, tensor in call.inputs.items():
        np.save(path := folder / f"{name}-{count}-{key}.npy", tensor.numpy())
        command += ["-i", f"{key}={path}"]
    costs = [cost_of(command) for _ in range(1 + runs)][1:]
    return median(cost[0] for cost in costs), median(cost[1] for cost in costs)


def cells(small: float, large: float) -> list[str]:
    return [report.rounded(small), report.rounded(large), f"{large / small:.1f}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--portfire", default=str(ROOT / "build/portfire"))
    parser.add_argument("--only", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--count", type=int, default=1000, help="repeats in the smaller graph")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the archives")
    parser.add_argument("--docs", action="store_true", help="also rewrite docs/performance.md")
    options = parser.parse_args()
    torch.manual_seed(0)
    linear, rows = True, []
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            folder = options.keep or Path(scratch)
            (time, memory), (more_time, more_memory) = (
                measure(options.portfire, folder, name, count, options.runs)
                for count in (options.count, 10 * options.count)
            )
        linear &= more_time <= MOST_TIME * time and more_memory <= MOST_MEMORY * memory
        rows.append([name.replace("_", " "), *cells(time, more_time), *cells(memory, more_memory)])
    heads = ["Graph", "Seconds", "At ten times", "Ratio", "MB", "At ten times", "Ratio"]
    print(table := report.markdown(heads, rows))
    if options.docs:
        report.rewrite(ROOT / "docs/performance.md", "growth", table)
    return not linear


if __name__ == "__main__":
    sys.exit(main())
