"""flex_attention, which torch.export.save cannot write, spelled out in ATen.

The compiler makes one attention kernel of the two products and whatever lies between them.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

Modifier = Callable[..., torch.Tensor]


def for_each_score(function: Modifier, takes_score: bool, captured: Sequence[Any]) -> Modifier:
    """From a function of one batch, head, query and key position to one of all of them."""

    def bound(*operands: torch.Tensor) -> torch.Tensor:
        return function(*operands, *captured)

    mapped: Modifier = bound
    for dim in reversed(range(4)):
        positions = (0 if each == dim else None for each in range(4))
        mapped = torch.vmap(mapped, (*[0] * takes_score, *positions))
    return mapped


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: Modifier,
    block_mask: Sequence[Any],
    scale: float,
    _kernel_options: object,
    score_captured: Sequence[Any] = (),
    mask_captured: Sequence[Any] = (),
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """As in eager, the mask's function decides, and its table of blocks is not read."""
    wide = torch.promote_types(query.dtype, torch.float32)
    key, value = (x.repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
    scores = query.to(wide) @ key.to(wide).transpose(-2, -1) * scale
    positions = [torch.arange(size, device=scores.device) for size in scores.shape]
    with TransformGetItemToIndex():
        visible = for_each_score(block_mask[-1], False, mask_captured)(*positions)
        scores = for_each_score(score_mod, True, score_captured)(scores, *positions)
    scores = scores.to(wide).masked_fill(~visible, -math.inf)
    result = torch.ops.aten._safe_softmax(scores, -1).to(value.dtype) @ value
    return result, scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2)


def flex_calls(root: GraphModule) -> list[Node]:
    graphs = (each.graph for each in root.modules() if isinstance(each, GraphModule))
    nodes = (node for graph in graphs for node in graph.nodes if node.op == "call_function")
    return [node for node in nodes if node.target is torch.ops.higher_order.flex_attention]


def spell_out_flex_attention(module: GraphModule) -> None:
    """For one of Dynamo's graphs, which is yet to be traced."""
    for call in flex_calls(module):
        call.target = attend
        cast(GraphModule, call.graph.owning_module).recompile()


def inline(call: Node) -> None:
    graph, module = call.graph, call.graph.owning_module
    operands = [each for each in call.all_input_nodes if each.op != "get_attr"]

    def on_values(*values: Any) -> Any:
        given = dict(zip(operands, values, strict=True))
        args: Any = map_arg(call.args, lambda x: given.get(x, getattr(module, str(x.target), None)))
        return attend(*args)

    examples = [each.meta["val"] for each in operands]
    fake_mode = detect_fake_mode(examples)
    assert fake_mode
    # Without the Python dispatcher, sizes that vary would be fixed.
    with fake_mode, enable_python_dispatcher():
        traced = make_fx(on_values)(*examples).graph
    copies = dict(zip(traced.find_nodes(op="placeholder"), operands, strict=True))
    with graph.inserting_before(call):
        results: Any = graph.graph_copy(traced, copies)
    for copy in set(copies.values()) - set(operands):
        copy.meta = {**call.meta, **copy.meta}
    for user in list(call.users):
        assert user.target is operator.getitem
        result = results[user.args[1]]
        user.replace_all_uses_with(result)
        graph.erase_node(user)
        result.name = user.name  # the signature may name it
    graph.erase_node(call)


def without_flex_attention(exported: ExportedProgram) -> ExportedProgram:
    """Leaves its argument as it is."""
    if not flex_calls(exported.graph_module):
        return exported
    exported = exported.run_decompositions({})  # a copy, in which no vmap is left
    for call in flex_calls(exported.graph_module):
        inline(call)
    exported.graph.eliminate_dead_code()
    exported.graph_module.delete_all_unused_submodules()
    exported.graph_module.recompile()
    return exported
