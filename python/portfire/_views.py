"""Parts a functional ATen graph into what kernels compute and the views of that which it returns.

Code after a graph break can tell a view from a copy, by writing to it or asking for its strides.
So Portfire gives only the tensors that own memory, and PyTorch takes the views of those.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    marked = getattr(node.target, "is_view", False)
    return marked or node.target is torch.ops.aten._unsafe_view.default


def extract(
    module: GraphModule, inputs: Iterable[Node], body: Iterable[Node], outputs: Any
) -> GraphModule:
    graph = Graph()
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in body:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(torch.fx.map_arg(outputs, copies.__getitem__))
    part = GraphModule(module, graph)
    part.graph.eliminate_dead_code()
    part.recompile()
    return part


def memory_order(example: object) -> list[int] | None:
    """Eager's dimensions from outermost to innermost, or None if they are in order."""
    if not isinstance(example, torch.Tensor):
        return None
    strides: list[Any] = [
        s.node.hint if isinstance(s, torch.SymInt) else s for s in example.stride()
    ]
    if None in strides:
        return None
    order = sorted(range(len(strides)), key=lambda dim: -strides[dim])
    return None if order == sorted(order) else order


class Parts:
    def __init__(self, module: GraphModule) -> None:
        *nodes, output = module.graph.nodes
        inputs = [node for node in nodes if node.op == "placeholder"]
        body = [node for node in nodes if node.op != "placeholder"]
        wanted, views, owners = set(output.all_input_nodes), list[Node](), list[Node]()
        for node in (node for node in reversed(body) if node in wanted):
            (views if is_view(node) else owners).insert(0, node)
            wanted.update(node.all_input_nodes if is_view(node) else ())
        self.examples = [node.meta.get("val") for node in inputs]
        self.kernels = extract(module, inputs, body, owners)
        self.only_views = len(self.kernels.graph.nodes) == len(inputs) + 1
        self.orders = [memory_order(node.meta.get("val")) for node in owners]
        self.views = extract(module, [*inputs, *owners], views, output.args[0])

    def finish(self, inputs: Sequence[Any], computed: Sequence[Any]) -> Any:
        """The whole graph's results, from those of `kernels`."""
        owners = [
            torch.empty_permuted(x.shape, order, dtype=x.dtype, device="cpu").copy_(x)
            if order
            else x
            for x, order in zip(computed, self.orders, strict=True)
        ]
        return self.views.forward(*inputs, *owners)
