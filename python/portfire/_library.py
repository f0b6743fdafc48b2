"""portfire.h through ctypes, which releases the GIL during each call."""

import ctypes
import functools
import importlib.util
import os
import sys
from ctypes import (
    POINTER,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_ssize_t,
    c_uint64,
    c_void_p,
)
from enum import IntEnum
from pathlib import Path
from typing import Any, NoReturn

from ._errors import BY_STATUS, DeviceError, Error

NATIVE = Path(__file__).parent / "native"

# The members of pf_dtype, by PyTorch's names, from 1 on.
DTYPES = (
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64", "uint16", "uint32", "uint64"),
    *("complex64", "complex128"),
    *("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
)
SCHEDULES = None, "cpu", "gpu"
MATMULS = "generated", "library"
MESSAGE_NOTICE = 0
VIEW_JSON, VIEW_KERNELS = 1, 4
LIST_OPERATORS = 1


class Kind(IntEnum):
    TENSOR = 0
    INT = 1
    BOOL = 2
    FLOAT = 3
    STRING = 4
    NONE = 5


class Role(IntEnum):
    INPUTS = 0
    OUTPUTS = 1
    MUTATED_INPUTS = 2
    STATE = 3


Listen = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p)


class CTensor(ctypes.Structure):
    _fields_ = (
        ("dtype", c_int),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


class CPort(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_int),
        ("dtype", c_int),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
    )


class Operator(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("schema", c_char_p),
        ("kernel", c_char_p),
        ("row_dims", c_int64),
    )


class COptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_char_p),
        ("schedule", c_int),
        ("passes", c_char_p),
        ("keep", c_char_p),
        ("print_after", c_char_p),
        ("inputs", c_void_p),
        ("cache_directory", c_char_p),
        ("listen", Listen),
        ("listener", c_void_p),
        ("plugins", c_char_p),
        ("matmul", c_int),
        ("tune_seconds", c_double),
        ("communicator", c_void_p),
        ("groups", c_char_p),
        ("on_device", c_void_p),
        ("state_group", c_char_p),
    )


class Statistics(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_char_p),
        ("device_name", c_char_p),
        ("kernels", c_int64),
        ("launches", c_int64),
        ("weight_bytes", c_int64),
        ("peak_device_bytes", c_int64),
        ("compile_seconds", c_double),
        ("from_cache", c_int32),
        ("ranks", c_int32),
        ("collectives", c_int64),
        ("sent_bytes", c_int64),
        ("collective_seconds", c_double),
        ("device_bytes", c_int64),
    )


class Member(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("data", c_void_p), ("bytes", c_size_t))


