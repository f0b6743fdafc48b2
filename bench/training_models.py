"""Models to train, each with its loss and one batch. They need PyTorch alone."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

import networks

Built = tuple[nn.Module, tuple[Tensor, Tensor]]


class WithLoss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.model(x), labels)


def normed(before: int, after: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


class ResidualBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(
            normed(before, after, 3, stride), nn.ReLU(), normed(after, after, 3)
        )
        self.shortcut = normed(before, after, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.body(x) + self.shortcut(x))


def resnet18() -> Built:
    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    stem = normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 100)
    model = nn.Sequential(*stem, *map(ResidualBlock, widths, widths[1:]), *head)
    return WithLoss(model), (torch.randn(8, 3, 96, 96), torch.randint(100, (8,)))


class DecoderBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.widen = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh")
        )
        self.narrow = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.project(x).unflatten(2, (3 * self.heads, -1)).transpose(1, 2).chunk(3, 1)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(mixed.transpose(1, 2).flatten(2))
        result: Tensor = x + self.narrow(self.widen(x))
        return result


class GPT2(nn.Module):
    def __init__(self, words: int, length: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.words = nn.Parameter(0.02 * torch.randn(words, width))
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        blocks = (DecoderBlock(width, heads) for _ in range(layers))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(width))

    def forward(self, tokens: Tensor) -> Tensor:
        x = functional.embedding(tokens, self.words) + self.positions
        return functional.linear(self.body(x), self.words).flatten(0, 1)


def gpt2() -> Built:
    tokens = torch.randint(4096, (4, 129))
    model = GPT2(words=4096, length=128, width=256, heads=4, layers=4)
    return WithLoss(model), (tokens[:, :-1].contiguous(), tokens[:, 1:].flatten())


def unet() -> Built:
    pictures = torch.randn(4, 3, 64, 64)
    return WithLoss(networks.UNet((16, 32, 64, 128), classes=3)), (pictures, pictures.argmax(1))


MODELS: dict[str, Callable[[], Built]] = {"resnet18": resnet18, "gpt2": gpt2, "unet": unet}
