"""Where PyTorch's tracer differs from eager in some releases, such as 2.10.

The tracer always expands the two margin losses, by rules that count a row's padding as labels, and
give a gradient where the margin is exactly met. It also drops the checks of linear algebra.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch._decomp import decompositions as pytorchs
from torch._higher_order_ops import effects

from .nodes import aten

NONE, MEAN = 0, 1  # reductions


def as_rows(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == 2 else tensor.reshape(1, -1)


def reduced(losses: Tensor, reduction: int, is_batch: bool) -> Tensor:
    if reduction == NONE:
        return losses if is_batch else losses[0]
    return losses.mean() if reduction == MEAN else losses.sum()


def multi_margin_loss(
    scores: Tensor,
    target: Tensor,
    p: float = 1,
    margin: float = 1,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    checked = pytorchs.multi_margin_loss(scores, target, p, margin, weight, reduction)
    rows, labels = as_rows(scores), target.reshape(-1, 1)
    excess = margin - rows.gather(1, labels) + rows
    is_other = torch.arange(rows.shape[1], device=rows.device) != labels
    terms = torch.where((excess > 0) & is_other, excess, 0) ** int(p)
    terms = terms if weight is None else terms * weight[labels]
    return reduced(terms.mean(1), reduction, True).reshape(checked.shape)


def multilabel_margin_loss(scores: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    _, is_target = pytorchs.multilabel_margin_loss_forward(scores, target, reduction)
    rows, labels = as_rows(scores), as_rows(target)
    is_label = (labels < 0).cumsum(1) == 0
    excess = 1 - rows.gather(1, labels * is_label)[:, :, None] + rows[:, None]
    counts = is_label[:, :, None] & (as_rows(is_target) == 0)[:, None] & (excess > 0)
    losses = torch.where(counts, excess, 0).sum((1, 2)) / rows.shape[1]
    return reduced(losses, reduction, scores.ndim > 1), is_target


RULES = {
    aten.multi_margin_loss.default: multi_margin_loss,
    aten.multilabel_margin_loss_forward.default: multilabel_margin_loss,
}


@contextmanager
def correcting_tracer() -> Iterator[None]:
    with ExitStack() as stack:
        for op, rule in RULES.items():
            stack.callback(op._dispatch_cache.clear)
            op._dispatch_cache.clear()
            stack.enter_context(
                mock.patch.dict(op.py_kernels, {torch._C.DispatchKey.Autograd: rule})
            )
        check = aten._linalg_check_errors.default
        if torch.__version__ >= "2.10" and not effects._get_effect(check):
            stack.callback(
                effects._register_effectful_op(check, effects._EffectType.ORDERED).destroy
            )
        yield
