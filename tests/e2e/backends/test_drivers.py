"""Portfire among the drivers and cards that people have."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim

from harness import COMMAND, ROOT, USAGE, export, new_folder, portfire, refused

SIMULATOR = COMMAND.parent / "tests/rocm"
DIGITS = ROOT / "examples/digits/digits.pt2"


@pytest.fixture(scope="module")
def program():
    torch.manual_seed(0)
    return export(
        nn.Sequential(nn.Linear(24, 40), nn.LayerNorm(40), nn.Linear(40, 8)), torch.randn(5, 24)
    )


@pytest.fixture
def simulated(monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(SIMULATOR))
    monkeypatch.setenv("OCL_ICD_VENDORS", "pocl.icd")  # hides a real GPU's driver
    return monkeypatch


@pytest.mark.rocm
def test_debians_rocm_beside_pocl(program, simulated):
    simulated.setenv("HIP_STAND_IN_LOADS", "libamd_comgr.so.2")
    listing = portfire("devices").stdout
    assert "hip:0 " in listing
    assert "opencl:0 " in listing
    program.check()
    portfire("diff", program.path, "--device", "hip", "--against-device", "cpu")


@pytest.mark.rocm
def test_a_run_on_the_cpu_loads_no_rocm(program, simulated):
    file = new_folder() / "model.pfx"
    portfire("compile", program.path, "--target", "cpu", "-o", file)
    for arguments in [program.path, "--device", "cpu"], [file]:
        assert "libamdhip64" not in portfire("run", *arguments, env={"LD_DEBUG": "libs"}).stderr


@pytest.mark.rocm
def test_the_fall_back_to_the_cpu_gives_the_reason(program, simulated):
    simulated.setenv("HIP_STAND_IN_FAIL", "hipInit")
    assert "hip: hipInit failed" in portfire("inspect", program.path, "--kernels").stderr


def test_a_driver_without_devices_is_listed():
    vendors = new_folder()
    shutil.copy("/etc/OpenCL/vendors/pocl.icd", vendors)
    (vendors / "rusticl.icd").write_text(f"{COMMAND.parent}/tests/empty_icd.so\n")
    listing = portfire(
        "devices", env={"OCL_ICD_VENDORS": str(vendors), "RUSTICL_ENABLE": ""}
    ).stdout
    assert "opencl:0 " in listing
    assert "'rusticl' offers no device; set RUSTICL_ENABLE=radeonsi" in listing


@pytest.mark.rocm
@pytest.mark.parametrize(
    "call", ["hipStreamBeginCapture", "hipStreamEndCapture", "hipGraphInstantiateWithFlags"]
)
def test_a_failed_graph_costs_one_notice(program, simulated, built_library, call):
    """In a process of its own, since this one may have loaded another ROCm."""
    script = """if True:
        import portfire, sys
        from safetensors.numpy import load_file
        program = portfire.load(sys.argv[1], device="hip")
        inputs = load_file(sys.argv[2]).values()
        print([program(*inputs).tolist() for _ in range(4)])
    """
    simulated.setenv("HIP_STAND_IN_FAIL", call)
    line = [sys.executable, "-c", script, program.path, program.write_feed(program.sample)]
    simulated.setenv("PYTHONPATH", str(ROOT / "python"))
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    want = program.module(*program.sample).detach().expand(4, -1, -1)
    torch.testing.assert_close(torch.tensor(json.loads(done.stdout)), want)
    notices = portfire("bench", program.path, "--device", "hip", "--runs", 3).stderr
    assert notices.count(f"{call} failed") == notices.count("launched one by one") == 1


@pytest.mark.rocm
def test_python_finds_the_rocm_of_a_wheel(program, built_library):
    site = new_folder()
    shutil.copytree(SIMULATOR, site / "_rocm_sdk_core")
    script = "import portfire, sys; portfire.load(sys.argv[1], device='hip')"
    env = {**os.environ, "PYTHONPATH": f"{site}:{ROOT}/python"}
    env.pop("PORTFIRE_SITE_PACKAGES", None)
    subprocess.run([sys.executable, "-c", script, program.path], env=env, check=True)


def test_a_portable_file_needs_no_driver_to_make(program):
    file = new_folder() / "model.pfx"
    nothing = {"OCL_ICD_VENDORS": "/nonexistent"}
    portfire("compile", program.path, "--target", "opencl:portable", "-o", file, env=nothing)
    dataclasses.replace(program, path=file).check("--device", "cpu")
    refused(["run", program.path, "--device", "opencl:portable"], USAGE, "cannot run")
    refused(["compile", program.path, "--target", "opencl:gfx803"], USAGE, "opencl:portable")


@pytest.mark.rocm
def test_a_generic_target_serves_its_family(program, simulated):
    """The simulator runs no code of AMD's, so the kernels are then built anew."""
    file = new_folder() / "model.pfx"
    targets = "hip:gfx1030,hip:gfx11-generic,hip:gfx12-generic"
    portfire("compile", program.path, "--target", targets, "-o", file, env={"ROCM_PATH": ""})
    simulated.setenv("HIP_STAND_IN_TARGET", "gfx1152")
    simulated.setenv("HIP_STAND_IN_VERSION", "60400000")
    assert "for hip:gfx11-generic" in portfire("run", file, "--device", "hip").stderr


