"""What remains of a graph once it is compiled. The cache keeps this."""

from dataclasses import dataclass
from typing import Any

import torch

from .._errors import BadInputError, Error, UnsupportedError, UsageError
from .assembly import as_traced
from .function import Function
from .layouts import check_strided
from .nodes import Order
from .settings import Settings, leave_to_pytorch


class BadIndexError(BadInputError, IndexError):
    """Code that was written for eager catches it too."""


class BadDataError(BadInputError, RuntimeError):
    """Likewise."""


@dataclass
class Runnable:
    compiled: Function
    uncompiled: Function  # for inputs that the compiled one refuses
    settings: Settings
    left_to_pytorch: list[str]  # for the notice
    strided: list[int]  # the positions of the inputs that as_strided reads
    traced_orders: list[Order] | None  # of a backward graph's inputs

    def __post_init__(self) -> None:
        self.has_told = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Runnable, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def __call__(self, inputs: list[Any]) -> Any:
        if not self.has_told:
            leave_to_pytorch(self.left_to_pytorch, self.settings.fallback)
            self.has_told = True
        try:
            for k in self.strided:
                check_strided(inputs[k])
            return self.compiled(*inputs)
        except (BadInputError, UnsupportedError, UsageError) as error:
            results = self.run_in_pytorch(inputs, error)
            leave_to_pytorch([f"a whole graph, in some calls: {error}"], self.settings.fallback)
            return results

    def run_in_pytorch(self, inputs: list[Any], error: Error) -> Any:
        """If the inputs are at fault, Portfire's error is the one that names the source line."""
        if self.traced_orders is not None:
            inputs = list(map(as_traced, inputs, self.traced_orders))
        try:
            return self.uncompiled(*inputs)
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            raise  # callers catch it, to try again with a larger diagonal
        except (IndexError, RuntimeError) as eagers:
            if not isinstance(error, BadInputError):
                raise
            kind = BadIndexError if isinstance(eagers, IndexError) else BadDataError
            raise kind(*error.args) from None
