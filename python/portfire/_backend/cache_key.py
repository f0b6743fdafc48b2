"""Which of Dynamo's graphs may be cached, and what their key needs beyond AOTAutograd's own.

AOTAutograd's key covers the graph's code, its inputs' types, and PyTorch's sources and settings.
"""

import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache, check_node_safe
from torch.fx import GraphModule, Node

from .decompositions import supported_operators
from .settings import Settings

BUILT_IN_PACKAGES = {"torch", "builtins", "math", "_operator"}
PLAIN_INPUTS = torch.Tensor, torch.nn.Parameter, torch.SymInt


def graphs_of(module: GraphModule) -> list[GraphModule]:
    return [each for each in module.modules() if isinstance(each, GraphModule)]


def is_pytorchs_or_pythons(function: object) -> bool:
    """Any other function, or custom operator, can change while its name stays."""
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(function).startswith(("aten.", "prims."))
    if isinstance(function, FunctionType):
        return function.__code__.co_filename.startswith(torch.__path__[0] + os.sep)
    owner = getattr(function, "__objclass__", function)
    return str(getattr(owner, "__module__", "")).partition(".")[0] in BUILT_IN_PACKAGES


def calls_a_replacement(function: object, seen: set[object]) -> bool:
    """Whether a function that PyTorch wrote in Python may reach one that a user has replaced."""
    if not isinstance(function, FunctionType) or function in seen:
        return False
    seen.add(function)
    spaces = function.__globals__, vars(torch), vars(torch.nn.functional), vars(torch.Tensor)
    callees = [space.get(name) for name in function.__code__.co_names for space in spaces]
    return any(
        not is_pytorchs_or_pythons(each) or calls_a_replacement(each, seen)
        for each in callees
        if callable(each) and not isinstance(each, type)
    )


def is_described_by_code(node: Node, owner: GraphModule) -> bool:
    """Whether the node's line of code tells all that tracing it depends on."""
    target: Any = node.target
    if node.op in ("get_attr", "call_module"):
        return isinstance(getattr(owner, target, None), GraphModule)
    if node.op in ("call_method", "call_function"):
        function = getattr(torch.Tensor, target, None) if node.op == "call_method" else target
        dispatchers: set[object] = {torch.overrides.handle_torch_function}  # only for subclasses
        if not is_pytorchs_or_pythons(function) or calls_a_replacement(function, dispatchers):
            return False
    try:
        check_node_safe(node)
    except BypassAOTAutogradCache:
        return False
    return True


def is_cacheable(module: GraphModule, inputs: Sequence[Any]) -> bool:
    return all(
        type(x) in PLAIN_INPUTS and getattr(x, "layout", torch.strided) == torch.strided
        for x in inputs
    ) and all(
        is_described_by_code(node, graph)
        for graph in graphs_of(module)
        for node in graph.graph.nodes
    )


def storage_groups(inputs: Sequence[Any]) -> list[int]:
    """For each input, the position of the first one that has the same storage."""
    first: dict[int, int] = {}
    return [
        first.setdefault(x.untyped_storage()._cdata, k) if isinstance(x, torch.Tensor) else k
        for k, x in enumerate(inputs)
    ]


@functools.cache
def package_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(each.read_bytes() for each in sources)).hexdigest()


def layout_of(node: Node) -> object:
    value = node.meta.get("example_value")
    if not isinstance(value, torch.Tensor):
        return value
    memory = value.shape, value.stride(), value.storage_offset(), value._is_view()
    return memory, value.requires_grad, value.is_leaf, type(value)


def global_state() -> object:
    devices = "cpu", "cuda"
    return (
        [(torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in devices],
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.is_inference_mode_enabled(),
        torch.nn.attention._cur_sdpa_kernel_backends(),
        torch.backends.mkldnn.enabled,
    )


def key_tag(module: GraphModule, inputs: Sequence[Any], settings: Settings, shapes: Any) -> str:
    """`shapes` is the ShapeEnv. Tracing takes what it knows of sizes for granted."""
    options = {key: value for key, value in settings.options.items() if key != "device"}
    facts = (
        torch.compiler.config.cache_key_tag,
        package_digest(),
        # An entry's programs are compiled anew, so nothing else about the library matters.
        sorted(supported_operators()),
        settings.device.name,
        sorted(options.items()),
        global_state(),
        list(map(layout_of, module.graph.find_nodes(op="placeholder"))),
        storage_groups(inputs),
        sorted(map(str, shapes.var_to_range.items())),
        sorted(map(str, shapes.replacements.items())),
        sorted(str(guard.expr) for guard in shapes.guards),
        # Errors and notices name source lines.
        [node.meta.get("stack_trace") for each in graphs_of(module) for node in each.graph.nodes],
    )
    return hashlib.sha256(repr(facts).encode(errors="replace")).hexdigest()
