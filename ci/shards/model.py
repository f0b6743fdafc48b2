"""Tests, results, and the suites that turn one into the other."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

CONFIGS = ("default", "ops", "rocm", "distributed", "sanitize")
TIME_LIMIT_SECONDS = 900  # of one test


class SetupError(Exception):
    """The tests could not be listed, or a report could not be read."""


@dataclass(frozen=True, order=True)
class Name:
    suite: str
    test: str

    def __str__(self) -> str:
        return f"{self.suite} {self.test}"


@dataclass(frozen=True)
class Listed:
    name: Name
    config: str
    full_tier_only: bool


def config_of(labels: Collection[str]) -> str:
    """Any set of labels gives exactly one config, so no test is left out or run twice."""
    return next((name for name in ("distributed", "ops", "rocm") if name in labels), "default")


class Outcome(Enum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    FLAKY = "flaky"  # failed, then passed when run again
    UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    seconds: float = 0
    text: str = ""  # why it was skipped, or what the failure printed


UNFINISHED = Result(Outcome.UNFINISHED, text="the shard ended before this test did")


def skipped(reason: str, seconds: float) -> Result:
    if not reason:
        return Result(Outcome.FAILED, seconds, "it was skipped without saying why")
    return Result(Outcome.SKIPPED, seconds, reason)


class Suite(Protocol):
    """The tests that one runner finds in one place."""

    name: str

    def list_tests(self) -> list[Listed]: ...

    def run(self, tests: Sequence[str], jobs: int) -> dict[str, Result]:
        """Leaves out the tests that did not finish."""
