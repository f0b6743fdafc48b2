"""Compiles and runs graphs of two sizes, one ten times the other, and compares time and memory.

Kernels come from a warm cache, so the time is Portfire's own, from archive to answer. The exit
status is 1 if ten times the nodes cost over 13 times the time or 11 times the memory.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import torch

import report
from growth_graphs import GRAPHS, Recorder

ROOT = Path(__file__).resolve().parents[1]
MOST_TIME, MOST_MEMORY = 13, 11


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


def write_case(folder: Path, name: str, count: int) -> tuple[Path, Path]:
    """The archive and its inputs, unless they are there already."""
    archive, inputs = (folder / f"{name}-{count}.{suffix}" for suffix in ("pt2", "npz"))
    if not inputs.exists():
        call = Recorder()
        call.save(archive, GRAPHS[name](call, count))
        np.savez(inputs, **{key: tensor.numpy() for key, tensor in call.inputs.items()})
    return archive, inputs


def measure(options: argparse.Namespace, folder: Path, name: str) -> list[tuple[float, float]]:
    """The median costs of the two sizes, which take turns after a run that fills the cache."""
    commands = []
    for count in options.count, 10 * options.count:
        archive, inputs = write_case(folder, name, count)
        files = str(archive), "-i", str(inputs), "-o", str(folder / "answer.safetensors")
        commands.append([options.portfire, "run", *files, *options.flags.split()])
    turns = [list(map(cost_of, commands)) for _ in range(1 + options.runs)][1:]
    return [
        (median(cost[0] for cost in costs), median(cost[1] for cost in costs))
        for costs in zip(*turns, strict=True)
    ]


def cells(small: float, large: float) -> list[str]:
    return [report.rounded(small), report.rounded(large), f"{large / small:.1f}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--portfire", default=str(ROOT / "build/portfire"))
    parser.add_argument("--only", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--count", type=int, default=1000, help="repeats in the smaller graph")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the archives, to reuse")
    parser.add_argument("--flags", default="", help="for portfire: --flags='--schedule gpu'")
    parser.add_argument("--docs", action="store_true", help="also rewrite docs/performance.md")
    options = parser.parse_args()
    torch.manual_seed(0)
    linear, rows = True, []
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            folder = options.keep or Path(scratch)
            (time, memory), (more_time, more_memory) = measure(options, folder, name)
        linear &= more_time <= MOST_TIME * time and more_memory <= MOST_MEMORY * memory
        rows.append([name.replace("_", " "), *cells(time, more_time), *cells(memory, more_memory)])
    heads = ["Graph", "Seconds", "At ten times", "Ratio", "MB", "At ten times", "Ratio"]
    print(table := report.markdown(heads, rows))
    if options.docs:
        report.rewrite(ROOT / "docs/performance.md", "growth", table)
    return not linear


if __name__ == "__main__":
    sys.exit(main())
