"""Measures Portfire against the machine's limits and against itself; writes figures.json and .md.

Each figure is a ratio of two things that took turns in one run, after their answers were checked.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median
from typing import TypeVar

import report
from cases import Case, NoResultError
from contenders import (
    Contender,
    Peer,
    Portfire,
    Setting,
    add_setting_options,
    setting_from,
    take_turns,
)
from models import COMPARED, MATMULS, POINTWISE, POINTWISE_SHAPE, SMALL

ROOT = Path(__file__).resolve().parents[1]
# The default passes, less split-cat and batch-fusion.
WITHOUT_REWRITES = (
    "functionalize,drop-identities,fold-batch-norm,decompose,drop-identities,fold-constants,cse,dce"
)

AnyContender = TypeVar("AnyContender", bound=Contender)


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    against: str
    reference: float
    unit: str

    def cells(self) -> list[str]:
        value, reference = (
            f"{report.rounded(x)} {self.unit}" for x in (self.value, self.reference)
        )
        return [self.what, value, self.against, reference, f"{self.value / self.reference:.2f}"]


@dataclass(frozen=True)
class Rate:
    """Billions of flops or bytes a second in one turn's runs, in the kernels alone."""

    median: float
    fastest: float


def sound(contender: AnyContender) -> AnyContender:
    if contender.failure:
        raise contender.failure
    return contender


def started(contender: AnyContender) -> AnyContender:
    contender.start()
    return sound(contender)


def megabytes_of_activations(portfire: Portfire) -> float:
    return float(portfire.facts["peak_device_bytes"] - portfire.facts["weight_bytes"]) / 1e6


def largest_live_set(plan: report.Json) -> int:
    """In bytes, for a plan with fixed sizes and no loops."""
    steps = plan["steps"]
    users: dict[int, list[int]] = {}
    for index, step in enumerate(steps):
        for buffer in step["buffers"]:
            users.setdefault(buffer, []).append(index)
    live = [0] * len(steps)
    for index, used in users.items():
        role, size = plan["buffers"][index]["role"], plan["buffers"][index]["bytes"]
        if role not in ("constant", "state"):
            first = 0 if role == "input" else used[0]
            for step in range(first, len(steps) if role == "output" else used[-1] + 1):
                live[step] += size
    return max(live)


