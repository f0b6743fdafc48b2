"""Compile and run PyTorch's exported programs on OpenCL and HIP devices.

    model = portfire.load("model.pt2")
    scores = model(images)

NumPy is enough for that. With PyTorch there are also portfire.compile(exported_program) and
torch.compile(model, backend="portfire").
"""

from typing import TYPE_CHECKING, Unpack

from ._errors import BadInputError, DeviceError, Error, Notice, UnsupportedError, UsageError
from ._program import FilePath as _FilePath
from ._program import Options, Program

if TYPE_CHECKING:
    from torch.export import ExportedProgram

__all__ = [
    "BadInputError",
    "DeviceError",
    "Error",
    "Notice",
    "Options",
    "Program",
    "UnsupportedError",
    "UsageError",
    "compile",
    "load",
]


def load(path: _FilePath, **options: Unpack[Options]) -> Program:
    """Compiles a .pt2 from torch.export.save, or opens a .pfx from `portfire compile`."""
    return Program(path, options)


def compile(exported_program: "ExportedProgram", **options: Unpack[Options]) -> Program:
    """Compiles what torch.export.export returns, with a copy of its weights as they are now."""
    from ._exported import compile_exported

    return compile_exported(exported_program, options)
