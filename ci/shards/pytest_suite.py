"""Every test that pytest finds. One session runs many, since importing PyTorch takes seconds."""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .model import TIME_LIMIT_SECONDS, Listed, Name, Outcome, Result, SetupError, config_of, skipped

Event = dict[str, Any]  # a line from pytest_plugin.py
SOUND = 0, 5  # pytest's statuses for "all passed" and "none found"


def file_of(test: str) -> str:
    return test.partition("::")[0]


@dataclass
class PytestSuite:
    name: str
    root: Path
    time_limit: int = TIME_LIMIT_SECONDS

    def session(self, *words: str, output: int | None) -> tuple[int, str, list[Event]]:
        with tempfile.NamedTemporaryFile("r") as events:
            line = [sys.executable, "-m", "pytest", "-p", f"{__package__}.pytest_plugin"]
            line += [f"--shard-events={events.name}", "--rootdir=.", "-m", "", "-qq", *words]
            paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
            env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}
            done = subprocess.run(line, cwd=self.root, env=env, stdout=output, text=True)
            whole_lines = [json.loads(text) for text in events if text.endswith("\n")]
        return done.returncode, done.stdout, whole_lines

    def list_tests(self) -> list[Listed]:
        status, output, events = self.session("--collect-only", output=subprocess.PIPE)
        if status not in SOUND:
            raise SetupError(f"pytest cannot list the tests:\n{output}")
        tests = []
        for event in events:
            if event["phase"] == "found":
                first_word = Path(file_of(event["test"])).stem.split("_")[1]
                config = config_of({first_word, *event["markers"]})
                name = Name(self.name, event["test"])
                tests.append(Listed(name, config, "full" in event["markers"]))
        return tests

    def run(self, tests: Sequence[str], jobs: int) -> dict[str, Result]:
        with tempfile.NamedTemporaryFile("w") as chosen:
            json.dump(list(tests), chosen)
            chosen.flush()
            words = [f"--shard-tests={chosen.name}", "--no-summary"]
            words += [f"--shard-time-limit={self.time_limit}"]
            if min(jobs, len(tests)) > 1:
                words += ["-n", str(min(jobs, len(tests))), "--dist", "worksteal"]
            files = sorted({file_of(test) for test in tests})
            status, _, events = self.session(*words, *files, output=None)
        phases = defaultdict(list)
        for event in events:
            if event["phase"] != "found":
                phases[event["test"]].append(event)
        results = {test: result for test in tests if (result := result_of(phases[test]))}
        explained = len(results) < len(tests) or any(
            result.outcome is Outcome.FAILED for result in results.values()
        )
        # A session that fails for no test's fault, as in a crash at exit, vouches for none.
        return results if status in SOUND or explained else {}


def result_of(phases: Sequence[Event]) -> Result | None:
    seconds = sum(phase["seconds"] for phase in phases)
    if failures := [phase["text"] for phase in phases if phase["outcome"] == "failed"]:
        return Result(Outcome.FAILED, seconds, "\n".join(failures))
    if not any(phase["phase"] == "teardown" for phase in phases):
        return None
    if reasons := [phase["text"] for phase in phases if phase["outcome"] == "skipped"]:
        return skipped(reasons[0], seconds)
    return Result(Outcome.PASSED, seconds)
