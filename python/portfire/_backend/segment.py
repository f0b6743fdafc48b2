"""A compiled excerpt, as a function of PyTorch's tensors."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch

from .. import _library
from .._device import as_torch, imported
from .._errors import UnsupportedError
from .._executable import Executable
from .._library import DTYPES
from .excerpt import model_of
from .nodes import Order, inverse
from .resident import Resident, mirror, mirrors
from .settings import Settings

DTYPE_NUMBERS = {getattr(torch, name, None): k + 1 for k, name in enumerate(DTYPES)}


class Delivery(Enum):
    """The form in which a result reaches PyTorch."""

    NUMBER = auto()
    ON_GPU = auto()
    ON_HOST = auto()
    SAVED = auto()  # only a backward graph reads it, so it stays on the device


@dataclass(frozen=True)
class Blueprint:
    """All that a segment is made from, unless it has packed weights."""

    program: bytes  # an archive's JSON
    inputs: list[tuple[Order, bool]]  # and whether each is a weight
    results: list[tuple[Order, Delivery]]
    is_random: bool


class Segment:
    def __init__(
        self,
        blueprint: Blueprint,
        settings: Settings,
        weights: Mapping[str, torch.Tensor] | None = None,
        samples: bytes = b"",
    ) -> None:
        executable = Executable(
            model_of(blueprint.program, weights or {}, samples), settings.options
        )
        self.__name__, self.blueprint, self.settings = "segment", blueprint, settings
        self.executable, self.device = executable, settings.device
        self.shares_memory = executable.place.shares_memory
        self.inputs = [
            (port.key, *each)
            for port, each in zip(executable.inputs, blueprint.inputs, strict=True)
        ]
        self.keeps_results = self.shares_memory or any(
            delivery in (Delivery.ON_GPU, Delivery.SAVED) for _, delivery in blueprint.results
        )
        # The host memory that each input is bound to. Weights seldom move.
        self.bound: list[object] = [None] * len(self.inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Segment, (self.blueprint, self.settings)

    def __call__(self, *values: Any) -> list[Any]:
        own, blueprint = self.executable, self.blueprint
        seed = int(torch.randint(2**63 - 1, (), device="cpu")) if blueprint.is_random else None
        with own.turn() as c:
            lent: list[Any] = []
            try:
                lent += map(self.bind, range(len(values)), values)
                if seed is not None:
                    c.pf_seed(own.handle, seed)
                c.pf_submit(own.handle, self.keeps_results)
            finally:
                if not self.shares_memory:
                    c.pf_unbind(own.handle)
                    self.bound = [None] * len(self.inputs)
                c.pf_wait(own.handle)
            return [self.result(k, *each) for k, each in enumerate(blueprint.results)]

    def bind(self, position: int, value: Any) -> object:
        """Gives what must be kept alive for the run."""
        c, handle = _library.library(), self.executable.handle
        key, order, is_weight = self.inputs[position]
        if not isinstance(value, torch.Tensor):
            if isinstance(value, int) and not -(2**63) <= value < 2**63:
                raise UnsupportedError(f"the integer {value} does not fit in 64 bits")
            dtype = torch.float64 if isinstance(value, float) else torch.int64
            value = torch.tensor(value, dtype=dtype, device="cpu")
        elif not self.shares_memory and (tensor := self.on_device(value, order, is_weight)):
            c.pf_bind_device(handle, key, tensor._handle)
            return None
        elif type(value) is Resident:
            value = value.on_host()
        if value.is_conj() or value.is_neg():
            value = value.resolve_conj().resolve_neg()
        dense = (value.permute(order) if order else value).contiguous()
        place = dense.data_ptr(), dense.shape
        if place != self.bound[position]:
            self.bound[position] = None
            shape = (ctypes.c_int64 * dense.ndim)(*dense.shape)
            c.pf_bind(
                handle,
                key,
                _library.CTensor(DTYPE_NUMBERS[dense.dtype], dense.ndim, shape, place[0]),
            )
            self.bound[position] = place
        return dense

    def on_device(self, value: torch.Tensor, order: Order, is_weight: bool) -> Any:
        """None for a tensor that is to be uploaded for this run alone."""
        place = self.executable.place
        if type(value) is Resident:
            return (
                value.contents if (value.order, value.contents._place) == (order, place) else None
            )
        if value.is_cuda:
            return imported(place, "", value.detach().permute(order) if order else value.detach())
        if is_weight or isinstance(value, torch.nn.Parameter) or value.untyped_storage() in mirrors:
            return mirror(value, order, self.device)
        return None

    def result(self, position: int, order: Order, delivery: Delivery) -> Any:
        own = self.executable
        if delivery == Delivery.NUMBER:
            return own.number(position)
        if delivery == Delivery.SAVED and not self.shares_memory:
            return Resident(own.take(position), order)
        if delivery == Delivery.ON_GPU:
            tensor = as_torch(own.take(position), on_gpu=True)
        else:
            tensor = own.host_tensor(position, torch=True)
        return reorder(tensor, order)


def reorder(tensor: torch.Tensor, order: Order) -> torch.Tensor:
    """Undoes a permutation, and gives no view: autograd forbids writing to those."""
    if order:
        dims = inverse(order)
        tensor.as_strided_([tensor.shape[d] for d in dims], [tensor.stride(d) for d in dims])
    return tensor
