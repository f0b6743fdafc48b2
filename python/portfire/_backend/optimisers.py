"""Decompositions for what compiled optimisers call: operators on lists, and a multiply-add."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._inductor import inductor_prims

from .nodes import aten

# What aten._foreach_NAME does to each tensor, where that is not aten.NAME with the same arguments.
ON_ONE_TENSOR: dict[str, Callable[..., Any]] = {
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "powsum": lambda x, ord=2, dtype=None: (x.to(dtype or x.dtype).abs() ** ord).sum(),
    "zero": torch.zeros_like,
}


def for_each(rule: Callable[..., Any], *arguments: Any, **keywords: Any) -> list[Tensor]:
    """Lists go element by element, and the other arguments serve every call."""
    count = next(len(each) for each in arguments if isinstance(each, list | tuple))
    columns = [each if isinstance(each, list | tuple) else [each] * count for each in arguments]
    return [rule(*row, **keywords) for row in zip(*columns, strict=True)]


@functools.cache
def optimiser_decompositions() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {inductor_prims.fma: lambda a, b, c: a * b + c}
    for schema in torch._C._jit_get_all_schemas():
        name = schema.name.removeprefix("aten::_foreach_")
        if name == schema.name or schema.is_mutable:
            continue
        # These take all their factors as one tensor.
        if name in ("addcdiv", "addcmul") and schema.overload_name == "Tensor":
            continue
        if rule := ON_ONE_TENSOR.get(name) or getattr(aten, name, None):
            op = getattr(getattr(aten, f"_foreach_{name}"), schema.overload_name or "default")
            table[op] = functools.partial(for_each, rule)
    return table
