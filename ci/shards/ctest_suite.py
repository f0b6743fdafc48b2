"""The tests of a CMake build folder, which CTest labels and schedules."""

import json
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from .model import TIME_LIMIT_SECONDS, Listed, Name, Outcome, Result, SetupError, config_of, skipped


@dataclass
class CTestSuite:
    name: str
    folder: Path
    # For a sanitizer's build: the labels of the tests that are worth repeating there.
    sanitized: frozenset[str] = frozenset()

    def labelled_tests(self) -> list[tuple[str, set[str]]]:
        """In CTest's order, by which it numbers them from 1."""
        line = ["ctest", "--test-dir", str(self.folder), "--show-only=json-v1"]
        done = subprocess.run(line, capture_output=True, text=True)
        if done.returncode or not done.stdout.startswith("{"):
            raise SetupError(f"CTest cannot list {self.folder}:\n{done.stdout}{done.stderr}")
        tests = []
        for test in json.loads(done.stdout)["tests"]:
            properties = {entry["name"]: entry["value"] for entry in test.get("properties", [])}
            tests.append((test["name"], set(properties.get("LABELS", []))))
        for name, count in Counter(name for name, _ in tests).items():
            if count > 1:
                raise SetupError(f"{count} tests in {self.folder} are named {name}")
        return tests

    def list_tests(self) -> list[Listed]:
        return [
            Listed(
                Name(self.name, name),
                "sanitize" if self.sanitized else config_of(labels),
                "full" in labels,
            )
            for name, labels in self.labelled_tests()
            if not self.sanitized or labels & self.sanitized
        ]

    def run(self, tests: Sequence[str], jobs: int) -> dict[str, Result]:
        numbers = [str(k) for k, (name, _) in enumerate(self.labelled_tests(), 1) if name in tests]
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "ctest.xml")
            line = ["ctest", "--test-dir", str(self.folder), "--parallel", str(jobs)]
            line += ["--tests-information", ",".join(["0", "0", "0", *numbers])]
            line += ["--timeout", str(TIME_LIMIT_SECONDS), "--output-junit", str(report)]
            line += ["--test-output-size-passed", "100000"]  # keeps the reason for a skip
            subprocess.run(line, capture_output=True)
            cases = ElementTree.parse(report).iter("testcase") if report.exists() else []
            return {case.attrib["name"]: result_of(case) for case in cases}


def result_of(case: ElementTree.Element) -> Result:
    seconds, output = float(case.attrib["time"]), case.findtext("system-out", "")
    if case.attrib["status"] == "run":
        return Result(Outcome.PASSED, seconds)
    cause = "".join(child.get("message", "") for child in case)
    # CTest also says "skipped" of a test whose program is missing, which is a failure here.
    if cause.startswith("SKIP_") or case.attrib["status"] == "disabled":
        reasons = re.findall(r"^skipped: (.+)", output, re.MULTILINE)
        return skipped("; ".join(dict.fromkeys(reasons)), seconds)
    return Result(Outcome.FAILED, seconds, f"{output}\n{cause}".strip())
