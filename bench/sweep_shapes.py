"""The operators whose best algorithm depends on the shape or the dtype, in their other cases."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as f

from sweep_cases import (
    FLAT,
    HEADS,
    IMAGES,
    INTEGERS,
    LABELS,
    PHOTO,
    ROWS,
    SHARES,
    SOUND,
    VOLUME,
    Maker,
    below,
    call,
    definite,
    mask,
    normal,
    uniform,
)


def ascending(maker: Maker) -> Maker:
    return lambda: maker().sort().values


def channels_last(maker: Maker) -> Maker:
    return lambda: maker().permute(0, 2, 3, 1).contiguous()


def on_channels_last(function: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
    return lambda x: function(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def offsets(bags: int, total: int) -> Maker:
    return lambda: torch.cat([torch.zeros(1).long(), ascending(below(total, bags - 1))()])


def bytes_of(*shape: int) -> Maker:
    return lambda: torch.randint(256, shape, dtype=torch.uint8)


def spectrum(x: Tensor) -> Tensor:
    return torch.view_as_real(torch.fft.rfft(x))


def spectrogram(x: Tensor) -> Tensor:
    return torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=True).abs()


def attention_and_parts(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    scores = q @ k.mT / 8
    weights = scores.softmax(-1)
    return weights @ v, weights, scores


def rebuilt_from_svd(x: Tensor) -> Tensor:
    u, values, vh = torch.linalg.svd(x, full_matrices=False)
    return torch.matmul(u * values.unsqueeze(-2), vh)


def rebuilt_from_eigh(x: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(x)
    return torch.matmul(vectors * values.unsqueeze(-2), vectors.mT)


def on_complex(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: torch.view_as_real(function(x + 0.5j * (x.triu(1) - x.tril(-1))))


LONG, SHORT, TALL = normal(300_000), normal(50_000, 8), normal(100_000, 3)
HALVES, BFLOATS = normal(512, 1000, dtype=torch.half), normal(512, 1000, dtype=torch.bfloat16)
DOUBLES, MASK = normal(512, 1000, dtype=torch.float64), mask(1024, 1000)
PIXELS, TABLE = bytes_of(1, 3, 480, 640), normal(20_000, 64)
NODES, EDGES, MESSAGES = normal(5000, 32), below(5000, 40_000), normal(40_000, 32)

SELECTING = {
    "topk_long": call(lambda x: x.topk(100), FLAT),
    "topk_large_k": call(lambda x: x.topk(20_000).values, LONG),
    "topk_half_of_row": call(lambda x: x.topk(500).values, normal(256, 1000)),
    "topk_experts": call(lambda x: x.topk(2), SHORT),
    "topk_of_64": call(lambda x: x.topk(8), normal(8192, 64)),
    "topk_of_128": call(lambda x: x.topk(2), normal(4096, 128)),
    "topk_columns": call(lambda x: x.topk(5, 0), ROWS),
    "topk_ties": call(lambda x: x.topk(50).values, below(10, 16, 30_000)),
    "topk_bfloat16": call(lambda x: x.topk(10).values, BFLOATS),
    "sort_long": call(lambda x: x.sort(stable=True), LONG),
    "sort_short_rows": call(lambda x: x.sort(stable=True), SHORT),
    "sort_rows_of_200": call(lambda x: x.sort(stable=True), normal(2000, 200)),
    "sort_integers": call(lambda x: x.sort(stable=True), below(1 << 40, 300_000)),
    "sort_ties": call(lambda x: x.argsort(stable=True), below(8, 300_000)),
    "sort_sorted": call(lambda x: x.sort(stable=True), ascending(normal(256, 1000))),
    "sort_float64": call(lambda x: x.sort(stable=True), normal(1000, 256, dtype=torch.float64)),
    "median_all": call(torch.median, FLAT),
    "median_short_rows": call(lambda x: x.median(1).values, normal(50_000, 9)),
    "median_long_rows": call(lambda x: x.median(1).values, normal(128, 4000)),
    "median_long_columns": call(lambda x: x.median(0).values, normal(4000, 128)),
    "median_integers": call(lambda x: x.median(1).values, below(9999, 64, 5000)),
    "quantile_long": call(lambda x: x.quantile(0.99), LONG),
    "mode": call(lambda x: x.mode().values, below(20, 256, 1000)),
    "unique_few": call(lambda x: x.unique(return_counts=True), below(20, 300_000)),
    "unique_inverse": call(lambda x: x.unique(return_inverse=True), below(50_000, 300_000)),
    "unique_floats": call(torch.unique, LONG),
    "unique_rows": call(lambda x: x.unique(dim=0), below(20, 5000, 3)),
    "unique_consecutive": call(torch.unique_consecutive, below(3, 300_000)),
    "isin": call(torch.isin, below(9999, 100_000), below(9999, 1000)),
    "isin_few": call(torch.isin, below(99, 300_000), below(99, 5)),
    "searchsorted": call(torch.searchsorted, ascending(LONG), normal(100_000)),
    "searchsorted_rows": call(torch.searchsorted, ascending(normal(2048, 64)), normal(2048, 128)),
    "bincount_weighted": call(torch.bincount, below(100, 300_000), uniform(300_000)),
    "nonzero_sparse": call(lambda x: (x > 3).nonzero(), FLAT),
    "mask_rows": call(lambda x, keep: x[keep], MESSAGES, mask(40_000)),
    "masked_scatter": call(torch.masked_scatter, ROWS, MASK, ROWS),
}
SCANNING = {
    "cumsum_long": call(lambda x: x.cumsum(0), FLAT),
    "cumsum_short_rows": call(lambda x: x.cumsum(1), SHORT),
    "cumsum_tall": call(lambda x: x.cumsum(0), TALL),
    "cumsum_mask": call(lambda x: x.cumsum(1), MASK),
    "cumsum_float64": call(lambda x: x.cumsum(1), DOUBLES),
    "cumprod_rows": call(lambda x: (1 + x / 100).cumprod(1), ROWS),
    "cummax_long": call(lambda x: x.cummax(0), LONG),
    "cummin_short_rows": call(lambda x: x.cummin(1), SHORT),
    "logcumsumexp_long": call(lambda x: x.logcumsumexp(0), normal(100_000)),
    "logcumsumexp_short_rows": call(lambda x: x.logcumsumexp(1), normal(10_000, 8)),
}
REDUCING = {
    "sum_tall": call(lambda x: x.sum(0), TALL),
    "sum_few_rows": call(lambda x: x.sum(0), normal(4, 250_000)),
    "sum_long_columns": call(lambda x: x.sum(0), normal(16_384, 64)),
    "sum_wide_columns": call(lambda x: x.sum(0), normal(512, 4096)),
    "sum_rows_of_20": call(lambda x: x.sum(1), normal(50_000, 20)),
    "sum_channels": call(lambda x: x.sum((0, 2, 3)), IMAGES),
    "sum_mask": call(torch.sum, MASK),
    "sum_integers": call(lambda x: x.sum(1), INTEGERS),
    "sum_bfloat16": call(lambda x: x.sum(1), BFLOATS),
    "mean_small_maps": call(lambda x: x.mean((2, 3)), normal(16, 1024, 7, 7)),
    "amax_all": call(torch.amax, FLAT),
    "amax_bytes": call(lambda x: x.amax((2, 3)), PIXELS),
    "aminmax": call(torch.aminmax, FLAT),
    "argmax_short_rows": call(lambda x: x.argmax(1), SHORT),
    "argmax_tall": call(lambda x: x.argmax(0), TALL),
    "all": call(lambda x: x.all(), lambda: torch.ones(4096, 1000, dtype=torch.bool)),
    "any_columns": call(lambda x: x.any(0), MASK),
    "std_all": call(torch.std, FLAT),
    "var_mean_channels": call(lambda x: torch.var_mean(x, (0, 2, 3)), IMAGES),
    "norm_all": call(torch.norm, FLAT),
    "norm_3": call(lambda x: x.norm(3, 1), ROWS),
    "dot": call(torch.dot, uniform(1 << 20), uniform(1 << 20)),
    "softmax_long": call(lambda x: x.softmax(0), LONG),
    "softmax_channels": call(lambda x: x.softmax(1), normal(1, 21, 128, 128)),
    "softmax_pairs": call(lambda x: x.softmax(1), normal(200_000, 2)),
    "softmax_bfloat16": call(lambda x: x.softmax(1), BFLOATS),
    "softmax_float64": call(lambda x: x.softmax(1), DOUBLES),
    "layer_norm_narrow": call(nn.LayerNorm(24), normal(30_000, 24)),
    "layer_norm_whole": call(nn.LayerNorm([64, 75, 100]), IMAGES),
    "layer_norm_bfloat16": call(nn.LayerNorm(1000).bfloat16(), BFLOATS),
    "group_norm_channels_last": call(
        on_channels_last(lambda x: f.group_norm(x, 8)), channels_last(IMAGES)
    ),
    "batch_norm_training": call(lambda x: f.batch_norm(x, None, None, training=True), ROWS),
    "normalize_channels": call(f.normalize, IMAGES),
}
INDEXING = {
    "gather_long": call(lambda x, at: x[at], FLAT, below(1 << 20, 300_000)),
    "gather_columns": call(lambda x, at: x.gather(0, at), ROWS, below(1024, 500, 1000)),
    "gather_pairs": call(lambda x, i, j: x[i, j], ROWS, *[below(1000, 300_000)] * 2),
    "index_select_narrow": call(lambda x, at: x.index_select(0, at), TALL, below(100_000, 99_999)),
    "index_select_middle": call(lambda x, at: x.index_select(1, at), IMAGES, below(64, 48)),
    "lookup_bytes": call(lambda table, x: table[x.long()], normal(256), PIXELS),
    "scatter_add_long": call(lambda x, at: x.scatter_add(0, at, x), LONG, below(999, 300_000)),
    "scatter_add_edges": call(
        lambda x, at, y: x.scatter_add(0, at[:, None].expand(-1, 32), y), NODES, EDGES, MESSAGES
    ),
    "scatter_max": call(
        lambda x, at: x.scatter_reduce(1, at, x, "amax"), ROWS, below(1000, 1024, 1000)
    ),
    "scatter_mean": call(
        lambda x, at, y: x.scatter_reduce(0, at[:, None].expand(-1, 32), y, "mean"),
        NODES,
        EDGES,
        MESSAGES,
    ),
    "scatter_few": call(lambda x, at: x.scatter(1, at, 1.0), ROWS, below(1000, 1024, 4)),
    "index_add_edges": call(lambda x, at, y: x.index_add(0, at, y), NODES, EDGES, MESSAGES),
    "index_add_columns": call(lambda x, at: x.index_add(1, at, x), ROWS, below(1000, 1000)),
    "index_put_accumulate": call(
        lambda x, i, j, y: x.index_put((i, j), y, True), ROWS, *[below(1000, 300_000)] * 2, LONG
    ),
    "index_put_mask": call(lambda x, at: x.index_put((at,), torch.tensor(0.0)), ROWS, MASK),
    "index_fill": call(lambda x, at: x.index_fill(1, at, 0), ROWS, below(1000, 100)),
    "repeat_by_counts": call(lambda x, n: x.repeat_interleave(n, 0), NODES, below(16, 5000)),
    "embedding_narrow": call(f.embedding, below(100_000, 100_000), normal(100_000, 4)),
    "bags_max": call(
        lambda at, x, starts: f.embedding_bag(at, x, starts, mode="max"),
        below(20_000, 40_000),
        TABLE,
        offsets(1000, 40_000),
    ),
    "bags_weighted": call(
        lambda at, x, starts, w: f.embedding_bag(at, x, starts, mode="sum", per_sample_weights=w),
        below(20_000, 40_000),
        TABLE,
        offsets(1000, 40_000),
        normal(40_000),
    ),
    "bags_small": call(
        lambda at, x, starts: f.embedding_bag(at, x, starts, mode="sum"),
        below(20_000, 40_000),
        normal(20_000, 20),
        offsets(20_000, 40_000),
    ),
    "pad_circular": call(lambda x: f.pad(x, (2, 2, 2, 2), "circular"), IMAGES),
    "pad_small_maps": call(lambda x: f.pad(x, (1, 1, 1, 1)), normal(8, 512, 14, 14)),
    "pad_reflect_1d": call(lambda x: f.pad(x, (200, 0), "reflect"), SOUND),
    "cat_narrow": call(lambda x, y: torch.cat([x, y], 1), TALL, TALL),
    "flip_channels": call(lambda x: x.flip(2), bytes_of(480, 640, 3)),
    "transpose_bytes": call(lambda x: x.T.contiguous(), bytes_of(1024, 1000)),
    "transpose_half": call(lambda x: x.T.contiguous(), HALVES),
}
POOLING = {
    "max_pool2d_channels_last": call(
        on_channels_last(nn.MaxPool2d(3, 2, 1)), channels_last(IMAGES)
    ),
    "max_pool2d_small_maps": call(nn.MaxPool2d(2), normal(16, 256, 14, 14)),
    "max_pool2d_photo": call(nn.MaxPool2d(8), PHOTO),
    "max_pool2d_overlap_indices": call(nn.MaxPool2d(3, 2, 1, return_indices=True), IMAGES),
    "max_pool1d_wide": call(nn.MaxPool1d(31, 1, 15), SOUND),
    "max_unpool2d": call(
        lambda x: nn.MaxUnpool2d(2)(*nn.MaxPool2d(2, return_indices=True)(x)), PHOTO
    ),
    "avg_pool1d": call(nn.AvgPool1d(5, 5), SOUND),
    "avg_pool2d_channels_last": call(on_channels_last(nn.AvgPool2d(2)), channels_last(IMAGES)),
    "avg_pool2d_ceil": call(nn.AvgPool2d(3, 2, 1, True, False), IMAGES),
    "avg_pool3d": call(nn.AvgPool3d(3, 2, 1), VOLUME),
    "adaptive_avg_pool1d": call(nn.AdaptiveAvgPool1d(300), SOUND),
    "adaptive_avg_pool2d_up": call(nn.AdaptiveAvgPool2d(64), normal(2, 64, 50, 50)),
    "adaptive_avg_pool2d_photo": call(nn.AdaptiveAvgPool2d(224), PHOTO),
    "adaptive_avg_pool3d": call(nn.AdaptiveAvgPool3d(5), VOLUME),
    "adaptive_max_pool1d": call(nn.AdaptiveMaxPool1d(1), SOUND),
    "linear_1d": call(lambda x: f.interpolate(x, 5555, mode="linear"), SOUND),
    "trilinear": call(
        lambda x: f.interpolate(x, scale_factor=2, mode="trilinear"), normal(1, 8, 16, 32, 32)
    ),
    "bilinear_down": call(lambda x: f.interpolate(x, 224, mode="bilinear"), PHOTO),
    "bilinear_channels_last": call(
        on_channels_last(lambda x: f.interpolate(x, (111, 133), mode="bilinear")),
        channels_last(IMAGES),
    ),
    "nearest_down": call(lambda x: f.interpolate(x, 224), PHOTO),
    "antialiased_bytes": call(
        lambda x: f.interpolate(x, 224, mode="bilinear", antialias=True), PIXELS
    ),
    "antialiased_cubic": call(
        lambda x: f.interpolate(x, 224, mode="bicubic", antialias=True), PHOTO
    ),
    "grid_sample_photo": call(
        lambda x, at: f.grid_sample(x, at, align_corners=False), PHOTO, uniform(1, 300, 400, 2)
    ),
    "conv_transpose1d": call(nn.ConvTranspose1d(128, 64, 7, 3, 2), normal(1, 128, 1000)),
    "conv_transpose2d_depthwise": call(
        nn.ConvTranspose2d(21, 21, 16, 8, 4, groups=21), normal(1, 21, 28, 28)
    ),
    "conv_transpose2d_to_photo": call(nn.ConvTranspose2d(64, 3, 4, 2, 1), IMAGES),
    "conv_transpose3d": call(nn.ConvTranspose3d(32, 16, 2, 2), normal(1, 32, 12, 24, 24)),
    "conv1d_one_channel": call(nn.Conv1d(1, 1, 101), normal(4, 1, 30_000)),
}
LOSSES = {
    "cross_entropy_pixels": call(f.cross_entropy, normal(2, 21, 128, 128), below(21, 2, 128, 128)),
    "cross_entropy_few_classes": call(f.cross_entropy, SHORT, below(8, 50_000)),
    "cross_entropy_smoothed": call(nn.CrossEntropyLoss(label_smoothing=0.1), ROWS, LABELS),
    "nll_loss": call(f.nll_loss, SHORT, below(8, 50_000)),
    "mse_loss": call(f.mse_loss, ROWS, ROWS),
    "huber_loss": call(f.huber_loss, ROWS, ROWS),
    "kl_div": call(nn.KLDivLoss(reduction="batchmean"), ROWS, SHARES),
    "binary_cross_entropy_shares": call(f.binary_cross_entropy, SHARES, SHARES),
    "multi_margin_loss": call(f.multi_margin_loss, ROWS, LABELS),
    "multilabel_margin_loss": call(
        f.multilabel_margin_loss, normal(256, 100), below(100, 256, 100)
    ),
    "triplet_margin_loss": call(f.triplet_margin_loss, ROWS, ROWS, ROWS),
}
ALGEBRA = {
    "attention_weights_read": call(lambda *qkv: attention_and_parts(*qkv)[:2], HEADS, HEADS, HEADS),
    "attention_scores_read": call(lambda *qkv: attention_and_parts(*qkv)[::2], HEADS, HEADS, HEADS),
    "attention_mean_weights": call(
        nn.MultiheadAttention(256, 8, batch_first=True), *[normal(4, 300, 256)] * 3
    ),
    "rfft_long": call(spectrum, FLAT),
    "rfft_prime": call(spectrum, normal(100_003)),
    "rfft_short_rows": call(spectrum, normal(20_000, 16)),
    "rfft_long_rows": call(spectrum, normal(32, 16_000)),
    "rfft_odd_rows": call(spectrum, normal(1000, 286)),
    "stft": call(spectrogram, normal(480_000)),
    "cholesky_1024": call(torch.linalg.cholesky, definite(1, 1024)),
    "cholesky_small": call(torch.linalg.cholesky, definite(10_000, 4)),
    "inverse_1024": call(torch.linalg.inv, definite(1, 1024)),
    "solve_1000": call(torch.linalg.solve, definite(1, 1000), normal(1, 1000, 1)),
    "solve_float64": call(
        lambda a, x: torch.linalg.solve(a.double(), x.double()), definite(1, 256), normal(1, 256, 4)
    ),
    "lu_solve": call(
        lambda a, x: torch.linalg.lu_solve(*torch.linalg.lu_factor(a), x),
        definite(8, 100),
        normal(8, 100, 10),
    ),
    "qr_512": call(torch.linalg.qr, definite(1, 512)),
    "qr_small": call(torch.linalg.qr, definite(2000, 8)),
    "qr_tall": call(torch.linalg.qr, normal(10_000, 16)),
    "svd": call(rebuilt_from_svd, normal(8, 96, 64)),
    "svdvals_256": call(torch.linalg.svdvals, normal(256, 256)),
    "svdvals_float64": call(torch.linalg.svdvals, normal(128, 128, dtype=torch.float64)),
    "svd_512": call(rebuilt_from_svd, normal(512, 512)),
    "svd_float64": call(rebuilt_from_svd, normal(256, 256, dtype=torch.float64)),
    "eigh_512": call(rebuilt_from_eigh, definite(1, 512)),
    "cholesky_2500": call(torch.linalg.cholesky, definite(1, 2500)),
    "solve_2500": call(torch.linalg.solve, definite(1, 2500), normal(1, 2500, 1)),
    "inverse_complex": call(on_complex(torch.linalg.inv), definite(1, 256)),
    "cholesky_complex": call(on_complex(torch.linalg.cholesky), definite(1, 256)),
    "qr_complex": call(on_complex(lambda z: torch.linalg.qr(z).Q), normal(256, 64)),
    "eigvalsh_512": call(torch.linalg.eigvalsh, definite(1, 512)),
    "eigvalsh_small": call(torch.linalg.eigvalsh, definite(5000, 3)),
    "matmul_integers": call(torch.matmul, *[below(100, 200, 200)] * 2),
    "bilinear_layer": call(nn.Bilinear(64, 64, 32), *[normal(256, 64)] * 2),
}
OTHERS = {
    "sin_float64": call(torch.sin, DOUBLES),
    "pow_float64": call(lambda x: x.abs() ** 1.7, DOUBLES),
    "erf_float64": call(torch.erf, DOUBLES),
    "polygamma": call(lambda x: torch.polygamma(2, x), uniform(100_000)),
    "zeta": call(lambda x: torch.special.zeta(x + 2, x), uniform(50_000)),
    "gelu_half": call(f.gelu, HALVES),
    "isclose": call(torch.isclose, ROWS, ROWS),
    "shift_and_mask": call(lambda x: x >> 4 & 15, PIXELS),
    "fake_quantize": call(
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.125, 0, -128, 127), ROWS
    ),
    "prelu": call(nn.PReLU(64), IMAGES),
    "diff": call(torch.diff, ROWS),
    "nanmedian": call(lambda x: x.nanmedian(1).values, ROWS),
    "renorm": call(lambda x: x.renorm(2, 0, 1), ROWS),
    "rot90": call(lambda x: x.rot90(1, (2, 3)).contiguous(), PHOTO),
    "channel_shuffle": call(nn.ChannelShuffle(4), IMAGES),
    "diag_embed": call(torch.diag_embed, normal(100, 100)),
    "lp_pool2d": call(nn.LPPool2d(2, 3, 2), IMAGES),
    "affine_grid": call(lambda x: f.affine_grid(x, [8, 3, 200, 200], False), normal(8, 2, 3)),
}
SHAPES = SELECTING | SCANNING | REDUCING | INDEXING | POOLING | LOSSES | ALGEBRA | OTHERS
