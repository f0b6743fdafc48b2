"""A model whose file is overwritten gives its old answer or an error."""

import os
import shutil
import subprocess

import pytest
import torch
from torch import nn

import harness
import portfire

pytestmark = pytest.mark.usefixtures("built_library")
IDS = torch.arange(4)


@pytest.fixture(scope="module")
def versions():
    """Two archives that differ only in their weights, each with a .pfx beside it."""
    modules = [nn.Sequential(nn.Embedding(1000, 256), nn.Linear(256, 256)) for _ in range(2)]
    programs = [harness.export(module, IDS) for module in modules]
    for program in programs:
        pfx = program.path.with_suffix(".pfx")
        harness.portfire("compile", program.path, "--target", "cpu", "-o", pfx)
    return programs


@pytest.fixture
def live(versions, tmp_path):
    return shutil.copy(versions[0].path.with_suffix(".pfx"), tmp_path / "live.pfx")


def is_old(answer, versions):
    return harness.difference(answer, versions[0].module(IDS).detach()) is None


@pytest.mark.parametrize("how", ["copy", "copy with the same date", "truncate"])
def test_a_pfx_that_is_overwritten_is_an_error(versions, live, how):
    program, then = portfire.load(live, device="cpu"), live.stat()
    assert is_old(program(IDS), versions)
    shutil.copy(versions[1].path.with_suffix(".pfx"), live)
    if how == "truncate":
        os.truncate(live, 100)
    if "date" in how:
        os.utime(live, ns=(then.st_atime_ns, then.st_mtime_ns))
    with pytest.raises(portfire.BadInputError, match=r"live\.pfx was overwritten"):
        program(IDS)


def test_a_pfx_may_be_replaced_by_renaming(versions, live):
    program = portfire.load(live, device="cpu")
    shutil.copy(versions[1].path.with_suffix(".pfx"), live.with_name("new")).rename(live)
    assert is_old(program(IDS), versions)


def test_a_pfx_that_cannot_be_held_is_copied(versions, live):
    with live.open("r+b") as writer:
        program = portfire.load(live, device="cpu")
        writer.truncate(0)
    assert is_old(program(IDS), versions)


def test_a_writer_waits_for_the_run_in_progress(versions, live):
    program = portfire.load(live, device="cpu")

    def serve():
        while is_old(program(IDS), versions):
            pass

    writer = subprocess.Popen(["sh", "-c", 'sleep 0.05; : > "$0"', live])
    with writer, pytest.raises(portfire.BadInputError, match="overwritten"):
        serve()


def test_a_program_needs_its_archive_no_longer(versions, tmp_path):
    path = shutil.copy(versions[0].path, tmp_path)
    program = portfire.load(path, device="cpu")
    shutil.copy(versions[1].path, path)
    assert is_old(program(IDS), versions)
