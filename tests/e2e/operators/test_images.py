"""Pooling, padding and resizing: what the operator database has no samples for."""

import itertools
import math

import pytest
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


def resized_pixels(picture, sizes):
    modes = itertools.product(("bilinear", "bicubic"), (False, True), sizes)
    return {
        f"{mode} {smooth} {size}": F.interpolate(picture, size, mode=mode, antialias=smooth)
        for mode, smooth, size in modes
    }


@pytest.mark.full
def test_uint8_pictures_are_resized_exactly(schedule):
    picture = torch.randint(256, (2, 3, 37, 50), dtype=torch.uint8)
    check(lambda x: resized_pixels(x, [(16, 71), (90, 7)]), picture, flags=schedule)


def test_uint8_pictures_of_any_size():
    def body(x):
        smooth = F.interpolate(x, (24, 24), mode="bilinear", antialias=True)
        return F.interpolate(smooth, scale_factor=(1.7, 1), mode="bicubic", align_corners=True)

    sizes = (40, 50), (24, 9), (301, 777)
    feeds = [(torch.randint(256, (1, 3, *size), dtype=torch.uint8),) for size in sizes]
    any_size = torch.export.Dim.AUTO
    check(body, *feeds[0], feeds=feeds, dynamic_shapes=[{2: any_size, 3: any_size}])


def test_pad_sequence():
    def body(*rows):
        pad = torch.nn.utils.rnn.pad_sequence
        return pad(rows), pad(rows, True, -1, "left")

    check(body, torch.randn(3, 2), torch.randn(5, 2), torch.randn(0, 2))


def test_folding_by_layers_and_by_scattering():
    windows = [  # kernel, dilation, padding, stride
        (3, 1, 1, 1),
        ((2, 3), (3, 2), (0, 4), 1),
        (2, 1, 0, 2),
        ((5, 2), 1, (2, 0), (2, 3)),
        (3, 2, 1, 2),
        ((1, 10), 1, 0, 1),
    ]
    patches = [F.unfold(torch.randn(2, 3, 9, 13), *window) for window in windows]

    def fold_all(*patches):
        return [F.fold(x, (9, 13), *window) for x, window in zip(patches, windows, strict=True)]

    check(fold_all, *patches)
