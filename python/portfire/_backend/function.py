"""An FX graph as Python source, which pickles without the tracer's fake tensors."""

import functools
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from torch.fx import Graph, GraphModule


class Function:
    def __init__(self, graph: Graph, root: GraphModule) -> None:
        """`root` has the constants and subgraphs that the graph names."""
        code = graph.python_code("self")
        self.source, self.globals = code.src, code.globals
        self.attributes: dict[str, Any] = {}
        for name in (str(node.target) for node in graph.find_nodes(op="get_attr")):
            value = operator.attrgetter(name)(root)
            is_graph = isinstance(value, GraphModule)
            self.attributes[name] = Function(value.graph, value) if is_graph else value

    @functools.cached_property
    def call(self) -> Callable[..., Any]:
        names = dict(self.globals)
        exec(compile(self.source, "<graph>", "exec"), names)
        return functools.partial(names["forward"], SimpleNamespace(**self.attributes))

    def __call__(self, *inputs: Any) -> Any:
        return self.call(*inputs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "call"}
