"""The HIP backend on its simulator, `portfire compile`, and plugins."""

import ctypes
import json
import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.export import Dim

from harness import (
    BAD_INPUT,
    COMMAND,
    ROOT,
    SYSTEM,
    USAGE,
    compare,
    export,
    new_folder,
    portfire,
    refused,
)

SIMULATOR = COMMAND.parent / "tests/rocm"
PLUGIN = COMMAND.parent / "examples/plain_c.so"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3)
        self.wide = nn.Linear(8 * 6 * 6, 48)
        self.halves = nn.Linear(48, 32).half()

    def forward(self, x):
        hidden = nn.functional.gelu(self.wide(self.conv(x).relu().flatten(1)))
        return hidden.softmax(1), self.halves(hidden.half()), hidden.argmax(1)


def pictures(count):
    return (torch.randn(count, 3, 8, 8),)


@pytest.fixture(scope="module")
def program():
    torch.manual_seed(0)
    return export(Net(), *pictures(4), dynamic_shapes=({0: Dim("n", max=64)},))


@pytest.fixture
def simulated(monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(SIMULATOR))
    return monkeypatch


@pytest.mark.rocm
@pytest.mark.parametrize("target", ["gfx90a", "gfx1100", "gfx1201"])
def test_hip_agrees_with_eager(program, simulated, target):
    simulated.setenv("HIP_STAND_IN_TARGET", target)
    program.check("--device", "hip", feeds=[pictures(2), pictures(19)])


@pytest.mark.rocm
def test_the_simulator_is_no_gpu(program, simulated):
    simulated.setenv("OCL_ICD_VENDORS", "pocl.icd")  # hides a real GPU's driver
    assert "simulated: Simulated gfx90a" in portfire("devices").stdout
    assert "found no GPU" in portfire("inspect", program.path, "--kernels").stderr


@pytest.mark.rocm
def test_later_runs_replay_a_graph(program, simulated):
    simulated.setenv("HIP_STAND_IN_FAIL", "hipGraphLaunch")
    portfire("run", program.path, "--device", "hip")
    refused(["bench", program.path, "--device", "hip"], SYSTEM, "hipGraphLaunch failed")


@pytest.mark.rocm
def test_exhausted_memory_is_named(program, simulated):
    simulated.setenv("HIP_STAND_IN_MEMORY", "70000")
    program.refused(SYSTEM, "memory", flags=["--device", "hip"], feed=pictures(40))


def replay(folder, inputs):
    """Runs what `compile --emit` wrote through HIP's own calls, knowing nothing but plan.json."""
    plan = json.loads((folder / "plan.json").read_text())
    library = ctypes.CDLL(SIMULATOR / "lib/libamdhip64.so.6")

    def hip(name, *arguments):
        assert getattr(library, f"hip{name}")(*arguments) == 0, name

    def make(name, *arguments):
        handle = ctypes.c_void_p()
        hip(name, ctypes.byref(handle), *arguments)
        return handle

    def copy(direction, to, source, size):
        hip(f"Memcpy{direction}Async", to, source, ctypes.c_size_t(size), stream)
        hip("StreamSynchronize", stream)

    def value(size):
        return eval(str(size), {}, symbols)

    symbols = {
        size: length
        for port, tensor in zip(plan["inputs"], inputs, strict=True)
        for size, length in zip(port["shape"], tensor.shape, strict=True)
        if isinstance(size, str)
    }
    stream = make("StreamCreateWithFlags", 0)
    module = make("ModuleLoadData", (folder / plan["binary"]).read_bytes())
    weights = (folder / plan["weights"]).read_bytes()
    buffers = [make("Malloc", ctypes.c_size_t(value(b["bytes"]) + 1)) for b in plan["buffers"]]
    for address, buffer in zip(buffers, plan["buffers"], strict=True):
        if "offset" in buffer:
            copy("HtoD", address, weights[buffer["offset"] :], buffer["bytes"])
    for port, tensor in zip(plan["inputs"], inputs, strict=True):
        copy("HtoD", buffers[port["buffer"]], ctypes.c_void_p(tensor.data_ptr()), tensor.nbytes)

    for step in plan["steps"]:
        if step["kind"] == "check":
            assert value(step["condition"])
        elif value(step["groups"]):
            kernel = plan["kernels"][step["kernel"]]
            function = make("ModuleGetFunction", module, kernel["name"].encode())
            words = [buffers[k] for k in step["buffers"]]
            words += [ctypes.c_int64(value(scalar)) for scalar in step["scalars"]]
            pointers = (ctypes.c_void_p * len(words))(*map(ctypes.addressof, words))
            grid = value(step["groups"]), 1, 1, kernel["group_size"], 1, 1
            hip("ModuleLaunchKernel", function, *grid, 0, stream, pointers, None)

    outputs = {}
    for port in plan["outputs"]:
        tensor = torch.empty(*map(value, port["shape"]), dtype=getattr(torch, port["dtype"]))
        copy("DtoH", ctypes.c_void_p(tensor.data_ptr()), buffers[port["buffer"]], tensor.nbytes)
        outputs[port["name"]] = tensor
    return outputs


@pytest.mark.rocm
def test_another_program_can_replay_the_plan(program, simulated):
    folder = new_folder() / "emitted"
    portfire("compile", program.path, "--device", "hip", "--emit", folder)
    feed = pictures(7)
    compare(replay(folder, feed), program.module(*feed))


