"""The graph that PyTorch runs: calls of the compiled segments, and whatever lies between them."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node

from .._errors import BadInputError, DeviceError, Error, UnsupportedError
from .excerpt import Excerpt
from .function import Function
from .nodes import Order, aten, draws_random_numbers, inverse, is_view, memory_order, value_of
from .partition import Partition, Side
from .resident import Resident
from .segment import Blueprint, Delivery, Segment
from .settings import Settings

CANNOT_COMPILE = UnsupportedError, BadInputError, DeviceError


class SegmentFailure(Exception):
    def __init__(self, nodes: Sequence[Node], error: Error) -> None:
        self.nodes, self.error = nodes, error


@dataclass(frozen=True)
class Source:
    """What is known of a graph beside its nodes."""

    settings: Settings
    is_backward: bool
    weights: set[Node]
    saved: set[Node]  # the outputs that only a backward graph reads
    returned: set[Node]  # those whose memory the user's code gets


def resizable(value: Any) -> Any:
    """PyTorch cannot resize memory that it was lent, and resize_ and out= count on that."""
    is_lent = isinstance(value, torch.Tensor) and not value.untyped_storage().resizable()
    return value.clone() if is_lent else value


def as_traced(value: Any, order: Order) -> Any:
    """A saved activation in the layout that PyTorch's own operators expect."""
    value = value.on_host() if type(value) is Resident else value
    if not isinstance(value, torch.Tensor) or memory_order(value) == order:
        return value
    return (
        value.permute(order).contiguous().permute(inverse(order)) if order else value.contiguous()
    )


class Assembly:
    def __init__(
        self,
        source: Source,
        whole: Partition,
        examples: Mapping[Node, Any],
        constants: Mapping[Node, torch.Tensor],
    ) -> None:
        self.source, self.whole, self.examples, self.constants = source, whole, examples, constants
        self.orders = {node: memory_order(example) for node, example in examples.items()}
        self.graph = Graph()
        self.inputs = {node: self.graph.placeholder(node.name) for node in examples}
        self.copies: dict[Any, Any] = {}

    def function(self) -> Function:
        for nodes in self.whole.work:
            if self.whole.sides[nodes[0]] == Side.PORTFIRE:
                self.add_segment(nodes)
                continue
            for node in nodes:
                self.copies[node] = self.graph.node_copy(node, self.operand)
        self.graph.output(torch.fx.map_arg(self.whole.output.args[0], self.operand))
        return Function(self.graph, self.whole.module)

    def operand(self, node: Node) -> Any:
        """For PyTorch's operators."""
        if node in self.copies:
            return self.copies[node]
        value = value_of(node)
        if node in self.inputs:
            copy: Any = self.inputs[node]
            if self.source.is_backward:
                copy = self.graph.call_function(as_traced, (copy, memory_order(value)))
        elif self.whole.sides[node] == Side.SIZE:
            copy = value if isinstance(value, int) else self.size(value.node.expr)
        else:
            copy = self.graph.node_copy(node, self.operand)
        self.copies[node] = copy
        return copy

    def size(self, expression: Any) -> Node:
        function, inputs = self.whole.sizes.formula(expression)
        return self.graph.call_function(function, tuple(self.inputs[each] for each in inputs))

    def argument(self, source: Any) -> Any:
        """For a segment, which takes any layout."""
        if not isinstance(source, Node):
            return self.size(source)
        return self.inputs[source] if source in self.inputs else self.operand(source)

    @functools.cached_property
    def pictures(self) -> set[Node]:
        """What follows from convolutions, whose results Portfire lays out with channels last."""
        found = set[Node]()
        for node in self.whole.sides:
            follows = not is_view(node) and not found.isdisjoint(node.all_input_nodes)
            if follows or node.target is aten.convolution.default:
                found.add(node)
        return found

    def order_of_saved(self, node: Node) -> Order:
        rank = getattr(value_of(node), "ndim", 0)
        if node in self.pictures and rank > 2:
            return (0, *range(2, rank), 1)
        return memory_order(value_of(node))

    def delivery(self, node: Node, users: list[Node]) -> Delivery:
        value = value_of(node)
        if not isinstance(value, torch.Tensor):
            return Delivery.NUMBER
        if value.is_cuda:
            return Delivery.ON_GPU
        if users == [self.whole.output] and node in self.source.saved:
            return Delivery.SAVED
        return Delivery.ON_HOST

    def add_segment(self, nodes: list[Node]) -> None:
        source, members = self.source, set(nodes)
        results, deliveries = dict[Node, Order](), list[Delivery]()
        for node in nodes:
            users = self.whole.users_outside(node, members)
            if users:
                is_saved = users == [self.whole.output] and node in source.saved
                order = self.order_of_saved(node) if is_saved else memory_order(value_of(node))
                results[node] = order
                deliveries.append(self.delivery(node, users))
        excerpt = Excerpt(self.whole, nodes, results, self.orders, self.constants)
        try:
            blueprint = Blueprint(
                excerpt.program(),
                [(each.order, each.source in source.weights) for each in excerpt.inputs()],
                list(zip(results.values(), deliveries, strict=True)),
                draws_random_numbers(excerpt.graph, self.whole.module),
            )
            tunes = source.settings.options.get("tune", 0) > 0
            samples = excerpt.samples(self.examples) if tunes else b""
            segment = Segment(blueprint, source.settings, excerpt.weights, samples)
        except CANNOT_COMPILE as error:
            raise SegmentFailure(nodes, error) from None
        arguments = tuple(self.argument(each.source) for each in excerpt.inputs())
        call = self.graph.call_function(segment, arguments)
        for k, node in enumerate(results):
            self.copies[node] = self.graph.call_function(operator.getitem, (call, k))
            if node in source.returned:
                self.copies[node] = self.graph.call_function(resizable, (self.copies[node],))
