"""The benchmark's verdicts and reports. Nothing here depends on how long anything takes."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import report
from harness import COMMAND, ROOT

RESULTS = {
    "device": "a device",
    "torch_device": "cpu",
    "cores": 2,
    "dtype": "float32",
    "versions": {"torch": "2"},
    "titles": {"portfire": "Portfire", "eager": "Eager", "iree": "IREE"},
    "models": {
        "won": {
            "title": "<Won>",
            "input": "1x2",
            "results": {"portfire": {"ms": 1}, "eager": {"ms": 9}, "iree": {"ms": 8}},
        },
        "lost": {
            "title": "Lost",
            "input": "3",
            "results": {
                "portfire": {"ms": 200},
                "eager": {"ms": 100},
                "iree": {"verdict": "too slow", "reason": "no answer"},
            },
        },
    },
}


def test_losses_and_failures_are_shown():
    lines = report.table(RESULTS).splitlines()
    assert "| <Won> | 1x2 | **1** | 9 | 8 | 8.00 |" in lines
    assert "| Lost | 3 | 200 | **100** | too slow | 0.50 |" in lines
    assert "| Geometric mean |  |  |  |  | 2.00 |" in lines
    assert "- IREE on Lost: no answer." in lines
    words = set(ElementTree.fromstring(report.chart(RESULTS)).itertext())
    assert {"<Won>", "0.50x the fastest peer: behind", "too slow"} <= words


@pytest.mark.parametrize("script", ["compare", "figures", "growth", "sweep"])
def test_the_page_can_be_rewritten(script, tmp_path):
    page = tmp_path / "performance.md"
    page.write_text((ROOT / "docs/performance.md").read_text())
    report.rewrite(page, script, "first\n")
    once = page.read_text()
    report.rewrite(page, script, "\\second\n")
    assert page.read_text() == once.replace("\nfirst\n", "\n\\second\n") != once


@pytest.mark.full
def test_only_right_answers_within_the_cap_are_timed(tmp_path):
    def results(*options):
        line = [sys.executable, ROOT / "bench/compare.py", "--portfire", COMMAND, "--out", tmp_path]
        line += ["--models", "convnet", "--peers", "eager", "--rounds", "1", *options]
        done = subprocess.run(line, env={**os.environ, "XDG_CACHE_HOME": str(tmp_path)})
        row = json.loads((tmp_path / "results.json").read_text())["models"]["convnet"]
        return done.returncode, [each.get("verdict", "timed") for each in row["results"].values()]

    assert results() == (0, ["timed", "timed"])
    assert results("--cap", "eager=0") == (0, ["timed", "too slow"])
    (want,) = tmp_path.glob("portfire-dev/bench/convnet-*/want.npy")
    want.write_bytes(want.read_bytes()[:-4] + bytes(4))
    assert results() == (1, ["wrong", "wrong"])
