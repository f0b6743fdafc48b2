"""Holds a training step's gradients to those in float64, as closely as eager's float32 comes.

Where a ReLU's or a max pool's input is within rounding of a tie, two right implementations may send
the gradient different ways, and then differ by a hundredth. So the references take the branches
that the step took, once they have checked the values that it chose them by.
"""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from timing import TOLERANCE, error_of

# How many times eager's error is allowed. Sums in another order round differently.
MOST_ERROR_RATIO = 3


class Recording(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Tensor] = []

    def __torch_function__(
        self, function: Any, _: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (functional.relu, functional.max_pool2d):
            self.inputs.append(args[0].detach())
        return function(*args, **(kwargs or {}))


class Replaying(TorchFunctionMode):
    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()
        self.inputs = iter(inputs)

    def __torch_function__(
        self, function: Any, _: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function not in (functional.relu, functional.max_pool2d):
            return function(*args, **(kwargs or {}))
        x, recorded = args[0], next(self.inputs)
        if not (error := error_of(recorded.numpy(), x.detach().numpy())) <= TOLERANCE["float32"]:
            raise ValueError(f"the input of a {function.__name__} is off by {error:.2g}")
        if function is functional.relu:
            return x * (recorded > 0)
        _, chosen = function(recorded, *args[1:], **kwargs | {"return_indices": True})
        return x.flatten(2).gather(2, chosen.flatten(2)).view_as(chosen)


def recording(model: nn.Module) -> Callable[..., tuple[Tensor, list[Tensor]]]:
    """The model as a function to compile, which also gives the inputs of its ReLUs and pools."""

    def call(*batch: Tensor) -> tuple[Tensor, list[Tensor]]:
        record = Recording()
        with record:
            return model(*batch), record.inputs

    return call


def gradients_of(model: nn.Module) -> list[Tensor]:
    return [each.grad for each in model.parameters() if each.grad is not None]


def replayed(
    model: nn.Module, batch: Iterable[Tensor], inputs: list[Tensor], dtype: torch.dtype
) -> list[Tensor]:
    model = copy.deepcopy(model).to(dtype)
    model.zero_grad()
    with Replaying(inputs):
        loss = model(*(x.to(dtype) if x.is_floating_point() else x for x in batch))
    loss.backward()
    return gradients_of(model)


def gradient_error(got: list[Tensor], want: list[Tensor]) -> float:
    """The largest over the parameters, as a share of that gradient's norm. A thousandth of the
    whole gradient's is added to that, since some are zero but for rounding."""
    errors = torch.stack([(a - b).norm() for a, b in zip(got, want, strict=True)])
    norms = torch.stack([b.norm() for b in want])
    return float((errors / (norms + 1e-3 * norms.norm())).max())


def check_gradients(model: nn.Module, batch: Iterable[Tensor], inputs: list[Tensor]) -> None:
    """For a model that has just had its backward pass, with the inputs that recording() gave."""
    exact = replayed(model, batch, inputs, torch.float64)
    eagers = gradient_error(replayed(model, batch, inputs, torch.float32), exact)
    error = gradient_error(gradients_of(model), exact)
    if not error <= MOST_ERROR_RATIO * eagers:
        raise ValueError(f"the gradients are off by {error:.2g}, and eager's by {eagers:.2g}")
