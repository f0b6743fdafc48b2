"""What a traced graph assumes about where tensors lie in memory, and Dynamo does not guard."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._arrays import Array
from .._errors import UnsupportedError
from .nodes import hint_of, is_strided, is_view, value_of
from .settings import Settings, leave_to_pytorch


def strided_inputs(module: GraphModule) -> list[int]:
    """The positions of the inputs whose storage as_strided or one of its kin indexes."""
    inputs, found = module.graph.find_nodes(op="placeholder"), set[Node]()
    for node in module.graph.nodes:
        if is_strided(node):
            source = node.all_input_nodes[0]
            # A scatter's result is laid out as its first argument is.
            while source.all_input_nodes and (is_view(source) or "_scatter" in source.name):
                source = source.all_input_nodes[0]
            found.add(source)
    return [position for position, node in enumerate(inputs) if node in found]


def check_strided(tensor: torch.Tensor) -> None:
    if tensor.storage_offset() or not tensor.is_contiguous():
        raise UnsupportedError(
            "the graph applies as_strided to an input that is a view, or writes to one of two "
            "inputs that overlap in such a view; pass a .clone() of it"
        )


def base_of(node: Node) -> Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def fills_storage(node: Node) -> bool:
    """Inputs count as full, since check_strided() looks at them in every call."""
    while "_scatter" in node.name and node.all_input_nodes:
        node = node.all_input_nodes[0]  # eager keeps its layout, though the tracer does not
    tensor = value_of(node)
    if base_of(node).op != "call_function" or not isinstance(tensor, torch.Tensor):
        return True
    own, whole = tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes()
    return bool(hint_of(own) == hint_of(whole))


def strided_over_gaps(module: GraphModule) -> set[Node]:
    """Each as_strided of a result with gaps or an offset, and the nodes that give it that layout.

    Only PyTorch can run them, since Portfire's results are dense.
    """
    found = set[Node]()
    for node in filter(is_strided, module.graph.nodes):
        source = base_of(node.all_input_nodes[0])
        while not fills_storage(source):
            found |= {node, source}
            if not source.all_input_nodes:
                break
            source = base_of(source.all_input_nodes[0])
    return found


def has_memory(value: object) -> bool:
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_dense and not is_traceable_wrapper_subclass(value)


def addresses(tensor: torch.Tensor) -> Array:
    """An array over the tensor's elements, which may be on a GPU and must not be read."""
    width = tensor.element_size()
    # data_ptr() would look like a write to mirror().
    first = torch._C._data_address(tensor) + tensor.storage_offset() * width  # type: ignore[attr-defined]
    layout = {"shape": tuple(tensor.shape), "strides": tuple(s * width for s in tensor.stride())}
    interface = {"version": 3, "data": (first, True), "typestr": f"V{width}"} | layout
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def overlaps(inputs: Sequence[Any]) -> dict[tuple[int, int], tuple[int, int] | None]:
    """The positions of each two inputs that have an element in common, and their offsets.

    The offsets are None if they have different storages, as NumPy and DLPack can bring about.
    """
    spans = sorted(
        (torch._C._data_address(x), x.untyped_storage().nbytes(), k)  # type: ignore[attr-defined]
        for k, x in enumerate(inputs)
        if has_memory(x)
    )
    found: dict[tuple[int, int], tuple[int, int] | None] = {}
    for position, (start, length, one) in enumerate(spans):
        for later in range(position + 1, len(spans)):
            other_start, _, other = spans[later]
            if other_start >= start + length:
                break
            j, k = sorted((one, other))
            a, b = inputs[j], inputs[k]
            if a.numel() and b.numel() and np.shares_memory(addresses(a), addresses(b)):
                is_seen = a.untyped_storage()._cdata == b.untyped_storage()._cdata
                found[j, k] = (a.storage_offset(), b.storage_offset()) if is_seen else None
    return found


def holding_overlaps(
    function: Callable[..., Any], module: GraphModule, traced: Sequence[Any], settings: Settings
) -> Callable[..., Any]:
    """A graph that writes to an input is right only for the overlaps that its tracer saw."""
    expected = {pair: offsets for pair, offsets in overlaps(traced).items() if offsets}

    def checked(*inputs: Any) -> Any:
        if overlaps(inputs) == expected:
            return function(*inputs)
        part = "a graph that writes to an input, if its inputs overlap in another way than traced"
        leave_to_pytorch([part], settings.fallback)
        return module(*inputs)

    return checked
