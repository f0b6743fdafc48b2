"""Matrix products by CLBlast. It compiles for many seconds, so one program holds every case."""

import pytest
import torch
from torch import nn
from torch.export import Dim

from harness import COMMAND, ROOT, SYSTEM, UNSUPPORTED, USAGE, export, portfire, refused

LIBRARY = "--device", "cpu", "--matmul", "library"


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(37, 19)
        self.pointwise = nn.Conv2d(3, 5, 1)

    def forward(self, x, a, b, large):
        heads = x.reshape(3, -1, 1, 37).expand(-1, -1, 2, -1)[..., 2:].transpose(1, 2)
        by_library = {
            "epilogue": self.linear(x).relu(),
            "batched": a @ b,
            "first transposed": a[0].T @ x[1, :1].expand(29, 37).cos(),
            "second transposed": x[0] @ x[2].T,
            "both transposed": b[1].T @ a[2].T,
            "offsets and gaps": a[1:, 3:, 5:36] @ b[:2, 1:32, 2:],
            "no unit stride": a[0, :, ::2] @ b[0, ::2, ::3],
            "reversed": a[1].flip(0) @ b[2],
            "shared first": a[0] @ b,
            "two batch loops": heads @ heads.mT,
            "1x1 convolution": self.pointwise(a[None]),
            # Whole tiles without gaps, which CLBlast would read from offset 0 if large enough.
            "large at an offset": large[1:].mT @ large[1:],
        }
        return by_library, a[0] @ x[0, 0], a.double() @ b.double()


def feed(rows, side):
    sizes = (3, rows, 37), (3, 29, 37), (3, 37, 23), (3, side, side)
    return tuple(torch.randn(size) for size in sizes)


# For large matrices CLBlast takes other kernels, which are slow to compile and to run.
@pytest.mark.full
@pytest.mark.parametrize("side", [8, 640])
def test_clblast_agrees_with_eager(side, monkeypatch):
    # PoCL would spend minutes optimising each of CLBlast's kernels, and again for a group size.
    monkeypatch.setenv("CLBLAST_BUILD_OPTIONS", "-cl-opt-disable ")  # it adds no space
    monkeypatch.setenv("POCL_WORK_GROUP_METHOD", "loops")
    monkeypatch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
    torch.manual_seed(0)
    shapes = {1: Dim("rows", min=2, max=99)}, None, None, None
    program = export(Products(), *feed(11, side), dynamic_shapes=shapes)
    steps = portfire("inspect", program.path, "--kernels", *LIBRARY).stdout
    assert steps.count("library_matmul") == 12
    program.check(*LIBRARY, feeds=[feed(35, side)])
    assert "library_matmul" not in portfire("inspect", program.path, "--kernels").stdout


def test_an_absent_library_is_named():
    digits = ROOT / "examples/digits/digits.pt2"
    line = ["run", digits, *LIBRARY]
    refused(line, SYSTEM, "CLBlast is not installed", env={"PORTFIRE_CLBLAST": "/nonexistent"})
    refused(line, SYSTEM, "lacks functions", env={"PORTFIRE_CLBLAST": "libm.so.6"})
    plugin = "--plugin", COMMAND.parent / "examples/plain_c.so", "--device", "c"
    refused(["run", digits, *plugin, "--matmul", "library"], UNSUPPORTED, "no matmul library")
    refused(["run", digits, "--matmul", "fast"], USAGE, "generated or library")
