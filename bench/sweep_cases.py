"""One call of each kind of operator, at sizes that models use. Inputs are made when asked for."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as f

Maker = Callable[[], Tensor]
Call = tuple[Callable[..., Any], tuple[Maker, ...]]


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> Maker:
    return lambda: torch.randn(shape).to(dtype)


def uniform(*shape: int) -> Maker:
    return lambda: torch.rand(shape) * 0.98 + 0.01


def below(bound: int, *shape: int) -> Maker:
    return lambda: torch.randint(bound, shape)


def mask(*shape: int) -> Maker:
    return lambda: torch.rand(shape) < 0.5


def definite(count: int, size: int) -> Maker:
    def make() -> Tensor:
        root = torch.randn(count, size, size)
        return root @ root.mT / size + torch.eye(size)

    return make


def call(function: Callable[..., Any], *makers: Maker) -> Call:
    return function, makers


ROWS, SHARES, FLAT = normal(1024, 1000), uniform(1024, 1000), normal(1 << 20)
IMAGES, PHOTO, SOUND = normal(2, 64, 75, 100), normal(1, 3, 480, 640), normal(2, 128, 4000)
VOLUME, LABELS, INTEGERS = normal(1, 16, 24, 48, 48), below(1000, 1024), below(9999, 1024, 1000)
HEADS, FEW_SHARES = normal(2, 8, 256, 64), uniform(256, 1000)

OF_ANY = "abs sign floor round exp expm1 exp2 sin cos tan tanh atan sinh asinh erf erfc sigmoid"
OF_SHARES = "sqrt rsqrt reciprocal log log1p log2 asin acos atanh logit erfinv lgamma digamma"
ACTIVATIONS = "relu gelu silu mish elu softplus hardswish logsigmoid glu"
SPECIAL = "i0 i1e erfcx ndtri log_ndtr sinc entr bessel_j0"
OF_TWO = "add div maximum atan2 hypot pow fmod remainder floor_divide logaddexp xlogy lt"
REDUCTIONS = "sum mean amax argmax max var logsumexp norm prod count_nonzero nansum median"
ALONG_ROWS = "softmax log_softmax cumsum cummax logcumsumexp"


def along(name: str, dim: int) -> Callable[[Tensor], Any]:
    return lambda x: getattr(torch, name)(x, dim=dim)


POINTWISE = {
    **{name: call(getattr(torch, name), ROWS) for name in OF_ANY.split()},
    **{name: call(getattr(torch, name), SHARES) for name in OF_SHARES.split()},
    **{name: call(getattr(torch.special, name), FEW_SHARES) for name in SPECIAL.split()},
    **{name: call(getattr(f, name), ROWS) for name in ACTIVATIONS.split()},
    **{name: call(getattr(torch, name), SHARES, SHARES) for name in OF_TWO.split()},
    "where": call(torch.where, mask(1024, 1000), ROWS, ROWS),
    "add_broadcast": call(torch.add, normal(1024, 1), normal(1000)),
    "add_transposed": call(lambda x, y: x + y.T, ROWS, normal(1000, 1024)),
    "add_bfloat16": call(torch.add, *[normal(1024, 1000, dtype=torch.bfloat16)] * 2),
    "exp_float64": call(torch.exp, normal(1024, 1000, dtype=torch.float64)),
    "integer_division": call(lambda x: x // 7 + x % 5, INTEGERS),
    "logical_and": call(torch.logical_and, mask(4096, 1000), mask(4096, 1000)),
    "tanh_float64": call(torch.tanh, normal(256, 1000, dtype=torch.float64)),
    "log_float64": call(lambda x: x.double().log(), FEW_SHARES),
    "pow_of_number": call(lambda x: 10_000**x, SHARES),
    "pow_integers": call(torch.pow, below(9, 256, 1000), below(9, 256, 1000)),
    "gcd": call(torch.gcd, below(9999, 100_000), below(9999, 100_000)),
    "copysign": call(torch.copysign, ROWS, ROWS),
    "igamma": call(torch.igamma, uniform(50_000), uniform(50_000)),
    "add_bytes": call(lambda x: x.view(torch.uint8) + 3, ROWS),
    "add_narrow": call(torch.add, normal(300_000, 3), normal(3)),
    "complex_product": call(
        lambda x, y: torch.view_as_real(torch.view_as_complex(x) * torch.view_as_complex(y)),
        *[normal(500_000, 2)] * 2,
    ),
    "to_bfloat16": call(lambda x: x.bfloat16(), ROWS),
    "to_half": call(lambda x: x.half(), ROWS),
    "to_uint8": call(lambda x: (x * 255).to(torch.uint8), SHARES),
}
REDUCING = {
    **{
        f"{name}_{side}": call(along(name, dim), ROWS)
        for name in f"{REDUCTIONS} {ALONG_ROWS}".split()
        for side, dim in (("rows", 1), ("columns", 0))
    },
    "sum_all": call(torch.sum, FLAT),
    "sum_short_rows": call(along("sum", 1), normal(300_000, 3)),
    "softmax_short_rows": call(along("softmax", 1), normal(100_000, 10)),
    "argmax_all": call(torch.argmax, FLAT),
    "argmax_channels": call(along("argmax", 1), normal(1, 21, 256, 256)),
    "any": call(along("any", 1), mask(4096, 1000)),
    "sort_rows": call(lambda x: x.sort(dim=1, stable=True), ROWS),
    "sort_columns": call(lambda x: x.sort(dim=0, stable=True), ROWS),
    "topk": call(lambda x: x.topk(10), ROWS),
    "kthvalue": call(lambda x: x.kthvalue(100).values, ROWS),
    "quantile": call(lambda x: x.quantile(0.9, 1), ROWS),
    "histc": call(lambda x: x.histc(100, -3, 3), FLAT),
    "bincount": call(lambda x: x.flatten().bincount(), INTEGERS),
    "unique": call(torch.unique, INTEGERS),
}
MOVING = {
    "transpose": call(lambda x: x.T.contiguous(), ROWS),
    "transpose_integers": call(lambda x: x.T.contiguous(), INTEGERS),
    "channels_last": call(lambda x: x.permute(0, 2, 3, 1).contiguous(), PHOTO),
    "channels_first": call(lambda x: x.permute(2, 0, 1).contiguous(), normal(480, 640, 3)),
    "every_other": call(lambda x: x[:, ::2].contiguous(), ROWS),
    "cat": call(lambda x, y: torch.cat([x, y], 1), ROWS, ROWS),
    "stack_last": call(lambda x, y: torch.stack([x, y], -1), ROWS, ROWS),
    "flip": call(lambda x: x.flip(1), ROWS),
    "roll": call(lambda x: x.roll((3, 5), (0, 1)), ROWS),
    "repeat": call(lambda x: x.repeat(4, 4), normal(256, 250)),
    "repeat_interleave": call(lambda x: x.repeat_interleave(3, 1), ROWS),
    "tril": call(torch.tril, ROWS),
    "pad": call(lambda x: f.pad(x, (2, 2, 2, 2)), IMAGES),
    "pad_reflect": call(lambda x: f.pad(x, (2, 2, 2, 2), "reflect"), IMAGES),
    "pad_replicate": call(lambda x: f.pad(x, (2, 2, 2, 2), "replicate"), IMAGES),
    "pixel_shuffle": call(lambda x: f.pixel_shuffle(x, 2), IMAGES),
    "pixel_unshuffle": call(lambda x: f.pixel_unshuffle(x, 2), PHOTO),
    "unfold": call(lambda x: f.unfold(x, 3, padding=1), normal(1, 32, 64, 64)),
    "fold": call(lambda x: f.fold(x, (64, 64), 3, padding=1), normal(1, 288, 4096)),
    "embedding": call(f.embedding, below(30_000, 4096), normal(30_000, 256)),
    "embedding_bag": call(f.embedding_bag, below(30_000, 1024, 20), normal(30_000, 64)),
    "gather": call(lambda x, at: x.gather(1, at), ROWS, below(1000, 1024, 500)),
    "index_columns": call(lambda x, at: x[:, at], ROWS, below(1000, 700)),
    "scatter_add": call(lambda x, at: x.scatter_add(1, at, x), ROWS, below(1000, 1024, 1000)),
    "index_add": call(lambda x, at: x.index_add(0, at, x), ROWS, LABELS),
    "masked_select": call(torch.masked_select, ROWS, mask(1024, 1000)),
    "nonzero": call(torch.nonzero, mask(1024, 1000)),
    "one_hot": call(lambda x: f.one_hot(x, 1000), LABELS),
    "bucketize": call(lambda x: torch.bucketize(x, torch.arange(-50, 50) / 16), FLAT),
}
IMAGING = {
    "conv2d": call(nn.Conv2d(64, 64, 3, padding=1), IMAGES),
    "conv2d_1x1": call(nn.Conv2d(64, 100, 1), IMAGES),
    "conv2d_photo": call(nn.Conv2d(3, 24, 7, 2, 3), PHOTO),
    "conv2d_to_photo": call(nn.Conv2d(64, 3, 3, padding=1), IMAGES),
    "conv2d_dilated": call(nn.Conv2d(64, 64, 3, padding=24, dilation=24), IMAGES),
    "conv2d_grouped": call(nn.Conv2d(64, 64, 3, padding=1, groups=16), IMAGES),
    "conv2d_depthwise": call(nn.Conv2d(64, 64, 5, padding=2, groups=64), IMAGES),
    "conv2d_blur": call(nn.Conv2d(3, 3, 7, padding=3, groups=3), PHOTO),
    "conv1d": call(nn.Conv1d(128, 128, 5, padding=2), SOUND),
    "conv1d_depthwise": call(nn.Conv1d(128, 128, 31, padding=15, groups=128), SOUND),
    "conv3d": call(nn.Conv3d(16, 16, 3, padding=1), VOLUME),
    "conv_transpose2d": call(nn.ConvTranspose2d(64, 32, 4, 2, 1), IMAGES),
    "conv_transpose2d_odd": call(nn.ConvTranspose2d(64, 32, 3, 2, 1, 1), IMAGES),
    "max_pool2d": call(nn.MaxPool2d(3, 2, 1), IMAGES),
    "max_pool2d_indices": call(nn.MaxPool2d(2, return_indices=True), IMAGES),
    "max_pool2d_wide": call(nn.MaxPool2d(9, 1, 4), IMAGES),
    "max_pool1d": call(nn.MaxPool1d(4), SOUND),
    "max_pool3d": call(nn.MaxPool3d(2), VOLUME),
    "avg_pool2d": call(nn.AvgPool2d(3, 1, 1), IMAGES),
    "adaptive_avg_pool2d": call(nn.AdaptiveAvgPool2d(7), IMAGES),
    "adaptive_max_pool2d": call(nn.AdaptiveMaxPool2d(7), IMAGES),
    "nearest": call(lambda x: f.interpolate(x, scale_factor=2), IMAGES),
    "nearest_odd": call(lambda x: f.interpolate(x, (111, 133)), IMAGES),
    "bilinear": call(lambda x: f.interpolate(x, (111, 133), mode="bilinear"), IMAGES),
    "bicubic": call(lambda x: f.interpolate(x, (700, 900), mode="bicubic"), PHOTO),
    "antialiased": call(lambda x: f.interpolate(x, 224, mode="bilinear", antialias=True), PHOTO),
    "grid_sample": call(
        lambda x, at: f.grid_sample(x, at, align_corners=False), IMAGES, uniform(2, 75, 100, 2)
    ),
    "batch_norm": call(nn.BatchNorm2d(64), IMAGES),
    "group_norm": call(nn.GroupNorm(8, 64), IMAGES),
    "instance_norm": call(nn.InstanceNorm2d(64), IMAGES),
    "local_response_norm": call(nn.LocalResponseNorm(5), IMAGES),
}
ALGEBRA = {
    "linear": call(nn.Linear(1000, 500), ROWS),
    "linear_one_row": call(nn.Linear(2048, 2048), normal(1, 2048)),
    "linear_bfloat16": call(
        nn.Linear(1024, 1024).bfloat16(), normal(512, 1024, dtype=torch.bfloat16)
    ),
    "matmul_transposed": call(lambda x, y: x.T @ y, ROWS, normal(1024, 300)),
    "matmul_few_rows": call(lambda x, y: x @ y.T, normal(3, 1000), ROWS),
    "matmul_float64": call(torch.matmul, *[normal(400, 400, dtype=torch.float64)] * 2),
    "bmm_small": call(torch.bmm, normal(4000, 9, 16), normal(4000, 16, 9)),
    "mv": call(torch.mv, ROWS, normal(1000)),
    "attention": call(f.scaled_dot_product_attention, HEADS, HEADS, HEADS),
    "layer_norm": call(nn.LayerNorm(1000), ROWS),
    "rms_norm": call(nn.RMSNorm(1000), ROWS),
    "cross_entropy": call(f.cross_entropy, ROWS, LABELS),
    "binary_cross_entropy": call(f.binary_cross_entropy_with_logits, ROWS, SHARES),
    "cosine_similarity": call(f.cosine_similarity, ROWS, ROWS),
    "cdist": call(torch.cdist, normal(500, 128), normal(700, 128)),
    "cdist_manhattan": call(lambda x, y: torch.cdist(x, y, 1), normal(300, 64), normal(400, 64)),
    "rfft": call(lambda x: torch.fft.rfft(x).abs(), normal(500, 1024)),
    "cholesky": call(torch.linalg.cholesky, definite(16, 64)),
    "solve": call(torch.linalg.solve, definite(4, 128), normal(4, 128, 8)),
    "rfft_frames": call(lambda x: torch.view_as_real(torch.fft.rfft(x)), normal(3000, 400)),
    "fft2": call(lambda x: torch.view_as_real(torch.fft.fft2(x)), normal(8, 256, 256)),
    "irfft": call(lambda x: torch.fft.irfft(torch.view_as_complex(x)), normal(500, 513, 2)),
    "cholesky_large": call(torch.linalg.cholesky, definite(1, 512)),
    "inverse_small": call(torch.linalg.inv, definite(10_000, 4)),
    "inverse_large": call(torch.linalg.inv, definite(1, 512)),
    "determinant": call(torch.linalg.det, definite(1000, 16)),
    "solve_triangular": call(
        lambda a, x: torch.linalg.solve_triangular(a, x, upper=False),
        definite(32, 64),
        normal(32, 64, 64),
    ),
    "qr": call(torch.linalg.qr, normal(256, 128)),
    "svdvals": call(torch.linalg.svdvals, normal(128, 128)),
    "svdvals_small": call(torch.linalg.svdvals, normal(5000, 3, 3)),
    "eigvalsh": call(torch.linalg.eigvalsh, definite(1, 128)),
    "eigh": call(lambda x: torch.linalg.eigh(x).eigenvectors.square().sum(-1), definite(1, 128)),
    "pinv": call(torch.linalg.pinv, normal(200, 100)),
    "matrix_exp": call(lambda x: torch.matrix_exp(x / 8), normal(32, 32, 32)),
    "pdist": call(torch.pdist, normal(500, 64)),
    "cross": call(torch.linalg.cross, normal(100_000, 3), normal(100_000, 3)),
    "kron": call(torch.kron, normal(100, 100), normal(10, 10)),
    "lstm": call(nn.LSTM(128, 256), normal(50, 16, 128)),
    "gru": call(nn.GRU(128, 256), normal(50, 16, 128)),
}
KINDS = POINTWISE | REDUCING | MOVING | IMAGING | ALGEBRA
