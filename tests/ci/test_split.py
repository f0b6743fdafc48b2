"""Shards are deterministic, disjoint, complete and balanced, and leave out none of our tests."""

import os
import random
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from shards.model import CONFIGS, Name
from shards.shard import suites_of
from shards.split import USUAL_SECONDS, read_durations, split, write_durations

ROOT = Path(__file__).resolve().parents[2]


def assert_sound(names, durations, count):
    shards = split(names, durations, count)
    assert len(shards) == count
    assert Counter(name for shard in shards for name in shard) == Counter(set(names))
    assert split(random.Random(count).sample(names, len(names)), durations, count) == shards

    # No shard would finish sooner if it gave the emptiest one any of its tests.
    seconds = [[durations.get(name, USUAL_SECONDS) for name in shard] for shard in shards]
    least = min(map(sum, seconds))
    assert all(sum(shard) - min(shard, default=0) <= least + 1e-6 for shard in seconds)


def test_made_up_suites():
    chance = random.Random(0)
    for size in range(60):
        names = [Name(chance.choice("ab"), f"test {k}") for k in range(size)]
        recorded = [*chance.sample(names, size // 2), Name("a", "since removed")]
        durations = {name: chance.choice([0, 1, 1, 50 * chance.random()]) for name in recorded}
        for count in 1, 2, 3, 7, 64:
            assert_sound(names, durations, count)


def test_a_long_test_gets_a_shard_to_itself():
    long, *short = names = [Name("suite", str(k)) for k in range(9)]
    assert split(names, {long: 8.0, **dict.fromkeys(short, 1.0)}, 2) == [[long], short]


def test_only_slow_tests_are_recorded(tmp_path):
    slow, quick = Name("suite", "f[a b\tc]"), Name("suite", "g")
    write_durations(tmp_path / "durations", {slow: 2.54, quick: 0.01})
    assert read_durations(tmp_path / "durations") == {slow: 2.5}


@pytest.fixture(scope="module")
def listed():
    return [test for suite in suites_of("default", ROOT) for test in suite.list_tests()]


def files_named(pattern):
    line = ["find", ".", "(", "-path", "./build*", "-o", "-path", "./.*", ")", "-prune"]
    line += ["-o", "-name", pattern, "-print"]
    found = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    return {os.path.normpath(path) for path in found.splitlines()}


def test_every_test_of_the_project_is_in_one_shard_of_one_config(listed):
    assert {test.config for test in listed} <= set(CONFIGS)
    assert len({test.name for test in listed}) == len(listed)
    for config in CONFIGS:
        names = [test.name for test in listed if test.config == config]
        for count in range(1, 17):
            assert_sound(names, read_durations(ROOT / "ci/durations.tsv"), count)

    def origins(suite, separator):
        return {t.name.test.partition(separator)[0] for t in listed if t.name.suite == suite}

    assert origins("pytest", "::") == files_named("test_*.py")
    sources = [Path(path) for path in files_named("test_*.c")]
    programs = {f"{path.parent.name}_{path.stem.removeprefix('test_')}" for path in sources}
    assert programs
    assert programs <= origins("ctest", ".")
