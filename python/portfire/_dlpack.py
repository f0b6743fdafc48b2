"""DLPack's capsules, as the array API standard passes them between libraries."""

import ctypes
from ctypes import c_char_p, c_int, c_void_p, py_object
from typing import Any

CPU = 1
ON_HOST = CPU, 3, 11  # also pinned for CUDA or ROCm
VERSION = 1, 1
NO_STREAM = -1

# By pf_dlpack_form. A capsule keeps a pointer to its name, so these must last.
VERSIONED, LEGACY = 0, 1
NAMES = b"dltensor_versioned", b"dltensor"
USED_NAMES = b"used_dltensor_versioned", b"used_dltensor"
DELETER_OFFSETS = 16, 56

Destructor = ctypes.CFUNCTYPE(None, c_void_p)


def python_function(name: str, *types: Any) -> Any:
    """A prototype of our own, since other packages change those of ctypes.pythonapi."""
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


new_capsule = python_function("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
rename = python_function("PyCapsule_SetName", c_int, c_void_p, c_char_p)
is_named = python_function("PyCapsule_IsValid", c_int, c_void_p, c_char_p)
pointer_in = python_function("PyCapsule_GetPointer", c_void_p, c_void_p, c_char_p)


def delete_if_unused(capsule: int) -> None:
    for name, offset in zip(NAMES, DELETER_OFFSETS, strict=True):
        if is_named(capsule, name):
            managed = pointer_in(capsule, name)
            Destructor.from_address(managed + offset)(managed)


destructor = Destructor(delete_if_unused)


def wrap(managed: c_void_p, form: int, may_go_unused: bool = True) -> Any:
    return new_capsule(managed, NAMES[form], destructor if may_go_unused else None)


def consume(producer: Any, stream: int | None) -> tuple[int, int]:
    """The form and the address of a managed tensor, which the caller now owns."""
    try:
        capsule = producer.__dlpack__(stream=stream, max_version=VERSION)
    except TypeError:  # from before version 1
        capsule = producer.__dlpack__(stream=stream)
    form = VERSIONED if is_named(id(capsule), NAMES[VERSIONED]) else LEGACY
    managed = pointer_in(id(capsule), NAMES[form])
    rename(id(capsule), USED_NAMES[form])
    return form, managed
