"""Some nodes of a graph as a program of their own, in the form of an archive."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._export.serde import schema
from torch._export.serde import serialize as serde
from torch._ops import HigherOrderOperator
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree

from .._errors import UnsupportedError
from .._exported import Archive, as_json, pickled
from .._model import Model
from .nodes import Order, aten, inverse, is_strided, is_symbolic, memory_order, value_of
from .partition import Partition, Side


@dataclass(frozen=True)
class Operand:
    """An input of the program."""

    source: Any  # a node of the whole graph, or an expression of sizes
    value: Any
    order: Order = None  # in which the program takes a tensor's dimensions


def new_serializer() -> Any:
    """PyTorch's, made to describe each layout once: that is slow, and a model has few of them."""
    serializer: Any = serde.GraphModuleSerializer(None, [])
    layouts: dict[object, Any] = {}

    def serialize_tensor_output(name: str, tensor: Any) -> Any:
        numbers = (*tensor.shape, *tensor.stride(), tensor.storage_offset())
        key = tensor.dtype, tensor.device, *(n if type(n) is int else n.node.expr for n in numbers)
        if key not in layouts:
            layouts[key] = json.loads(as_json(serde.serialize_tensor_meta(tensor)))
        serializer.graph_state.tensor_values[name] = layouts[key]
        return schema.TensorArgument(name=name)

    serializer.serialize_tensor_output = serialize_tensor_output
    return serializer


