"""A Llama-style decoder of which each rank holds one share. With one rank, it is the whole model.

The heads of attention, the width of the feed-forward layers and the vocabulary are divided among
the ranks. Only the weights of the norms are on all of them.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

# What torch.distributed's functions become in an export. Called directly they need no process
# group, so one process can export every rank's share.
collectives = torch.ops._c10d_functional
WORLD = "0"


@dataclass(frozen=True)
class Config:
    vocabulary: int = 32000
    width: int = 512
    hidden: int = 1408
    layers: int = 8
    heads: int = 8
    key_heads: int = 4


@dataclass(frozen=True)
class Place:
    rank: int = 0
    ranks: int = 1

    def sum(self, x: Tensor) -> Tensor:
        """Of what each rank has computed from its share."""
        if self.ranks > 1:
            x = collectives.wait_tensor(collectives.all_reduce(x, "sum", WORLD))
        return x

    def join(self, x: Tensor) -> Tensor:
        """The ranks' vectors, one after another."""
        if self.ranks > 1:
            x = collectives.wait_tensor(collectives.all_gather_into_tensor(x, self.ranks, WORLD))
        return x


def with_positions(x: Tensor) -> Tensor:
    """Rotary embedding of [heads, tokens, features]."""
    half = x.shape[-1] // 2
    angles = torch.arange(x.shape[1])[:, None] * 10000 ** (torch.arange(half) / -half)
    real, imaginary = x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([real * cos - imaginary * sin, imaginary * cos + real * sin], -1)


class Block(nn.Module):
    def __init__(self, config: Config, place: Place) -> None:
        super().__init__()
        self.place, self.features = place, config.width // config.heads
        width, hidden = config.width, config.hidden // place.ranks
        queries = config.heads // place.ranks * self.features
        keys = config.key_heads // place.ranks * self.features
        self.attention_norm, self.feed_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.query, self.key, self.value, self.gate, self.up = (
            nn.Linear(width, share, bias=False) for share in (queries, keys, keys, hidden, hidden)
        )
        self.mix, self.down = (nn.Linear(share, width, bias=False) for share in (queries, hidden))

    def attend(self, x: Tensor) -> Tensor:
        query, key, value = (
            project(x).unflatten(1, (-1, self.features)).transpose(0, 1)
            for project in (self.query, self.key, self.value)
        )
        heads = functional.scaled_dot_product_attention(
            with_positions(query), with_positions(key), value, is_causal=True, enable_gqa=True
        )
        return heads.transpose(0, 1).flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.place.sum(self.mix(self.attend(self.attention_norm(x))))
        y = self.feed_norm(x)
        return x + self.place.sum(self.down(functional.silu(self.gate(y)) * self.up(y)))


class Llama(nn.Module):
    """Takes tokens, and gives the logits of the next one."""

    def __init__(self, config: Config, place: Place) -> None:
        super().__init__()
        self.place, self.words = place, config.vocabulary // place.ranks
        self.embed = nn.Embedding(self.words, config.width)
        self.blocks = nn.Sequential(*(Block(config, place) for _ in range(config.layers)))
        self.norm = nn.RMSNorm(config.width)
        self.unembed = nn.Linear(config.width, self.words, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        is_own = tokens // self.words == self.place.rank
        x = self.place.sum(self.embed(tokens % self.words) * is_own[:, None])
        return self.place.join(self.unembed(self.norm(self.blocks(x)[-1])))


def share_of(whole: Llama, config: Config, place: Place) -> Llama:
    """Cuts each weight along the dimension in which the share is smaller."""
    share = Llama(config, place)
    for own, weight in zip(share.parameters(), whole.parameters(), strict=True):
        part = weight.detach()
        for dim, size in enumerate(own.shape):
            if size < weight.shape[dim]:
                part = part.narrow(dim, place.rank * size, size)
        own.detach().copy_(part)
    return share
