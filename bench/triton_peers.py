"""The cases of hot_loops.py in Triton, with fixed sizes like ours. They are only compiled."""

from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

VERSION: str = triton.__version__


def matmul(
    x: tl.tensor, w: tl.tensor, out: tl.tensor, side: tl.constexpr, step: tl.constexpr
) -> None:
    size: tl.constexpr = 4096
    rows = tl.program_id(0) * side + tl.arange(0, side)
    columns = tl.program_id(1) * side + tl.arange(0, side)
    left = x + rows[:, None] * size + tl.arange(0, step)[None, :]
    right = w + columns[None, :] * size + tl.arange(0, step)[:, None]
    sums = tl.zeros((side, side), tl.float32)
    for first in range(0, size, step):
        sums = tl.dot(tl.load(left + first), tl.load(right + first), sums)
    tl.store(out + rows[:, None] * size + columns[None, :], sums.to(tl.float16))


def convolution(
    x: tl.tensor, w: tl.tensor, out: tl.tensor, side: tl.constexpr, step: tl.constexpr
) -> None:
    """3x3, over a channels-last input that has its padding in memory, as our copy of it does."""
    channels: tl.constexpr = 256
    width: tl.constexpr = 28
    places = tl.program_id(0) * side + tl.arange(0, side)
    columns = tl.program_id(1) * side + tl.arange(0, side)
    line = places // (width * width) * (width + 2) + places // width % width
    corner = (line * (width + 2) + places % width) * channels
    left = x + corner[:, None] + tl.arange(0, step)[None, :]
    right = w + columns[None, :] * (9 * channels) + tl.arange(0, step)[:, None]
    sums = tl.zeros((side, side), tl.float32)
    for first in range(0, 9 * channels, step):
        skipped = first // (3 * channels) * ((width - 1) * channels)
        sums = tl.dot(tl.load(left + (first + skipped)), tl.load(right + first), sums)
    tl.store(out + places[:, None] * channels + columns[None, :], sums.to(tl.float16))


def attention(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, side: tl.constexpr, step: tl.constexpr
) -> None:
    """Causal. One loop masks every block, which is also what the count of ours takes in."""
    depth: tl.constexpr = 128
    head = tl.program_id(1) * (4096 * depth) + tl.arange(0, depth)
    rows = tl.program_id(0) * side + tl.arange(0, side)
    queries = tl.load(q + rows[:, None] * depth + head[None, :])
    top = tl.full((side,), float("-inf"), tl.float32)
    total = tl.zeros((side,), tl.float32)
    sums = tl.zeros((side, depth), tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * side, step):
        keys = first + tl.arange(0, step)
        scores = tl.dot(queries, tl.load(k + keys[None, :] * depth + head[:, None]))
        scores = tl.where(keys[None, :] <= rows[:, None], scores, float("-inf"))
        scores *= 1.4426950408889634 / depth**0.5
        raised = tl.maximum(top, tl.max(scores, 1))
        weights = tl.exp2(scores - raised[:, None])
        rescale = tl.exp2(top - raised)
        total = total * rescale + tl.sum(weights, 1)
        values = tl.load(v + keys[:, None] * depth + head[None, :])
        sums = tl.dot(weights.to(tl.float16), values, sums * rescale[:, None])
        top = raised
    tl.store(out + rows[:, None] * depth + head[None, :], (sums / total[:, None]).to(tl.float16))


def build(function: Any, target: str, step: int, waves: int, stages: int) -> bytes:
    """Gives the code object, for tiles of 128 rows and aligned buffers below 2 GiB."""
    kernel, is_cdna = triton.jit(function), target.startswith("gfx9")
    constants = {"side": 128, "step": step}
    types = {name: "constexpr" if name in constants else "*fp16" for name in kernel.arg_names}
    promises = [["tt.divisibility", 16], ["tt.pointer_range", 32]]
    hints = {(i,): promises for i, name in enumerate(types) if name not in constants}
    options = {
        "num_warps": waves,
        "num_stages": stages,
        "enable_fp_fusion": True,
        **({"kpack": 2} if is_cdna else {}),
    }
    source = triton.compiler.ASTSource(kernel, types, constants, hints)
    built = triton.compile(source, GPUTarget("hip", target, 64 if is_cdna else 32), options)
    return bytes(built.asm["hsaco"])


def build_matmul(target: str) -> bytes:
    return build(matmul, target, 64 if target.startswith("gfx9") else 32, waves=4, stages=2)


def build_convolution(target: str) -> bytes:
    return build(convolution, target, 64 if target.startswith("gfx9") else 32, waves=4, stages=2)


def build_attention(target: str) -> bytes:
    step, waves = (64, 4) if target.startswith("gfx9") else (32, 8)
    return build(attention, target, step, waves, stages=1)
