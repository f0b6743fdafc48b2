"""A compiled excerpt, as a function of PyTorch's tensors."""

import ctypes
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch.fx import Node

from .. import _library
from .._device import as_torch, imported
from .._executable import Executable
from .._library import DTYPES
from .excerpt import Excerpt
from .nodes import Order, draws_random_numbers, inverse, value_of
from .resident import Resident, mirror, mirrors
from .settings import Settings

DTYPE_NUMBERS = {getattr(torch, name, None): k + 1 for k, name in enumerate(DTYPES)}


class Segment:
    def __init__(
        self,
        excerpt: Excerpt,
        executable: Executable,
        results: Mapping[Node, Order],
        saved: Collection[Node],
        weights: Collection[Node],
        settings: Settings,
    ) -> None:
        """`saved` has the results that only a backward graph reads."""
        self.executable, self.device = executable, settings.device
        self.shares_memory = executable.place.shares_memory
        self.is_random = draws_random_numbers(excerpt.module)
        self.inputs = [
            (port.key, operand.order, operand.source in weights)
            for port, operand in zip(executable.inputs, excerpt.inputs(), strict=True)
        ]
        self.results = [
            (value_of(node), order, node in saved and not self.shares_memory)
            for node, order in results.items()
        ]
        self.keeps_results = self.shares_memory or any(
            stays or getattr(value, "is_cuda", False) for value, _, stays in self.results
        )
        # The host memory that each input is bound to. Weights seldom move.
        self.bound: list[object] = [None] * len(self.inputs)

    def run(self, *values: Any) -> list[Any]:
        own = self.executable
        seed = int(torch.randint(2**63 - 1, (), device="cpu")) if self.is_random else None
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
            return [self.result(k, *each) for k, each in enumerate(self.results)]

    def bind(self, position: int, value: Any) -> object:
        """Gives what must be kept alive for the run."""
        c, handle = _library.library(), self.executable.handle
        key, order, is_weight = self.inputs[position]
        if not isinstance(value, torch.Tensor):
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
                _library.Tensor(DTYPE_NUMBERS[dense.dtype], dense.ndim, shape, place[0]),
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

    def result(self, position: int, example: Any, order: Order, stays: bool) -> Any:
        own = self.executable
        if not isinstance(example, torch.Tensor):
            return own.number(position)
        if example.is_cuda:
            tensor = as_torch(own.take(position), on_gpu=True)
        elif stays:
            return Resident(own.take(position), order)
        else:
            tensor = own.host_tensor(position, torch=True)
        return reorder(tensor, order)


def reorder(tensor: torch.Tensor, order: Order) -> torch.Tensor:
    """Undoes a permutation, and gives no view: autograd forbids writing to those."""
    if order:
        dims = inverse(order)
        tensor.as_strided_([tensor.shape[d] for d in dims], [tensor.stride(d) for d in dims])
    return tensor
