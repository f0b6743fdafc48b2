"""Times import and passes on graphs of 5,000 and 50,000 nodes, to show that they scale linearly.

Usage: python bench/passes.py [PORTFIRE]
"""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/e2e/support"))
from recording import Recorder  # type: ignore[import-not-found]

aten = torch.ops.aten
PASSES = "functionalize,split-cat,batch-fusion,decompose,cse,dce"


def deep_towers(call: Recorder, count: int) -> list[torch.Tensor]:
    """Layers of eight towers between a split and a cat, with a write in each."""
    x = call.input(torch.randn(2, 32))
    weights = [call.input(torch.randn(4, 4)) for _ in range(8)]
    while len(call.steps) < count:
        parts = zip(call(aten.split.Tensor, x, 4, 1), weights, strict=True)
        towers = [call(aten.tanh.default, call(aten.linear.default, *pair)) for pair in parts]
        x = call(aten.cat.default, towers, 1)
        call(aten.mul_.Tensor, call(aten.select.int, x, 0, 0), 0.5)
    return [x]


def wide_split(call: Recorder, count: int) -> list[torch.Tensor]:
    """One unbind, whose every piece is reshaped, used and stacked again."""
    pieces = call(aten.unbind.int, call.input(torch.randn(count // 2, 4)), 0)
    rows = [call(aten.sin.default, call(aten.view.default, piece, [2, 2])) for piece in pieces]
    return [call(aten.stack.default, rows, 1)]


def slice_chain(call: Recorder, count: int) -> list[torch.Tensor]:
    """Each node slices the one before, and the last is written to."""
    x = base = call(aten.neg.default, call.input(torch.randn(count + 1)))
    for _ in range(count):
        x = call(aten.slice.Tensor, x, 0, 1)
    call(aten.add_.Tensor, x, 1)
    return [base, x]


def seconds(command: list[str | Path]) -> float:
    """Processor time, which a busy machine disturbs least."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(
    portfire: str, build: Callable[[Recorder, int], list[torch.Tensor]], count: int
) -> float:
    with tempfile.TemporaryDirectory() as folder:
        call, path = Recorder(), Path(folder) / "model.pt2"
        call.save(path, build(call, count))
        return min(seconds([portfire, "inspect", path, "--passes", PASSES]) for _ in range(3))


def main() -> None:
    portfire = sys.argv[1] if len(sys.argv) > 1 else "build/portfire"
    for build in (deep_towers, wide_split, slice_chain):
        small, large = (measure(portfire, build, count) for count in (5_000, 50_000))
        print(f"{build.__name__}: {small:.3f} s, {large:.3f} s, {large / small:.1f} times")


if __name__ == "__main__":
    main()
