"""Exports a model with two custom operators, whose kernels are in kernels.c.

python examples/operator/spiking.py model.pt2
"""

import sys

import torch
from torch import Tensor, nn


@torch.library.custom_op("example::snake", mutates_args=())
def snake(x: Tensor, frequency: Tensor, strength: float = 1.0) -> Tensor:
    return x + strength * torch.sin(frequency * x) ** 2 / frequency


@torch.library.custom_op("example::leaky_spikes", mutates_args=())
def leaky_spikes(current: Tensor, leak: float) -> tuple[Tensor, Tensor]:
    """When each neuron fires, and the charge that it is left with."""
    charge, spikes = torch.zeros_like(current[..., 0]), []
    for step in current.unbind(-1):
        charge = charge * leak + step
        spikes.append(charge > 1)
        charge = charge.masked_fill(spikes[-1], 0)
    return torch.stack(spikes, -1), charge


# Export records the results' types from these, and Portfire reads them from the archive.
snake.register_fake(lambda x, frequency, strength=1.0: torch.empty_like(x))
leaky_spikes.register_fake(
    lambda x, leak: (torch.empty_like(x, dtype=torch.bool), torch.empty_like(x[..., 0]))
)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(8, 4)
        self.frequency = nn.Parameter(torch.rand(4) + 0.5)

    def forward(self, signal: Tensor) -> tuple[Tensor, Tensor]:
        spikes, charge = leaky_spikes(snake(self.linear(signal), self.frequency).T, 0.9)
        return spikes.sum(-1), charge


if __name__ == "__main__":
    length = {0: torch.export.Dim("length")}
    exported = torch.export.export(Network(), (torch.randn(50, 8),), dynamic_shapes=(length,))
    torch.export.save(exported, sys.argv[1])
