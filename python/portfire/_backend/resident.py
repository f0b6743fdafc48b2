"""Keeping CPU tensors on a device with memory of its own: saved activations, and weights."""

import threading
import weakref
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._device import Device, Tensor, as_torch
from .nodes import Order, aten, inverse


class Resident(torch.Tensor):
    """Stands in for a saved activation. Anything that reads it, such as a hook, gets a copy."""

    contents: Tensor
    order: Order
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, contents: Tensor, order: Order) -> "Resident":
        like = torch.empty(contents.shape, dtype=getattr(torch, contents.dtype), device="meta")
        like = like.permute(inverse(order)) if order else like
        made = cls._make_wrapper_subclass(
            cls, like.shape, like.stride(), dtype=like.dtype, device=torch.device("cpu")
        )
        made.contents, made.order = contents, order
        return made

    def __init__(self, *_: object) -> None:
        pass

    def on_host(self) -> torch.Tensor:
        copy: torch.Tensor = as_torch(self.contents)
        return copy.permute(inverse(self.order)) if self.order else copy

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, _: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is aten.detach.default:
            return cls(args[0].contents, args[0].order)
        args, kwargs = pytree.tree_map_only(cls, cls.on_host, (args, kwargs or {}))
        return function(*args, **kwargs)


# The copies of each storage that has not been written to since they were made.
mirrors: weakref.WeakKeyDictionary[Any, dict[Any, Tensor]] = weakref.WeakKeyDictionary()
mirroring = threading.Lock()


def can_watch(weight: torch.Tensor, storage: Any) -> bool:
    """Whether all writes go through PyTorch. Memory that NumPy or a file has is not resizable."""
    only_users = 2  # the tensor, and `storage`
    alone = torch._C._storage_Use_Count(storage._cdata) <= only_users
    # DLPack holds the tensor itself. So does autograd, but DLPack refuses what needs a gradient.
    lent = not weight.requires_grad and weight._use_count() > 1
    return bool(alone and not lent and storage.resizable() and not storage.is_shared())


def mirror(weight: torch.Tensor, order: Order, device: Device) -> Tensor:
    """The weight as it is now, which is uploaded again only after a write.

    A version counter misses writes through .data. But a storage that is marked as copy-on-write
    loses the mark at any write, and without a copy if it has no other owner.
    """
    storage = weight.untyped_storage()
    version = None if weight.is_inference() else weight._version
    key = (
        device,
        order,
        weight.dtype,
        weight.shape,
        weight.stride(),
        weight.storage_offset(),
        version,
    )
    with mirroring:
        copies = mirrors.pop(storage, {}) if torch._C._is_cow_tensor(weight) else {}
        copy = copies.get(key)
        if copy is None:
            mirrors.pop(storage, None)
            copy = device.tensor(weight.detach().permute(order) if order else weight.detach())
            if not can_watch(weight, storage):
                return copy
            torch._lazy_clone(weight.detach())
        mirrors[storage] = {k: each for k, each in copies.items() if k[-1] == version} | {key: copy}
    return copy
