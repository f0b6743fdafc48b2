"""Pooling, padding and resizing: what the operator database has no samples for."""

import math

import torch
import torch.nn.functional as F
from torch.export import Dim

from harness import check

aten = torch.ops.aten


def test_one_compile_serves_every_image_size():
    def program(x):
        resize = F.interpolate
        return {
            "max": F.max_pool2d(x, 3, 2, 1, return_indices=True),
            "average": F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            "adaptive": F.adaptive_avg_pool2d(x, (3, 5)),
            "adaptive max": F.adaptive_max_pool2d(x, (4, 1), return_indices=True),
            "reflect": F.pad(x, (2, 1, 0, 3), "reflect"),
            "circular": F.pad(x, (2, 1, 1, 0), "circular"),
            "twice": resize(x, scale_factor=2),
            "nearest": resize(x, size=(7, 12), mode="nearest-exact"),
            "bilinear": resize(x, scale_factor=1.5, mode="bilinear"),
            "bicubic": resize(x, size=(5, 9), mode="bicubic", align_corners=True),
            "antialiased": resize(x, size=(4, 6), mode="bilinear", antialias=True),
            "patches": F.unfold(x, 3, dilation=2, padding=1, stride=2),
        }

    feeds = [(torch.randn(2, 3, h, w),) for h, w in ((11, 14), (9, 15), (30, 17))]
    sizes = {2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    check(program, *feeds[0], dynamic_shapes=(sizes,), feeds=feeds)


def test_which_element_is_the_maximum():
    def program(x):
        return {
            "padded": F.max_pool2d(x, 3, 2, 1, return_indices=True),
            "overhanging": F.max_pool2d(x, 2, 2, 0, 2, ceil_mode=True, return_indices=True),
            "adaptive": F.adaptive_max_pool2d(x, (4, 3), return_indices=True),
        }

    x = torch.randint(3, (3, 6, 7)).float()
    x[1] = -math.inf
    x[2, 2:4, 1:4] = math.nan
    check(program, x)


def test_pooling_backwards():
    def program(x):
        window = ([3, 2], [2, 1], [1, 1])
        greatest, positions = F.max_pool2d(x, *window, return_indices=True)
        average = F.avg_pool2d(x, *window, ceil_mode=True)
        halved = F.max_pool2d(x, 2, return_indices=True)
        return {
            "max": aten.max_pool2d_with_indices_backward(
                greatest, x, *window, [1, 1], False, positions
            ),
            "average": aten.avg_pool2d_backward(average, x, *window, True, True, None),
            "unpadded": aten.avg_pool2d_backward(average, x, *window, True, False, None),
            "adaptive": aten._adaptive_avg_pool2d_backward(x[..., :3, :4], x),
            "unpool": F.max_unpool2d(*halved, 2, output_size=x.shape),
        }

    check(program, torch.randn(2, 3, 8, 7))
