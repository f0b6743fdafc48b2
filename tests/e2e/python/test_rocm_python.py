"""The Python package on a device with memory of its own: the HIP simulator."""

import os
import subprocess
import sys

import pytest

from harness import COMMAND, ROOT

SCRIPT = """
import copy, numpy as np, torch, portfire
from torch import nn
from torch.testing import assert_close
from portfire._backend import backend
from portfire._backend.resident import Resident

device = portfire.Device("hip:0")
uploads, upload = [], device.tensor
device.tensor = lambda value: uploads.append(value.shape) or upload(value)

ours = nn.Sequential(nn.Linear(4, 6, bias=False), nn.Tanh(), nn.Linear(6, 3, bias=False))
theirs, x, saved = copy.deepcopy(ours), torch.randn(5, 4), []
fast = torch.compile(ours, backend=backend, options={"device": device, "fallback": False})

# Activations stay on the device, unless a hook reads them.
for pack in lambda t: saved.append(t) or t, torch.clone:
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda t: t):
        for call in fast, theirs:
            call(x).square().sum().backward()
    assert_close(ours[0].weight.grad, theirs[0].weight.grad)
assert Resident in map(type, saved)
saved.clear()
assert uploads == [(6, 4), (3, 6)] or uploads == [(3, 6), (6, 4)], uploads

# A weight is uploaded again after any write, and at every call once NumPy can write to it.
def uploads_of_a_call():
    uploads.clear()
    assert_close(fast(x).detach(), ours(x).detach())
    return len(uploads)

ours[0].weight.data.mul_(2)
assert [uploads_of_a_call(), uploads_of_a_call()] == [1, 0]
alias = ours[0].weight.detach().numpy()
for _ in range(2):
    alias += 1
    assert uploads_of_a_call() == 1

# So is one that DLPack shared before the first call.
ours = nn.Linear(4, 6, bias=False).requires_grad_(False)
alias = torch.from_dlpack(ours.weight)
fast = torch.compile(ours, backend=backend, options={"device": device, "fallback": False})
for _ in range(2):
    alias += 1
    assert uploads_of_a_call() == 1
del alias
assert [uploads_of_a_call(), uploads_of_a_call()] == [1, 0]

# Tensors cross between two handles of one GPU through DLPack, and from the host by a copy.
program = portfire.compile(torch.export.export(nn.ReLU(), (x,)), device="hip:0")
run = program.submit(device.from_dlpack(x))
assert run.results.__dlpack_device__() == (10, 0)
assert np.array_equal(device.from_dlpack(run.results).numpy(), x.relu())
assert_close(program(x), x.relu())
"""


@pytest.mark.full
@pytest.mark.usefixtures("built_library")
def test_weights_and_activations_stay_on_the_device():
    simulator = COMMAND.parent / "tests/rocm"
    environment = os.environ | {"ROCM_PATH": str(simulator), "PYTHONPATH": str(ROOT / "python")}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
