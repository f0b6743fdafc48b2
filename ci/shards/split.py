"""Deals tests into shards of about equal time."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from .model import Name

# What a test with no record counts as. Quicker ones are not recorded, which keeps the file short.
USUAL_SECONDS = 0.3


def split(names: Iterable[Name], durations: Mapping[Name, float], count: int) -> list[list[Name]]:
    """The longest test goes to the emptiest shard, and so on. The order given has no effect."""

    def seconds(name: Name) -> float:
        return durations.get(name, USUAL_SECONDS)

    shards: list[list[Name]] = [[] for _ in range(count)]
    loads = [0.0] * count
    for name in sorted(names, key=lambda name: (-seconds(name), name)):
        emptiest = loads.index(min(loads))
        shards[emptiest].append(name)
        loads[emptiest] += seconds(name)
    return shards


def read_durations(path: Path) -> dict[Name, float]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    rows = (line.split("\t", 2) for line in lines)
    return {Name(suite, test): float(seconds) for seconds, suite, test in rows}


def write_durations(path: Path, durations: Mapping[Name, float]) -> None:
    rows = (
        f"{seconds:.1f}\t{name.suite}\t{name.test}\n"
        for name, seconds in sorted(durations.items())
        if round(seconds, 1) > USUAL_SECONDS
    )
    path.write_text("".join(rows), encoding="utf-8")
