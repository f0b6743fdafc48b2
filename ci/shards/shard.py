"""Chooses and runs one shard of a config."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from .ctest_suite import CTestSuite
from .model import UNFINISHED, Name, Outcome, Result, SetupError, Suite
from .pytest_suite import PytestSuite
from .report import Report, write_reports
from .split import split


def suites_of(config: str, root: Path) -> list[Suite]:
    if config == "sanitize":
        return [
            CTestSuite("asan", root / "build-sanitize", frozenset({"unit", "sanitize"})),
            CTestSuite("tsan", root / "build-tsan", frozenset({"threads"})),
        ]
    return [CTestSuite("ctest", root / "build"), PytestSuite("pytest", root)]


def tests_of(config: str, suites: Sequence[Suite], full: bool) -> list[Name]:
    names = [
        test.name
        for suite in suites
        for test in suite.list_tests()
        if test.config == config and (full or not test.full_tier_only)
    ]
    if not names:
        raise SetupError(f"the config {config} has no tests")
    return names


def choose_shard(
    config: str, shard: int, count: int, names: Sequence[Name], durations: Mapping[Name, float]
) -> Report:
    shards = split(names, durations, count)
    digest = hashlib.sha256(repr(shards).encode()).hexdigest()[:16]
    return Report(config, shard, count, digest, dict.fromkeys(shards[shard - 1], UNFINISHED))


def run_suite(suite: Suite, tests: Sequence[str], jobs: int, retry: bool) -> dict[str, Result]:
    results = suite.run(tests, jobs)
    failed = [test for test, result in results.items() if result.outcome is Outcome.FAILED]
    if failed and retry:
        print(f"{suite.name}: {len(failed)} failed, and will run again", flush=True)
        for test, second in suite.run(failed, jobs).items():
            if second.outcome is Outcome.PASSED:
                results[test] = replace(second, outcome=Outcome.FLAKY, text=results[test].text)
    return results


def run_shard(report: Report, suites: Sequence[Suite], jobs: int, folder: Path) -> None:
    """Writes the report first, so that one left by a killed shard names what did not finish."""
    path = folder / f"{report.title}.xml"
    write_reports(path, [report])
    # A race or a wild pointer is a fault even if it shows only now and then.
    retry = report.config != "sanitize"
    for suite in suites:
        if tests := [name.test for name in report.results if name.suite == suite.name]:
            print(f"{suite.name}: running {len(tests)} tests", flush=True)
            results = run_suite(suite, tests, jobs, retry)
            for test in tests:
                report.results[Name(suite.name, test)] = results.get(test, UNFINISHED)
            write_reports(path, [report])