@dataclass(frozen=True)
class Study:
    setting: Setting
    options: argparse.Namespace
    scratch: Path

    def peaks(self) -> dict[str, float]:
        program = self.scratch / "peaks"
        if not program.exists():
            flags = "-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"
            compiler = os.environ.get("CC", "cc")
            subprocess.run([compiler, *flags, ROOT / "bench/peaks.c", "-o", program], check=True)
        size = 4 * POINTWISE_SHAPE[0] * POINTWISE_SHAPE[1]
        line = [str(program), str(size)]
        return dict(json.loads(subprocess.check_output(line, env=self.setting.environment())))

    def rate(self, portfire: Portfire, work: str) -> Rate:
        portfire.bench("--trace", self.scratch / "trace.json")
        launches = json.loads((self.scratch / "trace.json").read_text())["traceEvents"]
        # Launches that only prepare an operand count as time, not as work.
        done = 1e-3 * max(each["args"][work] for each in launches)
        return Rate(
            done / sum(each["dur"] for each in launches),
            done / sum(each["args"]["fastest_dur"] for each in launches),
        )

    def rates(
        self, names: list[str], work: str, turns: int
    ) -> tuple[dict[str, list[Rate]], dict[str, list[float]]]:
        """Every turn of each model, by its title, and of each peak."""
        subjects = [started(Portfire(Case(name), self.setting)) for name in names]
        rates: dict[str, list[Rate]] = defaultdict(list)
        peaks: dict[str, list[float]] = defaultdict(list)
        for subject in subjects * turns:
            for key, peak in self.peaks().items():
                peaks[key].append(peak)
            rates[subject.case.title].append(self.rate(subject, work))
        return rates, peaks

    def in_turns(self, *pair: Portfire) -> tuple[Portfire, ...]:
        take_turns(map(started, pair), self.options.rounds, out_of_reach=float("inf"))
        return tuple(map(sound, pair))

    def matmul(self) -> Iterator[Figure]:
        """On a shared host, only the fastest of many runs had the cores to itself."""
        rates, peaks = self.rates(list(MATMULS), "flops", 20 * self.options.rounds)
        for title, turns in rates.items():
            rate, peak = max(turn.fastest for turn in turns), max(peaks["fastest_fma"])
            yield Figure(f"Matmul, {title}, fastest", rate, "FMA peak, fastest", peak, "GFLOP/s")
        for title, turns in rates.items():
            rate, peak = median(turn.median for turn in turns), median(peaks["fma"])
            yield Figure(f"Matmul, {title}, median", rate, "FMA peak, median", peak, "GFLOP/s")

    def pointwise(self) -> Iterator[Figure]:
        rates, peaks = self.rates(list(POINTWISE), "bytes", self.options.rounds)
        peak, copy = max((max(peaks[copy]), copy) for copy in ("loop", "memcpy"))
        for title, turns in rates.items():
            rate = max(turn.median for turn in turns)
            yield Figure(f"Pointwise, {title}", rate, f"copying by {copy}", peak, "GB/s")

    def rewrites(self) -> Iterator[Figure]:
        case = Case("ranker")
        on, off = self.in_turns(
            Portfire(case, self.setting), Portfire(case, self.setting, passes=WITHOUT_REWRITES)
        )
        what = "The ranker with `split-cat` and `batch-fusion`"
        yield Figure(what, on.ms, "without", off.ms, "ms")
        yield Figure(what, on.facts["launches"], "without", off.facts["launches"], "launches")

    def memory(self) -> Iterator[Figure]:
        for name in self.options.vision, self.options.text, "ranker":
            portfire = started(Portfire(Case(name), self.setting))
            portfire.bench()
            portfire.call("compile", "--emit", self.scratch / name)
            least = largest_live_set(json.loads((self.scratch / name / "plan.json").read_text()))
            what, used = f"{portfire.case.title}, activations", megabytes_of_activations(portfire)
            yield Figure(what, used, "the plan's largest live set", least / 1e6, "MB")

    def batch(self) -> Iterator[Figure]:
        one, ten = self.in_turns(
            *(Portfire(Case(self.options.vision, k), self.setting) for k in (1, 10))
        )
        what = f"{one.case.title}, batch 10"
        yield Figure(what, ten.ms, "batch 1", one.ms, "ms")
        more, less = map(megabytes_of_activations, (ten, one))
        yield Figure(f"{what}, activations", more, "batch 1", less, "MB")

    def dynamic(self) -> Iterator[Figure]:
        cases = (Case(self.options.text, dynamic=dynamic) for dynamic in (True, False))
        varying, fixed = self.in_turns(*(Portfire(case, self.setting) for case in cases))
        what = f"{fixed.case.title}, dynamic batch and length"
        yield Figure(what, varying.ms, "static", fixed.ms, "ms")

    def start(self) -> Iterator[Figure]:
        case = Case(self.options.vision)
        ours, theirs = [], []
        with self.setting.with_empty_caches() as setting:
            for _ in "cold", "warm":
                ours.append(started(Portfire(case, setting)).first_answer_s)
                inductor = Peer(case, setting, name="inductor")
                try:
                    theirs.append(started(inductor).first_answer_s)
                finally:
                    inductor.stop()
        what = f"{case.title}, first answer"
        yield Figure(f"{what}, cold", ours[0], "Inductor, cold", theirs[0], "s")
        yield Figure(f"{what}, warm", ours[1], "Inductor, warm", theirs[1], "s")
        yield Figure(f"{what}, warm", ours[1], "cold", ours[0], "s")

    def baseline(self) -> Iterator[Figure]:
        """Cold starts of two builds, in turns."""
        if not self.options.baseline:
            return
        case = Case(self.options.vision)
        seconds: dict[str, list[float]] = defaultdict(list)
        for command in [self.setting.command, self.options.baseline] * self.options.rounds:
            with replace(self.setting, command=command).with_empty_caches() as setting:
                seconds[command].append(started(Portfire(case, setting)).first_answer_s)
        ours, theirs = (
            median(seconds[key]) for key in (self.setting.command, self.options.baseline)
        )
        yield Figure(f"{case.title}, first answer, cold", ours, "the baseline", theirs, "s")


STUDIES: dict[str, Callable[[Study], Iterator[Figure]]] = {
    name: getattr(Study, name)
    for name in (
        "matmul",
        "pointwise",
        "rewrites",
        "memory",
        "batch",
        "dynamic",
        "start",
        "baseline",
    )
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, models = parser.add_argument, [*COMPARED, *SMALL]
    add("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    add("--vision", choices=models, default="resnet50", help="for memory, batch and start")
    add("--text", choices=("minilm", "encoder"), default="minilm", help="for memory and dynamic")
    add("--baseline", metavar="PORTFIRE", help="another build, to compare cold starts with")
    add_setting_options(parser)
    add("--out", type=Path, default=ROOT / "build/bench", metavar="FOLDER")
    add("--resume", action="store_true", help="keep the studies that figures.json already has")
    add("--docs", action="store_true", help="also rewrite the table in docs/performance.md")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds is at least 1")
    return options


def main() -> None:
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / "figures.json"
    found = json.loads(path.read_text()) if options.resume and path.exists() else {}
    for name in (name for name in options.only if name not in found):
        print(f"measuring {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            study = Study(setting_from(options), options, Path(scratch))
            try:
                found[name] = list(map(asdict, STUDIES[name](study)))
            except NoResultError as failure:
                sys.exit(f"{name}: {': '.join(failure.args)}")
        path.write_text(json.dumps(found, indent=1) + "\n")
    rows = [Figure(**each).cells() for name in STUDIES for each in found.get(name, ())]
    table = report.markdown(["What", "Portfire", "Against", "That", "Ratio"], rows)
    (options.out / "figures.md").write_text(table)
    print(table)
    if options.docs:
        report.rewrite(ROOT / "docs/performance.md", "figures", table)


if __name__ == "__main__":
    main()
