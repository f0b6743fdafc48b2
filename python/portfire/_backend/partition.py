"""Parts a graph into segments that Portfire compiles, and the rest, which stays in PyTorch.

Only tensors that own memory pass between the two. Each side takes the views of them that it needs,
since code after a graph break can tell a view from a copy, by writing to it or by its strides.
"""

from collections import defaultdict
from collections.abc import Collection
from enum import Enum, auto

import torch
from torch.fx import GraphModule, Node

from .._device import Place
from .._library import DTYPES
from .nodes import is_item, is_view, tensors_of, value_of
from .sizes import Sizes

DLPACK_GPUS = 2, 10  # CUDA and ROCm, which are both "cuda" to PyTorch


class Side(Enum):
    INPUT = auto()
    SIZE = auto()  # an int that the inputs tell
    EITHER = auto()  # a view, a subgraph, or arithmetic on sizes: repeated wherever it is used
    PORTFIRE = auto()
    PYTORCH = auto()


def obstacle(node: Node, place: Place) -> str | None:
    """Why no program can take the node, where that is plain without trying."""
    if getattr(getattr(node.target, "_schema", None), "is_mutable", False):
        return "it writes to an operand"
    for tensor in tensors_of(node):
        kind, index = place.dlpack
        if not (
            tensor.is_cpu
            or (tensor.is_cuda and kind in DLPACK_GPUS and tensor.device.index == index)
        ):
            return f"it has a tensor on {tensor.device}, and the device is {place.name}"
        if tensor.layout != torch.strided or str(tensor.dtype).removeprefix("torch.") not in DTYPES:
            return f"it has a {tensor.layout} tensor of {tensor.dtype}"
    return None


class Partition:
    """Nodes run by phases: PyTorch's in the even ones, and one segment in each odd one."""

    def __init__(self, module: GraphModule, refused: Collection[Node]) -> None:
        self.module = module
        *nodes, self.output = module.graph.nodes
        self.sizes = Sizes(module.graph.find_nodes(op="placeholder"))
        self.sides: dict[Node, Side] = {}
        self.phases: dict[Node, int] = {}
        for node in nodes:
            side = self.sides[node] = self.side_of(node, refused)
            after = [] if side == Side.SIZE else node.all_input_nodes
            if getattr(getattr(node.target, "_schema", None), "is_mutable", False):
                after = list(self.phases)  # whatever may read what it overwrites
            earliest = max((self.phases[each] for each in after), default=0)
            parity = {Side.PORTFIRE: 1, Side.PYTORCH: 0}.get(side, earliest % 2)
            self.phases[node] = earliest + (earliest + parity) % 2
        work = defaultdict(list)
        for node in nodes:
            if self.sides[node] in (Side.PORTFIRE, Side.PYTORCH):
                work[self.phases[node]].append(node)
        self.work: list[list[Node]] = [work[each] for each in sorted(work)]

    def side_of(self, node: Node, refused: Collection[Node]) -> Side:
        value = value_of(node)
        if node.op == "get_attr" and isinstance(
            getattr(self.module, str(node.target)), GraphModule
        ):
            return Side.EITHER
        if node.op in ("placeholder", "get_attr"):
            return Side.INPUT
        if is_item(node):
            return self.sides[node.all_input_nodes[0]]
        if self.sizes.tells(value):
            return Side.SIZE
        if node in refused:
            return Side.PYTORCH
        of_sizes = isinstance(value, torch.SymFloat | torch.SymBool | float | bool) and not any(
            isinstance(value_of(each), torch.Tensor) for each in node.all_input_nodes
        )
        return Side.EITHER if of_sizes or is_view(node) else Side.PORTFIRE

    def users_outside(self, node: Node, segment: Collection[Node]) -> list[Node]:
        """Those that need its memory, directly or through views."""
        found, pending, seen = [], [node], set()
        while pending:
            for user in pending.pop().users:
                side = self.sides.get(user)
                if side == Side.EITHER and user not in seen:
                    seen.add(user)
                    pending.append(user)
                elif side not in (Side.EITHER, Side.SIZE) and user not in segment:
                    found.append(user)
        return found
