"""Decompositions for the operators that Portfire lacks."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table

from .._library import LIST_OPERATORS, Handle, decode, library


def supported_operators() -> set[str]:
    c = library()
    text = Handle(c.pf_text_free, c.pf_list, LIST_OPERATORS, None)
    return {line.split()[0] for line in decode(ctypes.string_at(text._as_parameter_)).splitlines()}


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Those to Core ATen, and those of gradients. The others lead to operators outside ATen."""
    gradients = {op: rule for op, rule in decomposition_table.items() if "_backward" in str(op)}
    supported = supported_operators()
    return {
        op: rule
        for op, rule in (gradients | dict(core_aten_decompositions())).items()
        if isinstance(op, torch._ops.OpOverload)
        and str(op) not in supported
        and not op._schema.is_mutable
    }
