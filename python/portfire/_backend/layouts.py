"""What a traced graph assumes about where its inputs lie in memory, and Dynamo does not guard."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node

from .._arrays import Array
from .._errors import UnsupportedError
from .nodes import is_strided, is_view
from .settings import Settings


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


def overlaps(inputs: Sequence[Any]) -> list[tuple[int, ...]]:
    """The positions and offsets of each two inputs that have an element in common."""

    def array(position: int) -> Array:
        """The same addresses in a storage that starts at 0. Nothing reads them."""
        x, width = inputs[position], inputs[position].element_size()
        first = {"data": (1 + x.storage_offset() * width, True), "typestr": f"V{width}"}
        steps = {"shape": tuple(x.shape), "strides": tuple(s * width for s in x.stride())}
        return np.asarray(SimpleNamespace(__array_interface__={"version": 3} | first | steps))

    by_storage = defaultdict(list)
    for k, each in enumerate(inputs):
        if isinstance(each, torch.Tensor):
            storage = each.untyped_storage()
            # Two storages may be over another library's memory. To mirror(), data_ptr() writes.
            by_storage[storage._cdata if storage.resizable() else storage.data_ptr()].append(k)
    return [
        (j, k, inputs[j].storage_offset(), inputs[k].storage_offset())
        for sharing in by_storage.values()
        for j, k in itertools.combinations(sharing, 2)
        if np.shares_memory(array(j), array(k))
    ]


def holding_overlaps(
    function: Callable[..., Any], module: GraphModule, traced: Sequence[Any], settings: Settings
) -> Callable[..., Any]:
    """A graph that writes to an input is right only for the overlaps that it was traced on."""
    expected = overlaps(traced)

    def checked(*inputs: Any) -> Any:
        if overlaps(inputs) == expected:
            return function(*inputs)
        settings.leave_to_pytorch(
            ["a graph that writes to an input, if its inputs overlap in another way than at first"]
        )
        return module(*inputs)

    return checked
