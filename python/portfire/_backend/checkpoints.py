"""Random numbers inside torch.utils.checkpoint.

PyTorch draws them again in the backward pass, from a saved state of its own generator, which
Portfire's kernels do not use. So they are saved instead: for dropout, just the mask.
"""

import torch
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from .nodes import aten, is_item, is_random, value_of


def is_recomputed(node: Node) -> bool:
    policies = CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE
    return node.meta.get("recompute") in policies


def apply_mask_apart(dropout: Node) -> None:
    """Makes the result a product with the mask, which the backward pass can compute again."""
    items = {item.args[1]: item for item in dropout.users}
    operand, probability, is_training = dropout.args
    if len(items) < 2 or is_training is False or not isinstance(probability, float):
        return
    result, graph = items[0], dropout.graph
    dropout.append(items[1])
    with graph.inserting_before(result):
        masked = graph.call_function(aten.mul.Tensor, (operand, items[1]))
        scale = 1 / (1 - probability) if probability < 1 else 0.0
        scaled = graph.call_function(aten.mul.Tensor, (masked, scale))
    masked.meta = result.meta | {"val": torch.empty_like(value_of(result))}
    scaled.meta = result.meta
    result.replace_all_uses_with(scaled)
    graph.erase_node(result)


def save_random_numbers(joint: GraphModule) -> None:
    for node in [each for each in joint.graph.nodes if is_random(each) and is_recomputed(each)]:
        if node.target is aten.native_dropout.default:
            apply_mask_apart(node)
        for each in (node, *filter(is_item, node.users)):
            each.meta.pop("recompute", None)
