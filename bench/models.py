"""The models to time: public architectures at their published sizes, with random weights."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import networks

Built = tuple[nn.Module, tuple[Tensor, ...]]
# Far larger than the caches of a CPU.
POINTWISE_SHAPE = 8192, 4096


def first_of(results: Any) -> Any:
    return next(iter(results.values() if isinstance(results, dict) else results))


class Answer(nn.Module):
    """Gives a model's first result alone, in float32, so that every contender's can be compared."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Tensor:
        results = self.model(*inputs)
        first: Tensor = results if isinstance(results, Tensor) else first_of(results)
        return first.float()


class Ranker(nn.Module):
    """Scores rows as recommenders do: a small tower for each feature, then layers over them all."""

    def __init__(self, towers: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.towers = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 64), nn.Tanh(), nn.Linear(64, 16))
            for _ in range(towers)
        )
        self.top = nn.Sequential(nn.Linear(16 * towers, 256), nn.ReLU(), nn.Linear(256, 1))

    def forward(self, rows: Tensor) -> Tensor:
        features = zip(self.towers, torch.split(rows, self.width, dim=1), strict=True)
        joined = torch.cat([tower(feature).relu() for tower, feature in features], dim=1)
        scores: Tensor = self.top(joined)
        return scores


class Formula(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def calibrated(model: nn.Module, *shape: int) -> Built:
    """As they start out, ViT's head is zero and ConvNeXt's blocks count for a millionth, and batch
    norms let the values fade away. Each would hide a wrong answer."""
    for key, weight in model.named_parameters():
        if key.endswith("layer_scale") or (weight.dim() > 1 and not weight.any()):
            nn.init.normal_(weight, std=0.1)
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = None
        nn.init.constant_(norm.bias, 1)
    if norms:
        model.train()(torch.randn(2, *shape[1:]))
    return model, (torch.randn(shape),)


def vision(name: str, batch: int, size: tuple[int, int] = (224, 224), **options: Any) -> Built:
    model = importlib.import_module("torchvision.models").get_model(name, **options)
    return calibrated(model, batch, 3, *size)


def transformer(maker: str, kind: str, **sizes: Any) -> Any:
    library = importlib.import_module("transformers")
    config = library.AutoConfig.for_model(kind, use_cache=False, **sizes)
    return getattr(library, maker).from_config(config)


def minilm(batch: int) -> Built:
    model = transformer(
        "AutoModel", "bert", hidden_size=384, num_hidden_layers=6, intermediate_size=1536
    )
    model.pooler = None
    tokens = torch.randint(model.config.vocab_size, (8 * batch, 64))
    mask = torch.arange(64) < torch.randint(32, 65, (8 * batch, 1))
    return model, (tokens, mask.long())


def decoder(kind: str, batch: int, **sizes: Any) -> Built:
    model = transformer("AutoModelForCausalLM", kind, **sizes)
    return model, (torch.randint(model.config.vocab_size, (batch, 128)),)


def llama(batch: int) -> Built:
    """With the sizes of SmolLM2-135M."""
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    return decoder("llama", batch, vocab_size=49152, tie_word_embeddings=True, **heads, **sizes)


def whisper_encoder(batch: int) -> Built:
    sizes = {"d_model": 384, "encoder_layers": 4, "encoder_attention_heads": 6}
    model = transformer("AutoModel", "whisper", encoder_ffn_dim=1536, decoder_layers=0, **sizes)
    return model.encoder, (torch.randn(batch, 80, 3000),)


def qwen(batch: int) -> Built:
    heads = {"num_attention_heads": 14, "num_key_value_heads": 2, "head_dim": 64}
    sizes = {"hidden_size": 896, "intermediate_size": 2432, "num_hidden_layers": 4}
    model = transformer("AutoModelForCausalLM", "qwen3", vocab_size=15191, **heads, **sizes)
    return model, (torch.randint(model.config.vocab_size, (batch, 77)),)


def segformer(batch: int) -> Built:
    model = transformer("AutoModelForSemanticSegmentation", "segformer", num_labels=19)
    return calibrated(model, batch, 3, 232, 312)


def wav2vec(batch: int) -> Built:
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 3}
    model = transformer("AutoModel", "wav2vec2", conv_dim=(256,) * 7, **sizes)
    return model, (torch.randn(batch, 33_075),)


def unet(batch: int) -> Built:
    return calibrated(networks.UNet((16, 32, 64, 128), classes=3), batch, 3, 148, 204)


def denoiser(batch: int) -> Built:
    inputs = torch.randn(batch, 4, 40, 56), torch.rand(batch)
    return networks.Denoiser((64, 64, 128, 192)), inputs


def detector(batch: int) -> Built:
    return calibrated(networks.Detector((24, 48, 96, 192, 288), classes=80), batch, 3, 288, 352)


def vocoder(batch: int) -> Built:
    return networks.Vocoder(256, (8, 5, 3, 2)), (torch.randn(batch, 80, 87),)


