"""Inside pytest: writes a line of JSON for each test found and each phase of a test that ran."""

import json
import signal
from collections.abc import Generator
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--shard-events", type=Path, help="the file that gets the lines")
    parser.addoption("--shard-tests", type=Path, help="a JSON list of the only tests to run")
    parser.addoption("--shard-time-limit", type=int, default=0, help="in seconds, for one test")


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # xdist's workers report to the first process
        config.pluginmanager.register(Recorder(config.option.shard_events))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.option.shard_tests:
        chosen = set(json.loads(config.option.shard_tests.read_text()))
        items[:] = [item for item in items if item.nodeid in chosen]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """A test that hangs fails by name, and the others still run."""
    seconds = 0 if item.get_closest_marker("full") else item.config.option.shard_time_limit
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"it did not end within {seconds} s"))
    signal.alarm(seconds)
    try:
        return (yield)
    finally:
        signal.alarm(0)


def explanation(report: pytest.TestReport | pytest.CollectReport) -> str:
    if not report.skipped:
        sections = (f"{title}\n{text}" for title, text in report.sections)
        return "\n".join([report.longreprtext, *sections]) if report.failed else ""
    if hasattr(report, "wasxfail"):
        return str(report.wasxfail and f"expected to fail: {report.wasxfail}")
    assert isinstance(report.longrepr, tuple)
    reason = report.longrepr[2].removeprefix("Skipped").removeprefix(": ")
    return "" if reason == "unconditional skip" else reason


class Recorder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, test: str, phase: str, **facts: object) -> None:
        with self.path.open("a") as file:
            print(json.dumps({"test": test, "phase": phase, **facts}), file=file)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.write(item.nodeid, "found", markers=[mark.name for mark in item.iter_markers()])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """A file that skips itself counts as one test, or else it would vanish unnoticed."""
        if report.skipped:
            self.write(report.nodeid, "found", markers=[])
            text = explanation(report)
            self.write(report.nodeid, "teardown", outcome="skipped", seconds=0, text=text)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        facts = {"outcome": report.outcome, "seconds": report.duration, "text": explanation(report)}
        self.write(report.nodeid, report.when, **facts)
