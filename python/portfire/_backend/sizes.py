"""Ints that follow from a graph's inputs. Python works them out, and programs take them in."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.utils._sympy.printers import PythonPrinter

from .nodes import is_symbolic, value_of


class Formula:
    """Computes a size from ints, and from the sizes of tensors."""

    def __init__(self, text: str, dims: list[int | None]) -> None:
        """`text` is a lambda. `dims` has the dimension to read of each input; None for an int."""
        self.__name__, self.text, self.dims = "size", text, dims
        self.of_symbols = eval(text, {"math": math, "torch": torch})

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.text, self.dims)

    def __call__(self, *inputs: Any) -> int:
        pairs = zip(inputs, self.dims, strict=True)
        return int(self.of_symbols(*(x if dim is None else x.shape[dim] for x, dim in pairs)))


class Sizes:
    def __init__(self, inputs: Iterable[Node]) -> None:
        # For each symbol: the input that tells it, the dimension unless that is an int, its SymInt.
        self.sources: dict[Any, tuple[Node, int | None, Any]] = {}
        for node in inputs:
            value = value_of(node)
            sizes: Any = (
                enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
            )
            for dim, size in sizes:
                if is_symbolic(size) and size.node.expr.is_symbol:
                    self.sources.setdefault(size.node.expr, (node, dim, size))

    def tells(self, value: object) -> bool:
        if isinstance(value, torch.SymInt):
            return bool(value.node.expr.free_symbols <= self.sources.keys())
        return type(value) is int

    def formula(self, expression: Any) -> tuple[Formula, list[Node]]:
        """A function, and the inputs to call it with."""
        symbols = sorted(expression.free_symbols, key=str)
        text = f"lambda {', '.join(map(str, symbols))}: {PythonPrinter().doprint(expression)}"
        dims = [self.sources[symbol][1] for symbol in symbols]
        return Formula(text, dims), [self.sources[symbol][0] for symbol in symbols]
