"""What the nodes of a functional ATen graph are."""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree as pytree

# The dimensions of a tensor from outermost to innermost; None if they are in order.
Order = tuple[int, ...] | None

aten = torch.ops.aten


def value_of(node: Node) -> Any:
    return node.meta.get("val")


def tensors_of(node: Node) -> list[torch.Tensor]:
    """Its results, and its operands."""
    values = [value_of(each) for each in (node, *node.all_input_nodes)]
    return [each for each in pytree.tree_leaves(values) if isinstance(each, torch.Tensor)]


def is_item(node: Node) -> bool:
    """Of the results of another."""
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    if is_item(node):
        return is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def is_symbolic(size: object) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def hint_of(size: int | torch.SymInt) -> Any:
    """Its value in the traced call; None if the data decides it."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def is_strided(node: Node) -> bool:
    """Whether it addresses its operand's storage."""
    return node.op == "call_function" and "as_strided" in str(node.target)


def is_random(node: Node) -> bool:
    # The CPU's fused attention is tagged as random, but has no dropout.
    is_attention = node.target is aten._scaled_dot_product_flash_attention_for_cpu.default
    tags = getattr(node.target, "tags", ())
    return torch.Tag.nondeterministic_seeded in tags and not is_attention


def draws_random_numbers(graph: Graph, root: GraphModule) -> bool:
    """`root` has the subgraphs that the graph names."""
    named = (getattr(root, str(node.target)) for node in graph.find_nodes(op="get_attr"))
    subgraphs = (each for each in named if isinstance(each, GraphModule))
    return any(map(is_random, graph.nodes)) or any(
        draws_random_numbers(each.graph, each) for each in subgraphs
    )


def memory_order(tensor: object) -> Order:
    if not isinstance(tensor, torch.Tensor):
        return None
    strides: list[Any] = list(map(hint_of, tensor.stride()))
    if None in strides or 0 in strides:
        return None
    order = sorted(range(len(strides)), key=lambda dim: -strides[dim])
    return None if order == sorted(order) else tuple(order)


def inverse(order: Iterable[int]) -> list[int]:
    return [position for _, position in sorted((dim, k) for k, dim in enumerate(order))]


def replace_casts(module: GraphModule) -> None:
    """Dynamo passes a float that varies as a tensor, and casts it with an operator outside ATen."""
    for node in module.graph.nodes:
        if node.target is torch.ops.prims.convert_element_type.default:
            node.target = aten._to_copy.default
            node.args, node.kwargs = node.args[:1], {"dtype": value_of(node).dtype}
