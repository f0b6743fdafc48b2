"""What traced linear algebra assumes about PyTorch's own kernels."""

import functools
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from .nodes import aten, value_of

# The operators that give LU factors and then pivots for their gradients, and at which position.
FACTORS_AT = {
    aten._linalg_solve_ex.default: 1,
    aten._linalg_det.default: 1,
    aten._linalg_slogdet.default: 2,
}


def unwrap_checks(module: GraphModule) -> None:
    """AOTAutograd passes a token through the checks for failure, only to keep them in order."""
    for node in list(module.graph.nodes):
        is_wrapper = node.target is torch.ops.higher_order.with_effects
        if is_wrapper and node.args[1] is aten._linalg_check_errors.default:
            token, node.target, node.args = node.args[0], node.args[1], node.args[2:]
            node.meta["val"] = None
            for item in list(node.users):
                item.replace_all_uses_with(token if item.args[1] == 0 else None)
                module.graph.erase_node(item)


@functools.cache
def factorises_transpose(op: Any) -> bool:
    """Some releases do so for a real, contiguous matrix, and their gradients count on it."""
    with _disable_current_modes():
        matrix = torch.tensor([[4.0, 1], [2, 3]], dtype=torch.float64, device="cpu")
        results = op(matrix, matrix) if op is aten._linalg_solve_ex.default else op(matrix)
        return bool(results[FACTORS_AT[op]][0, 1] == 2)


def match_factors(module: GraphModule) -> None:
    """Gives a backward graph the factors that it expects. Portfire's are the matrix's own."""

    def call(op: Any, operand: Node, *rest: int) -> Node:
        made = module.graph.call_function(op, (operand, *rest))
        made.meta["val"] = op(value_of(operand), *rest)
        return made

    for node in [each for each in module.graph.nodes if each.target in FACTORS_AT]:
        first, matrix = FACTORS_AT[node.target], node.args[0]
        items = [item for item in node.users if item.args[1] in (first, first + 1) and item.users]
        may_transpose = items and value_of(matrix).is_contiguous()
        if (
            may_transpose
            and not value_of(matrix).is_complex()
            and factorises_transpose(node.target)
        ):
            with module.graph.inserting_before(node):
                transposed = call(aten.transpose.int, matrix, -2, -1)
                factors = call(aten.linalg_lu_factor_ex.default, transposed)
            for item in items:
                item.args = factors, item.args[1] - first