FALLIBLE = object()
RESULT = POINTER(c_void_p)
# The result's type, then the parameters'.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "pf_version": (c_char_p,),
    "pf_error_status": (c_int, c_void_p),
    "pf_error_message": (c_char_p, c_void_p),
    "pf_error_free": (None, c_void_p),
    "pf_text_free": (None, c_void_p),
    "pf_tensor_element": (ctypes.c_double, POINTER(CTensor), ctypes.c_int64),
    "pf_tensors_new": (FALLIBLE, RESULT),
    "pf_tensors_add": (FALLIBLE, c_void_p, c_char_p, POINTER(CTensor)),
    "pf_tensors_count": (c_size_t, c_void_p),
    "pf_tensors_name": (c_char_p, c_void_p, c_size_t),
    "pf_tensors_at": (POINTER(CTensor), c_void_p, c_size_t),
    "pf_tensors_free": (None, c_void_p),
    "pf_register_operator": (FALLIBLE, POINTER(Operator)),
    "pf_register_plugin_operators": (FALLIBLE, POINTER(COptions)),
    "pf_model_load": (FALLIBLE, c_char_p, RESULT),
    "pf_model_from_members": (FALLIBLE, POINTER(Member), c_size_t, RESULT),
    "pf_model_program_count": (c_size_t, c_void_p),
    "pf_model_program_name": (c_char_p, c_void_p, c_size_t),
    "pf_model_select": (FALLIBLE, c_void_p, c_char_p),
    "pf_model_samples": (FALLIBLE, c_void_p, RESULT),
    "pf_model_describe": (FALLIBLE, c_void_p, c_int, POINTER(COptions), RESULT),
    "pf_model_free": (None, c_void_p),
    "pf_list": (FALLIBLE, c_int, POINTER(COptions), RESULT),
    "pf_emit": (FALLIBLE, c_void_p, POINTER(COptions), c_char_p, c_char_p, RESULT),
    "pf_device_open": (FALLIBLE, c_void_p, POINTER(COptions), RESULT),
    "pf_device_name": (c_char_p, c_void_p),
    "pf_device_shares_memory": (c_int32, c_void_p),
    "pf_device_dlpack": (None, c_void_p, POINTER(c_int32), POINTER(c_int32), POINTER(c_ssize_t)),
    "pf_device_free": (None, c_void_p),
    "pf_device_tensor_new": (FALLIBLE, c_void_p, POINTER(CTensor), RESULT),
    "pf_device_tensor_view": (POINTER(CTensor), c_void_p),
    "pf_device_tensor_read": (FALLIBLE, c_void_p, c_void_p),
    "pf_device_tensor_free": (None, c_void_p),
    "pf_dlpack_import": (FALLIBLE, c_void_p, c_int, c_void_p, c_ssize_t, RESULT),
    "pf_dlpack_export": (FALLIBLE, c_void_p, c_int, c_ssize_t, RESULT),
    "pf_compile": (FALLIBLE, c_void_p, POINTER(COptions), RESULT),
    "pf_program_free": (None, c_void_p),
    "pf_program_device": (c_void_p, c_void_p),
    "pf_program_statistics": (None, c_void_p, POINTER(Statistics)),
    "pf_port_count": (c_size_t, c_void_p, c_int),
    "pf_port_at": (POINTER(CPort), c_void_p, c_int, c_size_t),
    "pf_bind": (FALLIBLE, c_void_p, c_char_p, POINTER(CTensor)),
    "pf_bind_device": (FALLIBLE, c_void_p, c_char_p, c_void_p),
    "pf_unbind": (None, c_void_p),
    "pf_submit": (FALLIBLE, c_void_p, c_int),
    "pf_wait": (FALLIBLE, c_void_p),
    "pf_take_result": (FALLIBLE, c_void_p, c_int, c_size_t, RESULT),
    "pf_output": (POINTER(CTensor), c_void_p, c_size_t),
    "pf_mutated_input": (POINTER(CTensor), c_void_p, c_size_t),
    "pf_state_read": (FALLIBLE, c_void_p, RESULT),
    "pf_state_write": (FALLIBLE, c_void_p, c_void_p),
    "pf_state_reset": (FALLIBLE, c_void_p),
    "pf_seed": (FALLIBLE, c_void_p, c_uint64),
}


def decode(text: bytes) -> str:
    return text.decode(errors="backslashreplace")


def raise_if_failed(error: Any, *_: object) -> Any:
    if error:
        kind = BY_STATUS.get(library().pf_error_status(error), Error)
        message = decode(library().pf_error_message(error))
        library().pf_error_free(error)
        raise kind(message)


def point_to_gpu_wheels() -> None:
    """ROCm or NVRTC may have come through pip. Nothing is imported to find out where."""
    for package in "_rocm_sdk_core", "torch", "nvidia":
        spec = None if package in sys.modules else importlib.util.find_spec(package)
        spec = spec or getattr(sys.modules.get(package), "__spec__", None)
        for folder in (spec and spec.submodule_search_locations) or ():
            os.environ.setdefault("PORTFIRE_SITE_PACKAGES", str(Path(folder).parent))


@functools.cache
def library() -> ctypes.CDLL:
    point_to_gpu_wheels()
    try:
        loaded = ctypes.CDLL(os.environ.get("PORTFIRE_LIBRARY") or str(NATIVE / "libportfire.so"))
    except OSError as error:
        raise DeviceError(
            f"cannot load Portfire's library: {error}; install the package with pip, or name the "
            "library in PORTFIRE_LIBRARY"
        ) from None
    for name, (result, *parameters) in FUNCTIONS.items():
        function = getattr(loaded, name)
        function.argtypes = parameters
        function.restype = c_void_p if result is FALLIBLE else result
        if result is FALLIBLE:
            function.errcheck = raise_if_failed
    return loaded


class Handle:
    """What a function gave through its last parameter. It is freed with this object."""

    def __init__(self, free: Any, make: Any, *arguments: object) -> None:
        self._as_parameter_ = c_void_p()
        self.free = free
        self.owner = os.getpid()
        make(*arguments, ctypes.byref(self._as_parameter_))

    def __del__(self, process: Any = os.getpid) -> None:
        # A forked child lacks the driver's threads, and would wait for them for ever.
        if self.owner == process():
            self.free(self._as_parameter_)


def run_command() -> NoReturn:
    """The script `portfire`."""
    os.execv(NATIVE / "portfire", ["portfire", *sys.argv[1:]])
