"""torchvision's operators. Without that package, only nms runs, against its definition."""

import importlib.util

import pytest
import torch
from torch.export import Dim

from harness import check

if importlib.util.find_spec("torchvision"):
    from torchvision.ops import nms
else:

    @torch.library.custom_op("torchvision::nms", mutates_args=())
    def nms(dets: torch.Tensor, scores: torch.Tensor, iou_threshold: float) -> torch.Tensor:
        left, kept = scores.argsort(descending=True, stable=True), []
        areas = (dets[:, 2:] - dets[:, :2]).prod(1)
        while len(left):
            best, left = left[0], left[1:]
            sides = dets[left, 2:].minimum(dets[best, 2:]) - dets[left, :2].maximum(dets[best, :2])
            common = sides.clamp(min=0).prod(1)
            left = left[(common / (areas[best] + areas[left] - common)).double() <= iou_threshold]
            kept.append(best)
        return torch.tensor(kept, dtype=torch.int64)

    @nms.register_fake
    def _(dets, scores, iou_threshold):
        return dets.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def boxes(count, span):
    corner = torch.rand(count, 2) * span - 3
    return torch.cat([corner, corner + torch.rand(count, 2) * 12], 1)


def test_nms():
    """Whole coordinates give ratios that equal the threshold, and each box of the chain only just
    suppresses the next."""
    feeds = [((boxes(n, 40) + torch.tensor([0, 0, 1, 1])).floor(), torch.rand(n)) for n in (700, 2)]
    steps = torch.arange(300.0)
    feeds.append((steps[:, None] * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 2, 1]), -steps))
    n = Dim("n")
    check(lambda b, s: nms(b, s, 0.3), *feeds[0], feeds=feeds, dynamic_shapes=[{0: n}, {0: n}])


@pytest.mark.full
def test_regions(schedule):
    ops = pytest.importorskip("torchvision.ops", reason="torchvision is not installed")

    def body(x, regions):
        found = regions[regions[:, 1] > 0]
        return {
            "adaptive": ops.roi_align(x, regions, (3, 2), 0.9),
            "aligned": ops.roi_align(x, found, 2, 0.5, 2, aligned=True),
            "pooled": torch.ops.torchvision.roi_pool(x, regions, 0.5, 2, 3),
        }

    regions = torch.cat([torch.randint(2, (40, 1)), boxes(40, 24).round()], 1)
    x = torch.randn(2, 5, 11, 13)
    check(body, x, regions, feeds=[(x, regions), (x, regions * 0)], flags=schedule)


@pytest.mark.full
def test_autocast_leaves_the_regions_in_float32():
    pytest.importorskip("torchvision.ops", reason="torchvision is not installed")

    def body(x, regions):
        with torch.autocast("cpu", torch.bfloat16):
            return torch.ops.torchvision.roi_align(x, regions, 1.0, 2, 2, 1, False)

    regions = torch.tensor([[0, 300.7, 0.5, 303.1, 2.5]])
    check(body, torch.randn(1, 4, 4, 400).bfloat16(), regions)


@pytest.mark.full
def test_deformable_convolution(schedule):
    ops = pytest.importorskip("torchvision.ops", reason="torchvision is not installed")

    def body(x, offset, weight, bias, mask):
        return ops.deform_conv2d(x, offset, weight, bias, (2, 1), (1, 0), (1, 2), mask)

    shapes = (2, 6, 9, 8), (2, 36, 5, 6), (4, 3, 3, 2), (4,), (2, 18, 5, 6)
    check(body, *(torch.randn(shape) * 2 for shape in shapes), flags=schedule)


@pytest.mark.full
def test_ssd_with_its_post_processing(monkeypatch):
    vision = pytest.importorskip("torchvision", reason="torchvision is not installed")
    monkeypatch.setattr(
        vision.ops.boxes,
        "batched_nms",
        lambda boxes, scores, labels, limit: nms(boxes + labels[:, None] * 1e3, scores, limit),
    )
    model = vision.models.detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=4, detections_per_img=30
    )
    # Statistics that suit the random weights, so that the scores are not all but equal.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        model.head(list(model.backbone(torch.rand(4, 3, 320, 320) * 2 - 1).values()))
    check(model, [torch.rand(3, 240, 300)])
