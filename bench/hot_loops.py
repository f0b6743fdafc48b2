"""Counts the instructions in our hot loops beside Triton's, for the same AMD targets. Needs no GPU.

Usage: python bench/hot_loops.py [--targets gfx942,gfx1100] [--cases matmul,attention]
"""

import argparse
import math
import os
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

import triton_peers

COMMAND = os.environ.get("PORTFIRE", str(Path(__file__).resolve().parents[1] / "build/portfire"))
OBJDUMP = os.environ.get("OBJDUMP", "llvm-objdump-19")
READELF = OBJDUMP.replace("objdump", "readelf")
KINDS = {"vector": ("v_",), "local": ("ds_",), "global": ("global_", "buffer_")}


class CausalAttention(nn.Module):
    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)


@dataclass(frozen=True)
class Case:
    module: Callable[[], nn.Module]
    shapes: list[tuple[int, ...]]
    in_triton: Callable[[str], bytes]


CASES = {
    "matmul": Case(lambda: nn.Linear(4096, 4096), [(4096, 4096)], triton_peers.build_matmul),
    "convolution": Case(
        lambda: nn.Conv2d(256, 256, 3, padding=1),
        [(32, 256, 28, 28)],
        triton_peers.build_convolution,
    ),
    "attention": Case(CausalAttention, [(1, 16, 4096, 128)] * 3, triton_peers.build_attention),
}


@dataclass(frozen=True)
class Instruction:
    address: int
    name: str
    destination: int | None  # of a branch


def kernels_of(code_object: Path) -> dict[str, list[Instruction]]:
    kernels: dict[str, list[Instruction]] = {}
    code: list[Instruction] = []
    start = 0
    for line in subprocess.check_output([OBJDUMP, "-d", code_object], text=True).splitlines():
        if heading := re.fullmatch(r"(\w+) <(\w+)>:", line):
            start, code = int(heading[1], 16), kernels.setdefault(heading[2], [])
        elif row := re.match(r"\s+(\w+).*// (\w+):[^<]*(?:<\w+\+(\w+)>)?", line):
            destination = start + int(row[3], 16) if row[3] else None
            code.append(Instruction(int(row[2], 16), row[1], destination))
    return kernels


def loops_of(code: list[Instruction]) -> list[list[Instruction]]:
    """The stretches that backward branches span, joined where they overlap."""
    spans: list[list[int]] = []
    branches = [(i.destination, i.address) for i in code if i.destination is not None]
    for first, last in sorted(branch for branch in branches if branch[0] <= branch[1]):
        if spans and first <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], last)
        else:
            spans.append([first, last])
    return [[i for i in code if first <= i.address <= last] for first, last in spans]


def tally(loop: list[Instruction]) -> Counter[str]:
    """Matrix work is counted in multiply-adds, and the rest in instructions."""
    counts: Counter[str] = Counter()
    for instruction in loop:
        if shape := re.match(r"v_[mw][fm]ma_.*?(\d+)x(\d+)x(\d+)", instruction.name):
            counts["work"] += math.prod(map(int, shape.groups()))
        else:
            counts.update(kind for kind in KINDS if instruction.name.startswith(KINDS[kind]))
    return counts


def describe(code_object: Path) -> str:
    """The loop with the most matrix work, and its kernel's registers and spills."""
    loops = [
        (tally(loop), name)
        for name, code in kernels_of(code_object).items()
        for loop in loops_of(code)
    ]
    counts, name = max(loops, key=lambda loop: (loop[0]["work"], -loop[0]["vector"]))
    if not counts["work"]:
        return "no matrix instructions"
    notes = subprocess.check_output([READELF, "--notes", code_object], text=True)
    own = notes[notes.index(f"{name}.kd") :]
    registers, spills = re.findall(r"\.vgpr_(?:spill_)?count: +(\d+)", own)[:2]
    mix = " / ".join(f"{counts[kind] * 16**3 / counts['work']:.2f}" for kind in KINDS)
    return f"{mix}; {registers}" + (f", {spills} spilled" if int(spills) else "")


def compare(name: str, targets: list[str], folder: Path) -> None:
    case, archive = CASES[name], folder / "model.pt2"
    inputs = tuple(torch.zeros(shape, dtype=torch.float16) for shape in case.shapes)
    torch.export.save(torch.export.export(case.module().half(), inputs), archive)
    for target in targets:
        line = [
            COMMAND,
            "compile",
            str(archive),
            "--target",
            f"hip:{target}",
            "--emit",
            str(folder),
        ]
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
        (folder / "triton.co").write_bytes(case.in_triton(target))
        ours, theirs = describe(folder / "kernels.co"), describe(folder / "triton.co")
        print(f"| {name} | {target} | {ours} | {theirs} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", default="gfx942,gfx1100,gfx1201")
    parser.add_argument("--cases", default=",".join(CASES))
    arguments = parser.parse_args()
    print(f"{' / '.join(KINDS)} instructions for each 16x16x16 product; vector registers\n")
    print(f"| Case | Target | Portfire | Triton {triton_peers.VERSION} |\n|---|---|---|---|")
    for name in arguments.cases.split(","):
        with tempfile.TemporaryDirectory() as folder:
            compare(name, arguments.targets.split(","), Path(folder))


if __name__ == "__main__":
    main()
