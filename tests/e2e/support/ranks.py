"""Runs the portfire command on several ranks."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

from harness import COMMAND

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


def reports_in(output):
    """Of `bench --json`, by rank. mpirun may put another rank's line before a line's end."""
    return sorted(map(json.loads, re.findall(r"{.*?}", output)), key=lambda report: report["rank"])
