"""A Llama decoder that takes one token a call, and keeps keys and values in a static cache.

Its parameters have the names that Hugging Face's checkpoints use.
"""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Config:
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    rms_norm_eps: float
    rope_theta: float
    cache_length: int = 256

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, groups = config.hidden_size, config.num_key_value_heads
        self.q_proj = nn.Linear(width, width, bias=False)
        self.k_proj = nn.Linear(width, groups * config.head_size, bias=False)
        self.v_proj = nn.Linear(width, groups * config.head_size, bias=False)
        self.o_proj = nn.Linear(width, width, bias=False)
        shape = 1, groups, config.cache_length, config.head_size
        self.key_cache = nn.Buffer(torch.zeros(shape), persistent=False)
        self.value_cache = nn.Buffer(torch.zeros(shape), persistent=False)

    def forward(self, x: Tensor, position: Tensor, angles: Tensor, visible: Tensor) -> Tensor:
        # The heads that share their keys take the place of a sequence of queries.
        heads = 1, self.key_cache.shape[1], -1, self.key_cache.shape[3]
        queries = rotate(self.q_proj(x).view(heads), angles)
        self.key_cache.index_copy_(2, position, rotate(self.k_proj(x).view(heads), angles))
        self.value_cache.index_copy_(2, position, self.v_proj(x).view(heads))
        mixed = functional.scaled_dot_product_attention(
            queries, self.key_cache, self.value_cache, visible
        )
        projected: Tensor = self.o_proj(mixed.reshape(x.shape))
        return projected


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        projected: Tensor = self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))
        return projected


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = FeedForward(config)

    def forward(self, x: Tensor, position: Tensor, angles: Tensor, visible: Tensor) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), position, angles, visible)
        return torch.add(x, self.mlp(self.post_attention_layernorm(x)))


class Decoder(nn.Module):
    """Takes a token and its position, both of shape [1], and gives the likeliest next token."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        exponents = torch.arange(0, config.head_size, 2) / config.head_size
        self.frequencies = nn.Buffer((1 / config.rope_theta**exponents).repeat(2), persistent=False)

    def forward(self, token: Tensor, position: Tensor) -> Tensor:
        angles = position * self.frequencies
        visible = torch.arange(self.config.cache_length)[None] <= position
        x = self.embed_tokens(token)
        for layer in self.layers:
            x = layer(x, position, angles, visible)
        return functional.linear(self.norm(x), self.embed_tokens.weight).argmax(-1)


def save(folder: Path, decoder: Decoder, prompt: list[int], pieces: list[bytes], end: int) -> None:
    """Writes what generate.c reads. `pieces` has each token's text, and `end` stops an answer."""
    sample = torch.tensor([0]), torch.tensor([0])
    torch.export.save(torch.export.export(decoder.eval(), sample), folder / "decoder.pt2")
    words = {
        "prompt": torch.tensor(prompt),
        "end": torch.tensor(end),
        "text": torch.tensor(list(b"".join(pieces)), dtype=torch.uint8),
        "starts": torch.tensor([0, *map(len, pieces)]).cumsum(0),
    }
    save_file(words, folder / "words.safetensors")
