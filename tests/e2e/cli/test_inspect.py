"""The views of stages, kernels and launches, and the tool that compares kernels."""

import re
import subprocess
import sys

import pytest
import torch
from torch.export import Dim

from harness import COMMAND, ROOT, USAGE, export, portfire, refused

CPU = "--device", "cpu"


@pytest.fixture(scope="module")
def layer():
    module = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU())
    return export(module, torch.randn(32, 64)).path


def test_stages_before_and_after_fusion(layer):
    done = portfire("inspect", layer, "--stages", "--print-after", "lower", *CPU)
    assert "# after lower" in done.stderr
    assert len(re.findall(r"^ +\d+  (map|contract) ", done.stderr, re.MULTILINE)) > 1
    assert "1 stages\n   0  contract for i0 < 32, i1 < 128 over k0 < 64  <- " in done.stdout
    assert re.search(r"t1 = add\(result, b\d+\[i1\]\)\n +left: b\d+\[64\*i0 \+ k0\]", done.stdout)
    assert re.search(r"\[128\*i0 \+ i1\] = select\(.*t1", done.stdout)
    refused(
        ["opt", layer, "--print-after", "lower", "-o", layer.with_name("o.pt2")], USAGE, "lower"
    )


def test_a_pfx_shows_the_same_kernels_as_its_archive(layer, tmp_path):
    portfire("compile", layer, "--target", "cpu", "-o", tmp_path / "layer.pfx")
    instructions = portfire("inspect", layer, "--ir", *CPU).stdout
    assert instructions.startswith("kernel matmul_0: groups of 1")
    assert re.search(r"^ {4,}v\d+: float32x\d+ = fma v\d+ v\d+ v\d+$", instructions, re.MULTILINE)
    assert instructions in portfire("inspect", tmp_path / "layer.pfx", "--ir").stdout
    for model in layer, tmp_path / "layer.pfx":
        launches = portfire("inspect", model, "--kernels", *CPU).stdout
        assert re.search(r"tile=\d+x\d+", launches)
        assert "537 kflop, " in launches  # the products, and three steps for each result


def test_launches_name_their_size_class():
    rows = ({0: Dim("rows", max=100)},)
    program = export(torch.nn.Linear(8, 16), torch.randn(5, 8), dynamic_shapes=rows)
    launches = portfire("inspect", program.path, "--kernels", *CPU).stdout
    classes = [re.sub(r"s\d+", "s", line) for line in re.findall(r"only if (.*)", launches)]
    assert [sorted(each.split(" and ")) for each in classes] == [
        ["s > 3"],
        ["s < 4", "s > 1"],
        ["s < 2"],
    ]


@pytest.mark.rocm
def test_launches_on_a_gpu_show_what_they_take_of_it(layer):
    launches = portfire("inspect", layer, "--kernels", "--device", "hip:gfx942").stdout
    assert "groups for each of 304 compute units" in launches
    assert re.search(r"[1-9]\d* vector and .* local memory; occupancy [1-8] of 8 waves", launches)


def test_kernel_diff(layer, tmp_path):
    def compare(other):
        line = [sys.executable, ROOT / "tools/kernel_diff.py", COMMAND, other, "-m", layer]
        return subprocess.run([*line, "-t", "cpu", "--patch"], capture_output=True, text=True)

    same = compare(COMMAND)
    assert (same.returncode, same.stdout.split(": ")[1]) == (0, "1 to 1 kernels, all the same\n")
    edited = tmp_path / "edited"
    edited.write_text(f'#!/bin/sh\n"{COMMAND}" "$@" | sed s/restrict/volatile/\n')
    edited.chmod(0o755)
    different = compare(edited)
    assert different.returncode == 1
    assert "changed  matmul_0 (linear, relu)" in different.stdout
    assert re.search(r"^\+.*volatile", different.stdout, re.MULTILINE)
