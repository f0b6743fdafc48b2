"""`portfire conform` passes on every backend here, and finds planted faults."""

import re
import signal

import pytest

from harness import COMMAND, MISMATCH, USAGE, new_folder, portfire, refused

PLUGIN = COMMAND.parent / "examples/plain_c.so"
FAULTY = "--plugin", COMMAND.parent / "tests/faulty.so", "--device", "faulty"


def verdicts(*flags, **options):
    """Maps each check's name to the rest of its row and the lines below."""
    table = portfire("conform", *flags, **options).stdout
    rows = re.findall(r"^[a-z]+ +(.+?) +((?:ok|FAILED|skipped).*(?:\n    .*)*)$", table, re.M)
    assert len(rows) > 50
    return dict(rows)


def not_passed(rows):
    return {name for name, verdict in rows.items() if verdict != "ok"}


# Only the graphs depend on the schedule, and test_gpu_schedules.py compares those with PyTorch.
@pytest.mark.parametrize("family", ["cpu", pytest.param("gpu", marks=pytest.mark.full)])
def test_opencl_conforms(family):
    assert verdicts("--device", "cpu", "--schedule", family)["local memory and barriers"] == "ok"


# In the quick tier, unit/backends/test_hip_run.c runs waves of 32 and their matrix instructions.
@pytest.mark.rocm
@pytest.mark.parametrize("target", ["gfx942", pytest.param("gfx1100", marks=pytest.mark.full)])
def test_the_simulator_conforms_at_both_wave_sizes(target):
    env = {"ROCM_PATH": str(COMMAND.parent / "tests/rocm"), "HIP_STAND_IN_TARGET": target}
    assert not_passed(verdicts("--device", "hip", env=env)) == {"wrap host memory"}


@pytest.mark.full  # the next test runs the same plugin, with faults added
def test_the_example_plugin_conforms():
    assert verdicts("--plugin", PLUGIN, "--device", "c")["wrap host memory"] == "ok"


def test_planted_faults_are_found():
    rows = verdicts(*FAULTY, status=MISMATCH, env={"SOUND_PLUGIN": str(PLUGIN)})
    faults = {
        "int16, 1 lane": "PF_OP_SHR gave the int16 ",
        "int16, 4 lanes": "PF_OP_SHR gave the int16 ",
        "launch many groups": "guard byte 1 after buffer 1 ",
        "float16 rounding": "after buffer 2 ",
        "float32, 16 lanes": "PF_OP_FABS gave the float32 -0 ",
        "matmul, float32": "the result at [",
    }
    assert rows["uint16, 4 lanes"] == rows["time a launch"] == rows["gather, float32"] == "ok"
    for name, words in faults.items():
        assert words in rows[name]


@pytest.mark.full
@pytest.mark.parametrize(("fault", "verdict"), [("inexact", "PF_OP_DIV gave"), ("admitted", "ok")])
def test_a_device_is_held_to_what_it_claims(fault, verdict):
    rows = verdicts(*FAULTY, status=MISMATCH, env={"SOUND_PLUGIN": str(PLUGIN), "FAULT": fault})
    assert verdict in rows["float32, 1 lane"]


def test_a_crash_leaves_the_earlier_rows():
    report = new_folder() / "report.txt"
    env = {"SOUND_PLUGIN": str(PLUGIN), "FAULT": "abort", "ROCM_PATH": "/x", "A_SECRET": "hidden"}
    rows = portfire("conform", *FAULTY, "-o", report, status=-signal.SIGABRT, env=env).stdout
    assert rows.count(" ok\n") > 2
    assert report.read_text().endswith(rows)
    assert all(words in report.read_text() for words in ["Portfire 0.", "ROCM_PATH=/x", "opencl:0"])
    assert "hidden" not in report.read_text()


def test_only_a_device_can_be_tested():
    refused(["conform", "--device", "hip:gfx942"], USAGE, "target")
    refused(["conform", "model.pt2"], USAGE, "too many")
