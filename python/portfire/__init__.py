"""Compile and run PyTorch's exported programs on OpenCL and HIP devices.

    model = portfire.load("model.pt2")
    scores = model(images)

NumPy is enough for that. With PyTorch there are also portfire.compile(exported_program) and
torch.compile(model, backend="portfire").
"""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack

from ._device import Device, Tensor
from ._errors import BadInputError, DeviceError, Error, Notice, UnsupportedError, UsageError
from ._library import NATIVE as _NATIVE
from ._library import decode as _decode
from ._model import Model as _Model
from ._operators import register_operator
from ._operators import register_plugin_operators as _register_plugin_operators
from ._options import FilePath as _FilePath
from ._options import Options
from ._program import Program, Run

if TYPE_CHECKING:
    from torch.export import ExportedProgram

__all__ = [
    "BadInputError",
    "Device",
    "DeviceError",
    "Error",
    "Notice",
    "Options",
    "Program",
    "Run",
    "Tensor",
    "UnsupportedError",
    "UsageError",
    "cmake_prefix",
    "compile",
    "compile_programs",
    "get_include",
    "load",
    "load_programs",
    "register_operator",
    "saveable",
]

_groups = itertools.count()


def load(path: _FilePath, *, program: str | None = None, **options: Unpack[Options]) -> Program:
    """Compiles a .pt2 from torch.export.save, or opens a .pfx from `portfire compile`."""
    _register_plugin_operators(options)
    model = _Model(path)
    if program is not None:
        model.select(program)
    return Program(model, options)


def compile(exported_program: "ExportedProgram", **options: Unpack[Options]) -> Program:
    """Compiles what torch.export.export returns, with a copy of its weights as they are now."""
    from ._exported import model_of

    with model_of({"model": exported_program}, options) as model:
        return Program(model, options)


def load_programs(
    path: _FilePath, *, share_state: bool = False, **options: Unpack[Options]
) -> dict[str, Program]:
    """All the programs of a file by name, on one device and with equal weights held once."""
    _register_plugin_operators(options)
    return _all_programs(_Model(path), share_state, options)


def compile_programs(
    exported_programs: Mapping[str, "ExportedProgram"],
    *,
    share_state: bool = False,
    **options: Unpack[Options],
) -> dict[str, Program]:
    """The same without a file."""
    from ._exported import model_of

    with model_of(exported_programs, options) as model:
        return _all_programs(model, share_state, options)


def saveable(exported_program: "ExportedProgram") -> "ExportedProgram":
    """The same program with flex_attention spelled out, which torch.export.save cannot write."""
    from ._flex import without_flex_attention

    return without_flex_attention(exported_program)


def get_include() -> str:
    """The folder that has portfire/backend.h and the other headers, for a plugin's -I."""
    return str(_NATIVE / "include")


def cmake_prefix() -> str:
    """For CMAKE_PREFIX_PATH, so that find_package(portfire) finds this package's library."""
    return str(_NATIVE)


def _all_programs(model: _Model, share_state: bool, options: Options) -> dict[str, Program]:
    options = options | {"device": Device._for(options, model)}
    if share_state and options.get("state_group") is None:
        options["state_group"] = f"portfire.{next(_groups)}"
    programs = {}
    for name in model.program_names():
        model.select(name)
        programs[_decode(name)] = Program(model, options)
    return programs
