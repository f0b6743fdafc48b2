"""Files that are compiled ahead of time, and the library that only runs them."""

import json
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from harness import (
    BAD_INPUT,
    COMMAND,
    ROOT,
    UNSUPPORTED,
    USAGE,
    call_on_copies,
    compare,
    difference,
    export,
    new_folder,
    portfire,
    refused,
)
from pfx_fixture import NOISE, export_everything, feed
from ranks import mpirun, needs_mpi

BUILD = COMMAND.parent
FIXTURES = ROOT / "tests/fixtures/pfx"
VERSION_1 = FIXTURES / "version-1.pfx"
DIGITS = ROOT / "examples/digits/digits.pt2"
RUNTIME = BUILD / "lib/libportfire-runtime.so"
REBUILT = "kernels were rebuilt"


def plugin(file, device):
    return "--plugin", BUILD / file, "--device", device


def compiled(path, *flags):
    """Under a name that says nothing of what it is."""
    file = new_folder() / "model.bin"
    portfire("compile", path, *flags, "-o", file)
    return file


def simulator(target):
    return {"ROCM_PATH": str(BUILD / "tests/rocm"), "HIP_STAND_IN_TARGET": target}


def check_version_1(*flags, env=None):
    """Gives the messages of the first run. The second, at another size, must compile nothing."""
    env = {**(env or {}), "PORTFIRE_CACHE_DIR": str(new_folder())}
    messages = []
    for name, inputs in ("sample", ()), ("longer", ("-i", FIXTURES / "longer-inputs.safetensors")):
        outputs = new_folder() / "out.safetensors"
        line = "run", VERSION_1, *inputs, "--seed", "7", "-o", outputs, *flags
        messages.append(portfire(*line, env=env).stderr)
        got, want = load_file(outputs), load_file(FIXTURES / f"{name}-outputs.safetensors")
        assert {key: difference(got[key], want[key]) for key in got} == dict.fromkeys(want)
    assert REBUILT not in messages[1]
    return messages[0]


def test_version_1_runs():
    assert "using the CPU" in check_version_1(env={"OCL_ICD_VENDORS": "pocl.icd"})


def test_version_1_is_rebuilt_for_another_cpu():
    flags = plugin("tests/other_cpu.so", "other")
    assert REBUILT in check_version_1(*flags, env={"VECTOR_BYTES": "16", "CORES": "7"})


def test_version_1_is_rebuilt_in_another_language():
    assert REBUILT in check_version_1(*plugin("examples/plain_c.so", "c"))


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Debian 13 has no Oclgrind")
def test_version_1_stays_in_bounds_on_another_driver():
    outputs = new_folder() / "out.safetensors"
    line = ["oclgrind", COMMAND, "run", VERSION_1, "--device", "opencl", "-o", outputs]
    messages = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    assert all(line.startswith("portfire: ") for line in messages.splitlines()), messages
    got, want = load_file(outputs), load_file(FIXTURES / "sample-outputs.safetensors")
    assert [key for key in want if difference(got[key], want[key])] == [NOISE]  # another seed


@pytest.mark.rocm
def test_a_driver_that_rejects_the_binary_gets_the_source():
    """The simulator cannot load a real code object."""
    messages = check_version_1("--device", "hip", env=simulator("gfx1100"))
    assert "cannot use the binary for hip:gfx1100" in messages


@pytest.mark.rocm
def test_a_plan_for_other_waves_is_passed_over():
    messages = check_version_1("--device", "hip", env=simulator("gfx90a"))
    assert "the plan for opencl:0 was made for a CPU" in messages


def test_version_1_calls_the_matmul_library():
    path, outputs = FIXTURES / "version-1-library.pfx", new_folder() / "out.safetensors"
    assert "library_matmul" in portfire("inspect", path, "--kernels").stdout
    unoptimised = {  # or PoCL would spend minutes on CLBlast's kernels
        "CLBLAST_BUILD_OPTIONS": "-cl-opt-disable ",
        "POCL_WORK_GROUP_METHOD": "loops",
        "POCL_WORK_GROUP_SPECIALIZATION": "0",
    }
    portfire("run", path, "-o", outputs, env=unoptimised)
    compare(load_file(outputs), load_file(FIXTURES / "library-outputs.safetensors")["output_0"])
    line = "run", path, *plugin("examples/plain_c.so", "c")
    refused(line, UNSUPPORTED, "opencl:0 needs a matmul library")


@needs_mpi
@pytest.mark.distributed
def test_version_1_runs_on_two_ranks():
    folder, given = new_folder(), torch.tensor([[1, 20, 3, 40], [5, 6, 70, 8]])
    for rank, x in enumerate(given):
        save_file({"args_0": x}, folder / f"in{rank}")
    path = FIXTURES / "version-1-collectives.pfx"
    mpirun(2, "run", path, "-i", folder / "in{rank}", "-o", folder / "out{rank}")
    for rank in range(2):
        half = given[:, 2 * rank : 2 * rank + 2]
        want = given.amax(0), given.flatten(), half.sum(0), half.flatten(), given[1]
        compare(load_file(folder / f"out{rank}"), want)


def test_version_1_is_described():
    facts = json.loads(portfire("inspect", VERSION_1, "--json").stdout)
    assert [target["name"] for target in facts["targets"]] == ["opencl:0", "hip:gfx1100"]
    assert [state["name"] for state in facts["state"]] == ["calls", "total"]
    assert json.loads(facts["tag"]) == {"graph": 1}
    assert "hip:gfx1100" in portfire("inspect", VERSION_1).stdout
    steps = portfire("inspect", VERSION_1, "--kernels").stdout
    assert re.search(
        r'linear = aten.linear.default  in linear  at linear.py:\d+  tag \{"tag"', steps
    )
    source = portfire("inspect", VERSION_1, "--source").stdout
    assert "__kernel" in source
    assert "wmma" in source


