"""Times single operators beside eager, and lists them from the slowest.

Answers are compared first. Then the two take turns, and each gets the median of its turns' medians.
The exit status is 1 if an operator fails, is wrong, or has under a third of eager's speed.
"""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import report
from models import Formula
from sweep_cases import KINDS
from sweep_shapes import SHAPES
from timing import TOLERANCE, error_of, milliseconds_of

ROOT = Path(__file__).resolve().parents[1]
LEAST_SPEED = 1 / 3
CALLS = KINDS | SHAPES


def portfire(options: argparse.Namespace, *words: object) -> str:
    done = subprocess.run(
        [options.portfire, *map(str, words), "--device", "cpu"],
        env=os.environ | {"POCL_MAX_PTHREAD_COUNT": str(options.cores)},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2])
    return done.stdout


def check_answer(path: Path, wanted: list[Tensor]) -> None:
    answers = load_file(path)
    for k, want in enumerate(wanted):
        got = answers[f"output_{k}"]
        if not want.is_floating_point():
            right = torch.equal(got, want)
        else:
            allowed = TOLERANCE.get(str(want.dtype).removeprefix("torch."), TOLERANCE["float32"])
            right = torch.equal(got, want) or (
                error_of(got.double().numpy(), want.double().numpy()) <= allowed
            )
        if not right:
            raise RuntimeError(f"output {k} is wrong")


def compare(name: str, folder: Path, options: argparse.Namespace) -> tuple[float, float]:
    """Portfire's milliseconds and eager's."""
    function, makers = CALLS[name]
    torch.manual_seed(0)
    module = (function if isinstance(function, nn.Module) else Formula(function)).eval()
    inputs = tuple(make() for make in makers)
    archive, answer = folder / f"{name}.pt2", folder / "answer.safetensors"
    torch.export.save(torch.export.export(module, inputs), archive)
    portfire(options, "run", archive, "-o", answer)
    check_answer(answer, tree_leaves(module(*inputs)))
    typical: Callable[[Any], float] = min if options.fastest else median
    ours, theirs = [], []
    for _ in range(options.rounds):
        time.sleep(0.02)  # eager's threads spin for a moment before they sleep
        facts = json.loads(portfire(options, "bench", archive, "--json", "--runs", options.runs))
        ours.append(facts["min_ms" if options.fastest else "median_ms"])
        module(*inputs)
        theirs.append(
            typical(milliseconds_of(lambda: module(*inputs)) for _ in range(options.runs))
        )
    return typical(ours), typical(theirs)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="patterns such as 'conv*'; default: all")
    add("--portfire", default=str(ROOT / "build/portfire"))
    add("--cores", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=3, help="of turns")
    add("--runs", type=int, default=9, help="in a turn")
    add("--fastest", action="store_true", help="in place of medians, for a first look when busy")
    add("--keep", type=Path, metavar="FOLDER", help="for the archives")
    add("--docs", action="store_true", help="also write the ten slowest to docs/performance.md")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    warnings.simplefilter("ignore")
    torch.set_num_threads(options.cores)
    names = [name for name in CALLS if any(fnmatch.fnmatch(name, each) for each in options.names)]
    times = {}
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        for name in names:
            try:
                times[name] = compare(name, options.keep or Path(scratch), options)
            except RuntimeError as error:
                print(f"{name}: {error}", file=sys.stderr)
    speeds = {name: theirs / ours for name, (ours, theirs) in times.items()}
    if not speeds:
        return 1
    heads = ["Operator", "Portfire, ms", "Eager, ms", "Speed"]
    rows = [
        [name, *map(report.rounded, times[name]), f"{speeds[name]:.2f}"]
        for name in sorted(speeds, key=speeds.__getitem__)
    ]
    summary = (
        f"Over {len(speeds)} calls on {options.cores} cores, beside torch {torch.__version__}, the"
        f" geometric mean of the speeds is {geometric_mean(speeds.values()):.2f}.\n"
    )
    print(report.markdown(heads, rows), summary, sep="\n")
    if options.docs:
        slowest = report.markdown(heads, rows[:10])
        report.rewrite(ROOT / "docs/performance.md", "sweep", f"{slowest}\n{summary}")
    return len(speeds) < len(names) or min(speeds.values()) < LEAST_SPEED


if __name__ == "__main__":
    sys.exit(main())
