"""A real AMD GPU, where there is one. PORTFIRE_REQUIRE_AMD_GPU makes its absence a failure."""

import os
import re

import pytest
from test_gpu_schedules import PROGRAMS, program_named

from harness import portfire


@pytest.fixture(scope="module")
def gpu():
    listing = portfire("devices").stdout
    found = re.search(r"^(hip:\d+) +GPU: .* \(gfx\w+\);", listing, re.M)
    if not found:
        assert not os.environ.get("PORTFIRE_REQUIRE_AMD_GPU"), f"no AMD GPU among:\n{listing}"
        pytest.skip("this machine has no AMD GPU with ROCm")
    return "--device", found[1]


def test_the_gpu_conforms(gpu):
    assert " ok\n" in portfire("conform", *gpu).stdout


def test_every_schedule_agrees_with_eager(gpu):
    for name in PROGRAMS:
        program, feeds = program_named(name)
        program.check(*gpu, feeds=feeds)