def test_what_needs_the_graph_is_refused():
    out = new_folder() / "out"
    for line in ["opt", "-o", out], ["compile", "-o", out], ["diff"], ["inspect", "--dot"]:
        refused([*line, VERSION_1], USAGE, "has no graph")
    for flags in ["--schedule", "gpu"], ["--passes", "none"], ["--matmul", "library"]:
        refused(["run", VERSION_1, *flags], USAGE, "compiled already")
    refused(["compile", DIGITS, "--target", "cpu,opencl:0", "-o", out], USAGE, "twice")
    assert not list(out.parent.iterdir())


@pytest.fixture(scope="module")
def everything():
    program = export_everything()
    return replace(program, path=compiled(program.path, "--target", "cpu"))


def check_everything(program, *flags):
    arguments = feed(33)
    state = new_folder() / "state.safetensors"
    got = program.run(*flags, "--save-state", state, feed=arguments)
    assert 0.4 < got[NOISE].mean() < 0.6
    compare(got, (None, *call_on_copies(program.module, arguments)[1:]))
    assert got["tally"].tolist() == [0, 2, 4]
    assert load_file(state)["calls"].tolist() == [[6] * 3] * 2


def test_a_new_file_agrees_with_eager_and_compiles_nothing(everything, monkeypatch):
    cache = new_folder()
    monkeypatch.setenv("PORTFIRE_CACHE_DIR", str(cache))
    monkeypatch.setenv("POCL_CACHE_DIR", str(new_folder()))
    check_everything(everything)
    assert json.loads(portfire("bench", everything.path, "--runs", "2", "--json").stdout)[
        "from_cache"
    ]
    assert not list(cache.iterdir())


def test_guards_and_faults_keep_their_messages(everything):
    everything.refused(BAD_INPUT, "dimension 0 of input 'tokens' is 65", feed=feed(65))
    everything.refused(BAD_INPUT, "exported for sizes with", feed=feed(1))
    beyond = torch.tensor([3, 1024]), *feed(2)[1:]
    everything.refused(BAD_INPUT, "embedding", "out of range", feed=beyond)


def test_no_file_names_a_path_of_the_compiling_machine(everything):
    for path in *FIXTURES.glob("*.pfx"), everything.path:
        assert not re.findall(rb"/(?:home|root|tmp|usr|opt|var)/[\w/.-]+", path.read_bytes())
        assert bytes(ROOT) not in path.read_bytes()


@pytest.mark.rocm
def test_hip_runs_its_own_binary(monkeypatch):
    for name, value in simulator("gfx90a").items():
        monkeypatch.setenv(name, value)
    program = export(nn.Sequential(nn.Linear(200, 100), nn.Softmax(1)), torch.randn(3, 200))
    program = replace(program, path=compiled(program.path, "--device", "hip"))
    assert REBUILT not in portfire("run", program.path, "--device", "hip").stderr
    program.check("--device", "hip")

    words = "hip:0 needs waves of 64 threads", "another --target"
    refused(["run", program.path, "--device", "hip"], UNSUPPORTED, *words, env=simulator("gfx1100"))
    refused(["run", program.path, "--device", "cpu"], UNSUPPORTED, *words)


def test_a_plugin_that_takes_the_ir_shares_weights_with_another_target():
    program = export(nn.Linear(512, 512), torch.randn(3, 512))
    flags = plugin("tests/takes_ir.so", "ir")
    path = compiled(program.path, *flags[:2], "--target", "ir:0", "--target", "opencl:0")
    assert path.stat().st_size < 1.5 * program.module.weight.nbytes
    assert "takes the kernel IR" in portfire("inspect", path, "--source").stdout
    assert REBUILT not in portfire("run", path, *flags).stderr
    replace(program, path=path).check(*flags)


def test_a_tuned_plan_is_kept():
    program = export(nn.Linear(64, 48), torch.randn(5, 64))
    replace(program, path=compiled(program.path, "--device", "cpu", "--tune", "1")).check()


def test_damage_is_never_run():
    path = new_folder() / VERSION_1.name
    data = bytearray(VERSION_1.read_bytes())
    data[5000] ^= 1  # in the embedding's table
    path.write_bytes(data)
    refused(["run", path], BAD_INPUT, "version-1.pfx", "damaged")


def test_the_runtime_library_is_small_and_as_documented():
    assert RUNTIME.stat().st_size < 500_000
    line = ["nm", "--dynamic", "--defined-only", "--just-symbols", RUNTIME]
    exported = subprocess.run(line, capture_output=True, text=True, check=True).stdout.split()
    declared = re.findall(
        r"PF_API.*?(pf_\w+)\(", (ROOT / "include/portfire/portfire.h").read_text()
    )
    exceptions = (ROOT / "docs/reference/pfx.md").read_text().partition("`portfire.h` except")[2]
    assert set(exported) == set(declared) - set(re.findall(r"`(pf_\w+)`", exceptions))


def test_the_runtime_library_runs_the_example():
    def run(model):
        return subprocess.run(
            [BUILD / "tests/minimal_runtime", model], capture_output=True, text=True
        )

    assert run(compiled(DIGITS)).stdout == "This is a 7.\n"
    done = run(DIGITS)
    assert done.returncode == UNSUPPORTED
    assert "portfire compile" in done.stderr
