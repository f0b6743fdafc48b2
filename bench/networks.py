"""Networks of kinds that torchvision and Transformers lack, in their usual small forms."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def normed_convolution(
    inputs: int, outputs: int, activation: nn.Module, size: int = 3, stride: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation)


class UNet(nn.Module):
    """Segments an image: pools on the way down, and transposed convolutions on the way up."""

    def __init__(self, widths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        narrowing = list(pairwise(reversed(widths)))
        self.down = nn.ModuleList(self.block(a, b) for a, b in pairwise((3, *widths)))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in narrowing)
        self.up = nn.ModuleList(self.block(2 * b, b) for _, b in narrowing)
        self.head = nn.Conv2d(widths[0], classes, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(
            normed_convolution(inputs, outputs, nn.ReLU()),
            normed_convolution(outputs, outputs, nn.ReLU()),
        )

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            x = block(functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for widen, block, skip in zip(self.widen, self.up, skips[-2::-1], strict=True):
            x = widen(x)
            if x.shape != skip.shape:
                x = functional.interpolate(x, skip.shape[2:], mode="bilinear")
            x = block(torch.cat([skip, x], 1))
        scores: Tensor = self.head(x)
        return scores


class TimedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(8, n), nn.SiLU(), nn.Conv2d(n, outputs, 3, padding=1))
            for n in (inputs, outputs)
        )
        self.time = nn.Linear(128, outputs)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        y: Tensor = self.second(self.first(x) + self.time(time)[..., None, None]) + self.skip(x)
        return y


class Denoiser(nn.Module):
    """One step of a diffusion model: group norms, attention in the middle, nearest resizing."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        deepest = widths[-1]
        self.stem = nn.Conv2d(4, widths[0], 3, padding=1)
        self.down = nn.ModuleList(TimedBlock(a, b) for a, b in pairwise(widths))
        self.shrink = nn.ModuleList(nn.Conv2d(n, n, 3, 2, 1) for n in widths[1:])
        self.attention = nn.MultiheadAttention(deepest, 4, batch_first=True)
        self.up = nn.ModuleList(TimedBlock(2 * a, b) for a, b in pairwise(reversed(widths)))
        self.head = nn.Conv2d(widths[0], 4, 3, padding=1)

    def forward(self, x: Tensor, step: Tensor) -> Tensor:
        angles = step[:, None] * torch.exp(torch.arange(64, device=x.device) / -7).to(x.dtype)
        time = torch.cat([angles.sin(), angles.cos()], 1)
        x, skips = self.stem(x), []
        for block, shrink in zip(self.down, self.shrink, strict=True):
            skips.append(block(x, time))
            x = shrink(skips[-1])
        tokens = x.flatten(2).transpose(1, 2)
        mixed = self.attention(tokens, tokens, tokens, need_weights=False)[0]
        x = x + mixed.transpose(1, 2).reshape(x.shape)
        for block in self.up:
            x = block(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], 1), time)
        noise: Tensor = self.head(x)
        return noise


class PartialBlock(nn.Module):
    """Half of the channels go through a bottleneck, and all stages of them are joined."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = normed_convolution(inputs, outputs, nn.SiLU(), 1)
        self.inner = nn.Sequential(*(normed_convolution(half, half, nn.SiLU()) for _ in range(2)))
        self.leave = normed_convolution(3 * half, outputs, nn.SiLU(), 1)

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = self.enter(x).chunk(2, 1)
        y: Tensor = self.leave(torch.cat([kept, changed, changed + self.inner(changed)], 1))
        return y


class Detector(nn.Module):
    """In the manner of YOLO: a pyramid of pools, and boxes with classes at three scales."""

    def __init__(self, widths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        self.stem = normed_convolution(3, widths[0], nn.SiLU(), stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(normed_convolution(a, b, nn.SiLU(), stride=2), PartialBlock(b, b))
            for a, b in pairwise(widths)
        )
        self.pyramid = normed_convolution(4 * widths[-1], widths[-1], nn.SiLU(), 1)
        scales = widths[:-4:-1]
        self.necks = nn.ModuleList(PartialBlock(a + b, b) for a, b in pairwise(scales))
        self.heads = nn.ModuleList(nn.Conv2d(n, 5 + classes, 1) for n in scales)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        pools = [maps.pop()]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        scales = [self.pyramid(torch.cat(pools, 1))]
        for neck in self.necks:
            larger = functional.interpolate(scales[-1], scale_factor=2)
            scales.append(neck(torch.cat([larger, maps.pop()], 1)))
        boxes = (head(each).flatten(2) for head, each in zip(self.heads, scales, strict=True))
        return torch.cat(list(boxes), 2).sigmoid()


class Vocoder(nn.Module):
    """In the manner of HiFi-GAN: transposed convolutions, then dilated residual ones."""

    def __init__(self, width: int, strides: tuple[int, ...]) -> None:
        super().__init__()
        self.stem = nn.Conv1d(80, width, 7, padding=3)
        self.widen, self.residuals = nn.ModuleList(), nn.ModuleList()
        for stride in strides:
            self.widen.append(nn.ConvTranspose1d(width, width // 2, 2 * stride + 1, stride, 3))
            width //= 2
            for size, dilation in (3, 1), (7, 3):
                padding = size // 2 * dilation
                self.residuals.append(nn.Conv1d(width, width, size, 1, padding, dilation))
        self.head = nn.Conv1d(width, 1, 7, padding=3)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for level, widen in enumerate(self.widen):
            x = widen(functional.leaky_relu(x, 0.1))
            for place in 2 * level, 2 * level + 1:
                x = x + self.residuals[place](functional.leaky_relu(x, 0.1))
        return torch.tanh(self.head(x))


class Tagger(nn.Module):
    """A recurrent layer between an embedding and a score for each tag."""

    def __init__(self, words: int, layer: nn.RNNBase, tags: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, layer.input_size)
        self.layer = layer
        self.head = nn.Linear(layer.hidden_size * (1 + layer.bidirectional), tags)

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.log_softmax(self.head(self.layer(self.embedding(tokens))[0]), -1)
