"""Runs the portfire command on several ranks."""

import functools
import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import COMMAND, ROOT, new_folder

MODULE = COMMAND.parent / "lib/libportfire-mpi.so"
SIMULATOR = COMMAND.parent / "tests/rocm"

needs_mpi = pytest.mark.skipif(
    not (shutil.which("mpirun") and MODULE.exists()),
    reason="Open MPI was missing when Portfire was built; run ci/packages mpi",
)

# More ranks than cores, perhaps as root, and with no search for network cards.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "ROCM_PATH": str(SIMULATOR),
}


def start(*words, env=None, prefix=()):
    """Starts mpirun with these words."""
    return subprocess.Popen(
        [str(word) for word in (*prefix, "mpirun", *words)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **SETTINGS, **(env or {})},
    )


def finish(process, status=0, *words):
    """mpirun must end, with `status` and a message that has all the words. Gives both streams."""
    try:
        output, message = process.communicate(timeout=300)
    except subprocess.TimeoutExpired:
        process.terminate()
        raise
    where = f"{shlex.join(process.args)}\nexited with {process.returncode}:\n{output}{message}"
    assert process.returncode == status, where
    assert not [word for word in words if word not in message], where
    return output, message


def mpirun(count, *arguments, status=0, words=(), env=None):
    """Runs the command on `count` ranks."""
    return finish(start("-n", count, COMMAND, *arguments, env=env), status, *words)


def real_header():
    """RCCL's if it is installed; else NCCL's, which is alike, from PyTorch's wheels."""
    folders = [*os.environ.get("CPATH", "").split(":"), "/opt/rocm/include", "/usr/include"]
    found = [Path(folder, "rccl/rccl.h") for folder in folders if folder]
    wheels = importlib.util.find_spec("nvidia")
    found += [
        Path(f, "nccl/include/nccl.h")
        for f in (wheels.submodule_search_locations if wheels else [])
    ]
    return next((path for path in found if path.exists()), None)


@functools.cache
def simulated_rccl():
    """Builds it, and gives its folder."""
    header, folder = real_header(), new_folder()
    if not header:
        pytest.skip("neither RCCL's header nor NCCL's is installed")
    (folder / "hip").mkdir()
    for name in [
        "cuda_runtime.h",
        "cuda_fp16.h",
        "cuda_bf16.h",
        "cuda_fp8.h",
        "hip/hip_runtime.h",
        "hip/hip_fp16.h",
    ]:
        (folder / name).write_text("#include <stddef.h>\n")
    types = [f"-D{name}=void*" for name in ["STREAM", "cudaStream_t", "cudaEvent_t", "hipStream_t"]]
    source, runtime = ROOT / "tests/doubles/hip_simulator/rccl.c", SIMULATOR / "lib/libamdhip64.so"
    line = ["cc", "-shared", "-fPIC", f"-I{folder}", f'-DREAL_HEADER="{header}"', *types]
    subprocess.run([*line, source, runtime, "-o", folder / "librccl.so.1"], check=True)
    return folder


def rccl_settings(gpus):
    """Simulated GPUs, and an RCCL between them that leaves its messages in a new folder."""
    return {
        "HIP_STAND_IN_TARGET": ",".join(["gfx90a"] * gpus),
        "HIP_STAND_IN_FOLDER": str(new_folder()),
        "LD_LIBRARY_PATH": str(simulated_rccl()),
    }


def reports_in(output):
    """Of `bench --json`, by rank. mpirun may put another rank's line before a line's end."""
    return sorted(map(json.loads, re.findall(r"{.*?}", output)), key=lambda report: report["rank"])
