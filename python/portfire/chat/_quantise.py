"""Weight-only quantisation, written in plain PyTorch: the compiler recognises and packs it."""

import math
from typing import Any

import torch
from torch import Tensor, nn

GROUP = 32
BITS = {"int8": 8, "int4": 4}


def quantise_rows(matrix: Tensor, bits: int, scale_dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Codes of shape [rows, groups, group size], and a scale for each group."""
    groups = matrix.float().reshape(len(matrix), -1, math.gcd(matrix.shape[1], GROUP))
    least = -(2 ** (bits - 1))

    def codes_for(scales: Tensor) -> Tensor:
        return (groups / scales.where(scales != 0, 1)).round_().clamp_(least, -least - 1)

    # The element of the greatest magnitude gets the one code that has no opposite.
    low, high = groups.aminmax(dim=2, keepdim=True)
    codes = codes_for(high.where(high > -low, low) / least)
    fitted = (codes * groups).sum(2, True) / codes.square().sum(2, True).clamp_(min=1)
    scales = fitted.to(scale_dtype)
    return codes_for(scales.float()).to(torch.int8), scales


class QuantisedWeight:
    """Mixed into a layer's class, so that the layer's own code reads the weight as before."""

    codes: Tensor
    scales: Tensor
    weight_dtype: torch.dtype
    is_transposed: bool

    @property
    def weight(self) -> Tensor:
        matrix = (self.codes.to(self.weight_dtype) * self.scales.to(self.weight_dtype)).flatten(1)
        return matrix.T if self.is_transposed else matrix


def quantise(model: nn.Module, precision: str, dtype: torch.dtype) -> None:
    """Changes the linear layers and embeddings in place. They then compute in `dtype`."""
    scale_dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float16
    layers: list[Any] = [
        each
        for each in model.modules()
        if isinstance(each, nn.Linear | nn.Embedding) or type(each).__name__ == "Conv1D"
    ]
    made: dict[int, tuple[Tensor, Tensor]] = {}  # so that tied weights stay tied
    for layer, key in [(each, id(each.weight)) for each in layers]:
        is_transposed = not isinstance(layer, nn.Linear | nn.Embedding)
        matrix = layer.weight.detach().T if is_transposed else layer.weight.detach()
        if matrix.shape[1] % 8:
            continue
        if key not in made:
            parts = [
                quantise_rows(rows, BITS[precision], scale_dtype) for rows in matrix.split(256)
            ]
            made[key] = torch.cat([p[0] for p in parts]), torch.cat([p[1] for p in parts])
        del layer.weight
        layer.__class__ = type(type(layer).__name__, (QuantisedWeight, type(layer)), {})
        layer.codes, layer.scales = map(nn.Buffer, made[key])
        layer.weight_dtype, layer.is_transposed = dtype, is_transposed