@pytest.mark.rocm
def test_compiles_for_a_gpu_that_is_not_here(program):
    folder = new_folder()
    report = portfire("compile", program.path, "--target", "hip:gfx942", "--emit", folder).stdout
    plan = json.loads((folder / "plan.json").read_text())
    assert plan["target"] == "gfx942"
    assert b"amdgcn-amd-amdhsa--gfx942" in (folder / "kernels.co").read_bytes()
    assert ", in conv, at " in (folder / "kernels.hip").read_text()
    for kernel in plan["kernels"]:
        assert kernel["name"] in report
        assert kernel["vector_registers"] > 0
        assert kernel["scratch_bytes"] == 0
        assert 1 <= kernel["waves"] <= kernel["most_waves"] == 8


@pytest.mark.rocm
def test_targets_cannot_be_misused(program):
    refused(["compile", program.path, "--target", "hip:gfx1"], USAGE, "gfx1'", "gfx942")
    refused(["compile", program.path, "--target", "gfx942"], USAGE, "write hip:gfx942")
    refused(["run", program.path, "--device", "hip:gfx942"], USAGE, "cannot run")
    nothing = {"PORTFIRE_HIP_COMPILER": "/nonexistent/clang"}
    folder = new_folder() / "emitted"
    command = ["compile", program.path, "--target", "hip:gfx942", "--emit", folder]
    refused(command, SYSTEM, "make amd", env=nothing)
    assert not folder.exists()


@pytest.mark.rocm
def test_the_toolchain_covers_the_promised_targets():
    built = portfire("devices", "--targets").stdout.partition("No installed compiler")[0].split()
    for number in ["900", "906", "908", "90a", "942", "1030", "1100", "1151", "1201"]:
        assert f"hip:gfx{number}" in built


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Debian 13 has no Oclgrind")
def test_oclgrind_finds_no_race(program):
    line = ["oclgrind", "--data-races", COMMAND]
    listing = subprocess.run([*line, "devices"], capture_output=True, text=True, check=True)
    assert "simulated: Oclgrind" in listing.stdout
    outputs = new_folder() / "out.safetensors"
    line += ["run", program.path, "-i", program.write_feed(program.sample), "-o", outputs]
    line += ["--device", "opencl", "--schedule", "gpu"]
    assert subprocess.run(line, capture_output=True, text=True, check=True).stderr == ""
    compare(load_file(outputs), program.module(*program.sample))


def test_the_example_plugin_agrees_with_eager(program, monkeypatch):
    program.check("--plugin", PLUGIN, "--device", "c", feeds=[pictures(2), pictures(19)])
    monkeypatch.setenv("PORTFIRE_PLUGIN_PATH", f"/nonexistent:{PLUGIN.parent}")
    assert "Plain C" in portfire("devices").stdout


def build_plugin(source):
    plugin = new_folder() / "plugin.so"
    line = ["cc", "-shared", "-fPIC", "-I", ROOT / "include", "-xc", "-", "-o", plugin]
    subprocess.run(line, input=source, text=True, check=True)
    return plugin


ENTRY = "const pf_backend *pf_backend_entry(uint32_t version)"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("int unrelated;", "does not export pf_backend_entry"),
        (ENTRY + "{ return 0; }", "declined"),
        ("pf_backend b = {sizeof b, 99};" + ENTRY + "{ return &b; }", "is for version 99"),
        ('pf_backend b = {sizeof b, 1, "x"};' + ENTRY + "{ return &b; }", "lacks count_devices, "),
        ('pf_backend b = {0, 1, "x"};' + ENTRY + "{ return &b; }", "lacks name, "),
    ],
)
def test_a_faulty_plugin_is_refused(source, words):
    plugin = build_plugin(f"#include <portfire/backend.h>\n{source}")
    refused(["devices", "--plugin", plugin], BAD_INPUT, str(plugin), words)


@pytest.mark.parametrize(
    ("omitted", "words"),
    [("info->compute_units = ", "compute_units"), (".size = sizeof dialect,", "pf_dialect")],
)
def test_a_plugin_must_describe_its_device(program, omitted, words):
    plugin = build_plugin((ROOT / "examples/plugin/plain_c.c").read_text().replace(omitted, ""))
    refused(["run", program.path, "--plugin", plugin, "--device", "c"], SYSTEM, words)


def test_a_plugin_may_be_older_or_newer(program):
    example = (ROOT / "examples/plugin/plain_c.c").read_text()
    size = ".size = sizeof backend,"
    assert size in example
    assert ".wrap = wrap," in example
    # Beyond a short table lies what must not be called; beyond a long one, what is not known.
    older = example.replace(size, ".size = __builtin_offsetof(pf_backend, wrap),")
    older = older.replace(".wrap = wrap,", ".wrap = (void *)1, .combine = (void *)1,")
    short = '.size = __builtin_offsetof(pf_dialect, body_function), .body_function = "not C",'
    assert ".size = sizeof dialect," in example
    older = older.replace(".size = sizeof dialect,", short)
    newer = example.replace(size, ".size = sizeof backend + 64,")
    for source in [older, newer]:
        program.check("--plugin", build_plugin(source), "--device", "c")


def test_plugins_must_exist_and_differ():
    refused(["devices", "--plugin", "absent.so"], BAD_INPUT, "absent.so", "No such file")
    twin = new_folder() / "twin.so"
    twin.write_bytes(PLUGIN.read_bytes())
    refused(["devices", "--plugin", f"{PLUGIN},{twin}"], BAD_INPUT, "two backends are named 'c'")
    refused(["devices", "--plugin", PLUGIN, "--plugin", twin], BAD_INPUT, "two backends are named")
