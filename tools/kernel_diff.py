#!/usr/bin/env python3
"""Shows which generated kernels differ between two versions of Portfire.

tools/kernel_diff.py main                     # main against the working tree
tools/kernel_diff.py HEAD~3 HEAD --patch -m model.pt2 -t hip:gfx942

A version is a commit, which is built under build/kernel-diff, or a built `portfire`. The exit
status is 1 if any kernel differs. Kernels are compared as source, apart from their numbers.
"""

import argparse
import difflib
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILDS = ROOT / "build/kernel-diff"
FAMILIES = ["cpu", "gpu"]


@dataclass(frozen=True)
class Kernel:
    code: str
    name: str = field(compare=False)
    nodes: frozenset[str] = field(compare=False)

    def title(self) -> str:
        return f"{self.name} ({', '.join(sorted(self.nodes)[:4])})"


def build(source: Path, folder: Path) -> Path:
    if not (folder / "CMakeCache.txt").exists():
        subprocess.run(["cmake", "-S", source, "-B", folder], check=True, stdout=sys.stderr)
    jobs = str(os.cpu_count() or 1)  # without a number, Make starts every compiler at once
    line = ["cmake", "--build", str(folder), "--target", "portfire", "--parallel", jobs]
    subprocess.run(line, check=True, stdout=sys.stderr)
    return folder / "portfire"


def command_of(version: str | None) -> Path:
    if version is None:
        return build(ROOT, ROOT / "build")
    if Path(version).is_file():
        return Path(version).resolve()
    line = ["git", "-C", str(ROOT), "rev-parse", "--verify", "--end-of-options"]
    commit = subprocess.check_output([*line, f"{version}^{{commit}}"], text=True).strip()
    source = BUILDS / commit
    if not (source / "build").exists():
        source.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    return build(source, source / "build")


def parse(source: str) -> list[Kernel]:
    """Each kernel follows an empty line, and starts with a comment for each of its nodes."""
    kernels = []
    for block in source.split("\n\n"):
        if name := re.search(r"\b([a-z_]+_\d+)\($", block, re.MULTILINE):
            lines = [line for line in block.splitlines() if not line.startswith("//")]
            code = "\n".join(lines).replace(name[1], name[1].rpartition("_")[0])
            nodes = frozenset(re.findall(r"^// (\S+) =", block, re.MULTILINE))
            kernels.append(Kernel(code, name[1], nodes))
    return kernels


def kernels_of(command: Path, model: Path, target: str) -> list[Kernel]:
    flags = (
        ["--device", "cpu", "--schedule", target] if target in FAMILIES else ["--device", target]
    )
    line = [str(command), "inspect", str(model), "--source", *flags]
    done = subprocess.run(line, capture_output=True, text=True)
    if done.returncode:
        print(f"{command} failed on {model} for {target}:\n{done.stderr}", file=sys.stderr)
        sys.exit(2)
    return parse(done.stdout)


def changes(old: list[Kernel], new: list[Kernel], patch: bool) -> list[str]:
    """A kernel that went is paired with the new one that does the work of most of its nodes."""
    gone = [kernel for kernel in old if kernel not in new]
    lines = []
    for kernel in (kernel for kernel in new if kernel not in old):
        earlier = max(gone, key=lambda other: len(other.nodes & kernel.nodes), default=None)
        if not earlier or not earlier.nodes & kernel.nodes:
            lines.append(f"  added    {kernel.title()}")
            continue
        gone.remove(earlier)
        before, after = earlier.code.splitlines(), kernel.code.splitlines()
        lines.append(f"  changed  {kernel.title()}: {len(before)} to {len(after)} lines")
        if patch:
            lines += difflib.unified_diff(before, after, earlier.name, kernel.name, lineterm="")
    return lines + [f"  removed  {kernel.title()}" for kernel in gone]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old")
    parser.add_argument("new", nargs="?", help="by default, the working tree")
    parser.add_argument("-m", "--models", nargs="+", type=Path, help="by default, `make bench`'s")
    parser.add_argument("-t", "--targets", nargs="+", default=FAMILIES, help="cpu, gpu or a device")
    parser.add_argument("--patch", action="store_true", help="also print the lines that differ")
    options = parser.parse_args()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    models = options.models or sorted((cache / "portfire-dev/bench").rglob("model.pt2"))
    if not models:
        parser.error("name some models, or export them with `make bench ARGS='--rounds 0'`")
    commands = command_of(options.old), command_of(options.new)
    differs = False
    for model in models:
        for target in options.targets:
            old, new = (kernels_of(command, model, target) for command in commands)
            lines = changes(old, new, options.patch)
            verdict = "" if lines else ", all the same"
            print(
                f"{model} for {target}: {len(old)} to {len(new)} kernels{verdict}", *lines, sep="\n"
            )
            differs |= bool(lines)
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())