class Excerpt:
    def __init__(
        self,
        whole: Partition,
        nodes: Sequence[Node],
        results: Mapping[Node, Order],
        orders: Mapping[Node, Order],
        constants: Mapping[Node, torch.Tensor],
    ) -> None:
        """`orders` has the layouts of inputs that may not be as they were traced."""
        self.whole, self.orders, self.constants = whole, orders, constants
        self.graph, self.copies = Graph(), dict[Any, Any]()
        self.operands: dict[Node, Operand] = {}  # by placeholder
        self.weights: dict[str, torch.Tensor] = {}
        self.keeps_layouts = any(map(is_strided, whole.sides))
        for node in nodes:
            self.repeat(node)
        outputs = [self.permuted(self.copies[node], order) for node, order in results.items()]
        self.add_hidden_symbols()
        self.graph.output(tuple(outputs))
        self.graph.owning_module = whole.module  # where the serialiser looks for subgraphs

    def repeat(self, node: Node) -> Node:
        copy = self.copies[node] = self.graph.node_copy(node, self.operand)
        copy.meta = {key: node.meta[key] for key in ("val", "stack_trace") if key in node.meta}
        if isinstance(node.target, HigherOrderOperator) and isinstance(value_of(node), list):
            copy.meta["val"] = tuple(value_of(node))  # the serialiser takes no list there
        return copy

    def operand(self, node: Node) -> Any:
        value = value_of(node)
        if isinstance(value, torch.SymInt | int) and not is_symbolic(value):
            return value if isinstance(value, int) else int(value.node.expr)
        key = value.node.expr if self.whole.sizes.tells(value) else node
        if key not in self.copies:
            is_repeated = self.whole.sides[node] == Side.EITHER
            self.copies[key] = self.repeat(node) if is_repeated else self.take(key, value)
        return self.copies[key]

    def placeholder(self, value: Any) -> Node:
        with self.graph.inserting_before(None):
            node = self.graph.placeholder(f"input_{len(self.operands) + len(self.weights)}")
        node.meta["val"] = value
        return node

    def take(self, source: Any, value: Any) -> Node:
        if source in self.constants:
            node = self.placeholder(value)
            self.weights[node.name] = self.constants[source]
            return node
        if isinstance(value, torch.SymFloat):  # a program takes no float that varies
            node = self.placeholder(torch.empty((), dtype=torch.float64, device="cpu"))
            self.operands[node] = Operand(source, value)
            return self.call(aten._local_scalar_dense.default, (node,), value)
        order = None if self.keeps_layouts else self.orders.get(source, memory_order(value))
        node = self.placeholder(value.permute(order) if order else value)
        self.operands[node] = Operand(source, value, order)
        return self.call(aten.permute.default, (node, inverse(order)), value) if order else node

    def call(self, target: Any, arguments: tuple[Any, ...], value: Any) -> Node:
        node = self.graph.call_function(target, arguments)
        node.meta["val"] = value
        return node

    def permuted(self, node: Node, order: Order) -> Node:
        if not order:
            return node
        return self.call(aten.permute.default, (node, list(order)), value_of(node).permute(order))

    def input_sizes(self) -> list[Any]:
        values = (each.value for each in self.operands.values())
        return [
            size for each in values for size in getattr(each, "shape", [each]) if is_symbolic(size)
        ]

    def add_hidden_symbols(self) -> None:
        """A size such as s0*s1 does not tell its symbols."""
        expressions = {size.node.expr for size in self.input_sizes()}
        hidden = {symbol for each in expressions for symbol in each.free_symbols} - expressions
        for symbol in sorted(hidden & self.whole.sizes.sources.keys(), key=str):
            self.take(symbol, self.whole.sizes.sources[symbol][2])

    def inputs(self) -> list[Operand]:
        placeholders = self.graph.find_nodes(op="placeholder")
        return [self.operands[node] for node in placeholders if node in self.operands]

    def input_spec(self, node: Node, argument: object) -> object:
        if node in self.operands:
            return {"user_input": {"arg": argument}}
        return {"parameter": {"arg": {"name": node.name}, "parameter_name": node.name}}

    def as_json(self) -> bytes:
        serializer = new_serializer()
        for node in self.graph.nodes:
            getattr(serializer, f"handle_{node.op}")(node)
        state = serializer.graph_state
        inputs = zip(self.graph.find_nodes(op="placeholder"), state.inputs, strict=True)
        ranges = {
            symbol: size.node.shape_env.var_to_range[symbol]
            for size in self.input_sizes()
            for symbol in sorted(size.node.expr.free_symbols, key=str)
        }
        trees: dict[str, Any] = {
            "in_spec": ((0,) * len(self.operands), {}),
            "out_spec": (0,) * len(state.outputs),
        }
        specs = {key: pytree.treespec_dumps(pytree.tree_structure(x)) for key, x in trees.items()}
        tables = "tensor_values", "sym_int_values", "sym_bool_values", "sym_float_values"
        module = {
            "graph": {key: getattr(state, key) for key in ("inputs", "outputs", "nodes", *tables)},
            "signature": {
                "input_specs": [self.input_spec(*each) for each in inputs],
                "output_specs": [{"user_output": {"arg": each}} for each in state.outputs],
            },
            "module_call_graph": [{"fqn": "", "signature": specs}],
        }
        return as_json(
            {
                "schema_version": {"major": schema.SCHEMA_VERSION[0]},
                "graph_module": module,
                "range_constraints": serde.serialize_range_constraints(ranges),
            }
        )

    def samples(self, examples: Mapping[Node, Any]) -> bytes:
        """To tune on: the graph's own inputs, and noise or zeroes in place of PyTorch's results."""

        def sample(operand: Operand) -> Any:
            value, given = operand.value, examples.get(operand.source)
            if not isinstance(value, torch.Tensor):
                hint = value.node.hint
                return hint if isinstance(hint, int) else torch.tensor(hint, dtype=torch.float64)
            if given is None:
                sizes = [n if isinstance(n, int) else n.node.hint or 1 for n in value.shape]
                given = torch.rand(sizes, generator=torch.Generator()).to(value.dtype)
            given = given.detach().to("cpu", copy=True)
            return given.permute(operand.order) if operand.order else given

        return pickled((tuple(map(sample, self.inputs())), {}))

    def program(self) -> bytes:
        try:
            return self.as_json()
        except Exception as error:
            raise UnsupportedError(f"PyTorch cannot serialise it: {error}") from error


def model_of(program: bytes, weights: Mapping[str, torch.Tensor], samples: bytes = b"") -> Model:
    archive = Archive()
    archive.add_program("model", program, weights, samples)
    return Model(archive.members)