def lstm(batch: int) -> Built:
    layer = nn.LSTM(200, 300, num_layers=2, batch_first=True)
    return networks.Tagger(10_000, layer, 1000), (torch.randint(10_000, (8 * batch, 70)),)


def gru(batch: int) -> Built:
    layer = nn.GRU(100, 128, bidirectional=True, batch_first=True)
    return networks.Tagger(10_000, layer, 17), (torch.randint(10_000, (batch, 301)),)


def ranker(batch: int) -> Built:
    return Ranker(towers=32, width=32), (torch.randn(256 * batch, 32 * 32),)


def convnet(batch: int) -> Built:
    layers: list[nn.Module] = []
    for before, after in (3, 32), (32, 64):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(64 * 8 * 8, 10)]
    return nn.Sequential(*layers), (torch.randn(batch, 3, 32, 32),)


def encoder(batch: int) -> Built:
    layers = [nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(2)]
    return nn.Sequential(*layers), (torch.randn(2 * batch, 128, 256),)


def linear(rows: int, inner: int, columns: int, batch: int) -> Built:
    return nn.Linear(inner, columns, bias=False), (torch.randn(rows * batch, inner),)


def product(size: int, batch: int) -> Built:
    return Formula(torch.matmul), (torch.randn(size * batch, size), torch.randn(size, size))


def pointwise(function: Callable[..., Tensor], count: int, batch: int) -> Built:
    return Formula(function), tuple(torch.randn(batch, *POINTWISE_SHAPE) for _ in range(count))


@dataclass(frozen=True)
class Model:
    title: str
    make: Callable[[int], Built]


COMPARED = {
    "resnet18": Model("ResNet-18", partial(vision, "resnet18")),
    "resnet50": Model("ResNet-50", partial(vision, "resnet50")),
    "mobilenet_v3": Model("MobileNetV3-Large", partial(vision, "mobilenet_v3_large")),
    "convnext_tiny": Model("ConvNeXt-Tiny", partial(vision, "convnext_tiny")),
    "vit_b_16": Model("ViT-B/16", partial(vision, "vit_b_16")),
    "minilm": Model("MiniLM-L6", minilm),
    "gpt2": Model("GPT-2", partial(decoder, "gpt2")),
    "llama_135m": Model("Llama, 135M", llama),
    "whisper_encoder": Model("Whisper-tiny's encoder", whisper_encoder),
    "ranker": Model("A ranker of 32 towers", ranker),
}
# Other kinds of network, at odd sizes, so that no gain fits only the ten above.
OTHERS = {
    "unet": Model("A small U-Net", unet),
    "deeplab": Model(
        "DeepLabV3 on MobileNetV3",
        partial(vision, "deeplabv3_mobilenet_v3_large", size=(257, 321), weights_backbone=None),
    ),
    "segformer": Model("SegFormer-B0", segformer),
    "denoiser": Model("A diffusion model's step", denoiser),
    "detector": Model("A YOLO-style detector", detector),
    "efficientnet": Model("EfficientNet-B0", partial(vision, "efficientnet_b0", size=(240, 240))),
    "densenet": Model("DenseNet-121", partial(vision, "densenet121", size=(160, 192))),
    "shufflenet": Model("ShuffleNetV2", partial(vision, "shufflenet_v2_x1_0")),
    "regnet": Model("RegNetY-400MF", partial(vision, "regnet_y_400mf")),
    "swin": Model("Swin-T", partial(vision, "swin_t")),
    "wav2vec": Model("A small wav2vec 2.0", wav2vec),
    "vocoder": Model("A HiFi-GAN-style vocoder", vocoder),
    "lstm": Model("A two-layer LSTM", lstm),
    "gru": Model("A bidirectional GRU", gru),
    "qwen": Model("Four layers of Qwen3", qwen),
}
SMALL = {
    "convnet": Model("A small convolutional net", convnet),
    "encoder": Model("A small encoder", encoder),
}
MATMULS = {
    "linear_384": Model("384x768 by 768x3072 weights", partial(linear, 384, 768, 3072)),
    "linear_2048": Model("2048x2048 by 2048x2048 weights", partial(linear, 2048, 2048, 2048)),
    "product_1024": Model("1024x1024 by a 1024x1024 input", partial(product, 1024)),
}
POINTWISE = {
    "scale": Model("relu(2x + 1)", partial(pointwise, lambda x: (2 * x + 1).relu(), 1)),
    "add": Model("x + y", partial(pointwise, torch.add, 2)),
    "gelu": Model("gelu(x)", partial(pointwise, nn.functional.gelu, 1)),
}
MODELS = COMPARED | OTHERS | SMALL | MATMULS | POINTWISE


def cast(built: Built, dtype: torch.dtype) -> Built:
    model, inputs = built
    return model.to(dtype), tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)


def build(name: str, batch: int, dtype: str) -> Built:
    """The same weights and inputs in every process."""
    torch.manual_seed(0)
    with torch.no_grad():
        model, inputs = MODELS[name].make(batch)
    return cast((Answer(model).eval().requires_grad_(False), inputs), getattr(torch, dtype))