@pytest.mark.rocm
@pytest.mark.full
def test_digits_compiles_for_every_target():
    listing = portfire("devices", "--targets").stdout.partition("No installed compiler")[0]
    names = [line.split()[0] for line in listing.splitlines()]
    assert {"hip:gfx803", "hip:gfx1012", "hip:gfx10-3-generic", "opencl:portable"} <= set(names)
    portfire("compile", DIGITS, "--target", ",".join(names), "-o", new_folder() / "all.pfx")


def unpacked(*names):
    """The first of these libraries that ci/packages has unpacked."""
    drivers = Path.home() / ".cache/portfire-dev/drivers"
    found = [path for name in names for path in drivers.glob(f"usr/lib/*/{name}")]
    if not found:
        pytest.skip(f"there is no {names[0]}; run ci/packages drivers")
    env = {**os.environ, "LD_LIBRARY_PATH": str(found[0].parent)}
    if "not found" in subprocess.check_output(["ldd", found[0]], env=env, text=True):
        pytest.skip(f"{names[0]} lacks a library; delete {drivers}, and run ci/packages drivers")
    return found[0]


@pytest.mark.rocm
def test_the_distributions_rocm_has_all_that_is_needed():
    listing = portfire("devices", env={"LD_LIBRARY_PATH": str(unpacked("libamdhip64.so.5").parent)})
    assert "ROCm finds no GPU: " in listing.stdout or "hip:0 " in listing.stdout


@pytest.mark.rocm
def test_the_square_root_of_hiprtc_5_is_exact():
    hiprtc, folder = unpacked("libhiprtc.so.5", "libamdhip64.so.5"), new_folder()
    env = {"PORTFIRE_HIP_COMPILER": str(hiprtc), "LD_LIBRARY_PATH": str(hiprtc.parent)}
    path = export(torch.sqrt, torch.rand(64)).path
    portfire("compile", path, "--target", "hip:gfx90a", "--emit", folder, env=env)
    code = subprocess.check_output(["llvm-objdump-19", "-d", folder / "kernels.co"], text=True)
    assert "v_rsq_f64" in code or "v_sqrt_f64" in code
    assert "v_sqrt_f32" not in code


@pytest.fixture
def rusticl(monkeypatch):
    """On llvmpipe, which like most of Rusticl's devices has no float64."""
    monkeypatch.setenv("OCL_ICD_VENDORS", str(unpacked("libRusticlOpenCL.so.1")))
    monkeypatch.setenv("RUSTICL_ENABLE", "llvmpipe")
    monkeypatch.setenv("LP_CL", "1")  # before Mesa 23
    assert "llvmpipe" in portfire("devices").stdout


def test_rusticl_runs_a_portable_file(program, rusticl):
    file = new_folder() / "model.pfx"
    portfire("compile", program.path, "--target", "opencl:portable", "-o", file)
    dataclasses.replace(program, path=file).check()


@pytest.mark.full
def test_rusticl_agrees_with_eager(rusticl, schedule):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.halves = nn.Conv1d(12, 8, 3), nn.Linear(16, 8).half()
            self.codes = nn.Buffer(torch.randint(-128, 128, (16, 16), dtype=torch.int8))

        def forward(self, x):
            n = x.size(0)
            return {
                "attention": nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True),
                "convolution": self.conv(x).relu().mean(-1),
                "halves": self.halves(x.half()),
                "quantised": x @ (self.codes * 0.01),
                "floats of sizes": (x * n**-0.5, x * (1.0 / n)),
                "linspace": torch.linspace(0, 50, 7, dtype=torch.int32) + x[0, 0, :7],
                "ordered": (x.sort().values, x.cumsum(1)),
                "int8 limits": (x * 20).to(torch.int8).clamp(-30, 40),
                "wide choice": torch.where(x > 0, torch.arange(16), -torch.arange(16)),
                "an item": x * (x[0, 0, 0].item() * 2 + 1),
                "lgamma": x.masked_fill(x < 0, -torch.inf).lgamma(),
            }

    sample, other = torch.randn(3, 12, 16), torch.randn(2, 12, 16)
    mixed = export(Mixed(), sample, dynamic_shapes=({0: Dim("n", max=8)},))
    mixed.check(*schedule, feeds=[(other,)])
