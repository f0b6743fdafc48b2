"""Runs shards of made-up projects through the real CTest and pytest, and summarises them."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest

from shards.model import Name, Outcome, Result
from shards.pytest_suite import PytestSuite
from shards.report import Report, read_reports, write_reports
from shards.split import read_durations
from shards.summary import merged

CI = Path(__file__).resolve().parents[2] / "ci"
PASSED, FAILED, SKIPPED, FLAKY, UNFINISHED = Outcome


class Project:
    def __init__(self, root):
        self.root = root
        self.write("pytest.ini", "[pytest]\nmarkers =\n ops\n rocm\n full")
        self.write("ci/durations.tsv", "")
        self.ctest({})

    def write(self, name, text):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text))

    def ctest(self, scripts, folder="build", more=""):
        """Each name ends with its test's label."""
        lines = [
            f'add_test({name} sh -c "{script}")\nset_tests_properties({name} PROPERTIES '
            f"SKIP_RETURN_CODE 77 LABELS {name.rpartition('_')[2]})\n"
            for name, script in scripts.items()
        ]
        self.write(f"{folder}/CTestTestfile.cmake", "".join(lines) + more)

    def call(self, *words, status=0):
        env = {**os.environ, "PYTHONPATH": str(CI), "REPORTS": "reports"}
        line = [sys.executable, "-m", "shards", *map(str, words)]
        done = subprocess.run(line, cwd=self.root, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def results(self):
        results = merged(read_reports(self.root / "reports"))
        return {name.test.rpartition("::")[2]: result for name, result in results.items()}

    def outcomes(self):
        return {name: result.outcome for name, result in self.results().items()}

    def report(self, shard, count, folder="reports", digest="same", **outcomes):
        results = {Name("s", name): Result(outcome, 5, "why") for name, outcome in outcomes.items()}
        report = Report("ops", shard, count, digest, results)
        write_reports(self.root / folder / f"{report.title}.xml", [report])

    def summary(self, *words, status=0):
        return self.call("summary", "--configs", "ops", *words, status=status)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


FAILS_ONCE = "test -e again || ! touch again"
EVERY_ENDING = """
    import os, pathlib, pytest

    @pytest.fixture
    def untidy():
        yield
        raise OSError

    def test_passes(): pass
    def test_fails(): raise ValueError("<odd> \\x01 bytes")
    def test_fails_in_teardown(untidy): pass
    def test_crashes(): os._exit(1)
    def test_skips(): pytest.skip("no such device")
    def test_skips_mutely(): pytest.skip()

    @pytest.mark.skip
    def test_marked_mutely(): pass

    @pytest.mark.xfail(reason="not yet")
    def test_expected(): assert False

    def test_flakes():
        seen = pathlib.Path("seen").exists()
        pathlib.Path("seen").touch()
        assert seen, "the first time"
"""


def test_every_way_that_a_test_can_end(project):
    scripts = {"passes": "true", "fails": "echo because && false", "flakes": FAILS_ONCE}
    scripts |= {"skips": "echo skipped: no such tool && exit 77", "mute": "exit 77"}
    project.ctest(scripts, more="add_test(unbuilt /nonexistent)")
    project.write("test_endings.py", EVERY_ENDING)
    project.write("test_whole.py", "import pytest\npytest.importorskip('absent', reason='none')")
    output = project.call("test", "default", 1, 1, "--jobs", 2, status=1)

    failed = ["fails", "mute", "unbuilt", "test_fails", "test_fails_in_teardown", "test_crashes"]
    assert project.outcomes() == {
        **dict.fromkeys(["passes", "test_passes"], PASSED),
        **dict.fromkeys([*failed, "test_skips_mutely", "test_marked_mutely"], FAILED),
        **dict.fromkeys(["skips", "test_skips", "test_expected", "test_whole.py"], SKIPPED),
        **dict.fromkeys(["flakes", "test_flakes"], FLAKY),
    }
    assert output.endswith("\n2 passed, 8 failed, 4 skipped\n")
    for words in "skips: no such tool", "test_skips: no such device", "fail: not yet", "py: none":
        assert words in output
    assert "<odd> ? bytes" in project.results()["test_fails"].text
    for words in "because", "the first time", "without saying why":
        assert words in output


def test_shards_together_run_each_test_once(project):
    project.ctest({name: f"echo {name} >>../log" for name in ["a", "a.", "ab", "c_rocm"]})
    source = """
        import pytest

        @pytest.mark.parametrize("name", ["x", "x y", "x::[z]"])
        def test(name): print(name, file=open("log", "a"))
    """
    project.write("test_some.py", source)
    project.write("ci/durations.tsv", "9.0\tctest\tab\n")
    for shard in 1, 2:
        project.call("test", "default", shard, 2)
        if shard == 1:
            assert project.outcomes() == {"ab": PASSED}
    log = (project.root / "log").read_text().splitlines()
    assert sorted(log) == ["a", "a.", "ab", "x", "x y", "x::[z]"]
    assert "6 passed, 0 failed" in project.call("summary", "--configs", "default")
    junit = ElementTree.parse(project.root / "reports/junit.xml")
    assert [suite.get("tests") for suite in junit.iter("testsuite")] == ["1", "5"]


def test_names_and_markers_choose_the_config_and_the_tier(project):
    project.ctest({"plain": "true", "c_rocm": "true"})
    project.write("test_rocm_more.py", "def test_by_name(): pass")
    source = """
        from pytest import mark

        def test_plain(): pass

        @mark.rocm
        def test_by_marker(): pass

        @mark.rocm
        @mark.full
        def test_long(): pass
    """
    project.write("test_mixed.py", source)
    project.call("test", "rocm", 1, 1)
    assert set(project.outcomes()) == {"c_rocm", "test_by_name", "test_by_marker"}
    project.call("test", "rocm", 1, 1, "--tier", "full")
    assert set(project.outcomes()) == {"c_rocm", "test_by_name", "test_by_marker", "test_long"}
    assert "ops has no tests" in project.call("test", "ops", 1, 1, status=1)


def test_a_sanitizer_gets_no_second_try(project):
    project.ctest({"a_unit": FAILS_ONCE, "b_other": "false"}, "build-sanitize")
    project.ctest({"c_threads": "true", "d_unit": "false"}, "build-tsan")
    project.call("test", "sanitize", 1, 1, status=1)
    assert project.outcomes() == {"a_unit": FAILED, "c_threads": PASSED}


def test_a_file_that_cannot_be_imported_fails_the_shard(project):
    project.write("test_broken.py", "import absent_module")
    assert "absent_module" in project.call("test", "default", 1, 1, status=1)


def test_a_killed_shard_leaves_a_report_that_fails(project):
    project.ctest({"first_ops": "true"})
    # The parent of pytest is the shard.
    kill = "import os\ndef test_kills(): os.kill(os.getppid(), 9)"
    project.write("test_ops.py", kill)
    project.call("test", "ops", 1, 1, status=-9)
    assert project.outcomes() == {"first_ops": PASSED, "test_kills": UNFINISHED}
    assert "Did not finish (1)" in project.summary(status=1)


def test_a_runner_that_dies_vouches_only_for_what_it_finished(project):
    dies = "import os\ndef test_a(): pass\ndef test_b(): os._exit(0)\ndef test_c(): pass"
    project.write("test_dies.py", dies)
    project.call("test", "default", 1, 1, status=1)
    assert project.outcomes() == {"test_a": PASSED, "test_b": UNFINISHED, "test_c": UNFINISHED}

    at_exit = "import atexit, os\ndef test_a(): atexit.register(os._exit, 9)"
    project.write("test_dies.py", at_exit)
    project.call("test", "default", 1, 1, status=1)
    assert project.outcomes() == {"test_a": UNFINISHED}


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_test_that_hangs_fails(project, jobs):
    source = "import signal\ndef test_a(): signal.pause()\ndef test_b(): signal.pause()"
    project.write("test_hangs.py", source)
    tests = ["test_hangs.py::test_a", "test_hangs.py::test_b"]
    results = PytestSuite("pytest", project.root, time_limit=1).run(tests, jobs)
    assert all("did not end within 1 s" in results[test].text for test in tests)
    assert {result.outcome for result in results.values()} == {FAILED}


def test_the_summary_needs_each_shard_once(project):
    assert "ops: no shard has a report" in project.summary(status=1)
    project.report(1, 2, a=PASSED)
    assert "ops: shard 2 of 2 has no reports" in project.summary(status=1)
    project.report(2, 2, digest="other", b=PASSED)
    assert "did not split the same tests" in project.summary(status=1)
    project.report(2, 2, b=SKIPPED)
    assert project.summary().endswith("\n1 passed, 0 failed, 1 skipped\n")
    assert "rocm: no shard has a report" in project.call("summary", status=1)
    project.report(2, 2, folder="reports/again", b=PASSED)
    assert "ops: shard 2 of 2 has 2 reports" in project.summary(status=1)
    project.write("reports/again/ops-2-of-2.xml", "<testsuites><testsu")
    assert "is not a shard's report" in project.summary(status=1)


def test_the_summary_tells_failures_apart(project):
    project.report(1, 1, "base", old=FAILED, broken=PASSED, cut=UNFINISHED, shaky=FLAKY)
    project.report(1, 1, old=FAILED, broken=FAILED, added=FAILED, cut=FAILED, shaky=FLAKY)
    new, known, flaky, _ = project.summary("--base", "base", status=1).split("\n\n")
    assert " ".join(new.split()) == "New failures (3) s added why s broken why s cut why"
    assert known == "Failures already on the base commit (1)\n  s old"
    assert flaky.startswith("Flaky: failed, then passed (1)\n  s shaky")

    project.report(1, 1, old=FAILED, shaky=FLAKY, broken=PASSED)
    assert project.summary("--base", "base").endswith("\n1 passed, 1 failed, 0 skipped\n")
    assert "every failure counts as new" in project.summary("--base", "absent", status=1)


def test_durations_come_from_tests_that_ran_to_their_end(project):
    project.write("ci/durations.tsv", "1.0\ts\ta\n2.0\ts\tb\n3.0\ts\telsewhere\n")
    project.report(1, 1, a=PASSED, b=FAILED, c=SKIPPED, d=PASSED)

    def recorded(*words):
        project.call("record-durations", *words)
        durations = read_durations(project.root / "ci/durations.tsv")
        return {name.test: seconds for name, seconds in durations.items()}

    assert recorded() == {"a": 5, "b": 2, "d": 5, "elsewhere": 3}
    assert recorded("--prune") == {"a": 5, "b": 2, "d": 5}


@pytest.mark.parametrize("words", ["", "other 1 1", "ops 0 1", "ops 3 2", "ops 1"])
def test_wrong_usage_is_explained(words):
    done = subprocess.run([CI / "test", *words.split()], capture_output=True, text=True)
    assert done.returncode == 2
    assert "ci/test CONFIG SHARD COUNT" in done.stderr
