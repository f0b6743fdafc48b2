"""Decompositions for the operators that Portfire lacks."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, decomposition_table

from .._library import LIST_OPERATORS, Handle, decode, library


def supported_operators() -> set[str]:
    c = library()
    text = Handle(c.pf_text_free, c.pf_list, LIST_OPERATORS, None)
    return {line.split()[0] for line in decode(ctypes.string_at(text._as_parameter_)).splitlines()}


def attention_gradients(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    _logsumexp: Tensor,
    _dropout: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    """Of the CPU's fused attention, which has no dropout. PyTorch has no decomposition of it."""
    heads, wide = key.shape[1], torch.promote_types(query.dtype, torch.float32)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    g, q, out = gradient.to(wide), query.to(wide), result.to(wide)
    k, v = (x.to(wide).repeat_interleave(query.shape[1] // heads, 1) for x in (key, value))
    scores = q @ k.mT * scale + (0 if attn_mask is None else attn_mask)
    if is_causal:
        rows, columns = (torch.arange(n, device=q.device) for n in scores.shape[-2:])
        scores = scores.masked_fill(columns > rows[:, None], -torch.inf)
    weights = torch.ops.aten._safe_softmax.default(scores, -1)
    of_scores = weights * (g @ v.mT - (g * out).sum(-1, keepdim=True)) * scale
    shared = (x.unflatten(1, (heads, -1)).sum(2) for x in (of_scores.mT @ q, weights.mT @ g))
    return tuple(x.to(query.dtype) for x in (of_scores @ k, *shared))


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Those to Core ATen, and those of gradients. The others lead to operators outside ATen."""
    gradients = {op: rule for op, rule in decomposition_table.items() if "_backward" in str(op)}
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    gradients[attention] = attention_gradients
    supported = supported_operators()
    return {
        op: rule
        for op, rule in (gradients | dict(core_aten_decompositions())).items()
        if isinstance(op, torch._ops.OpOverload)
        and str(op) not in supported
        and not op._schema.is_mutable
    }
