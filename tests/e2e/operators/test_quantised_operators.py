"""Quantised programs as people export them: float8, fake quantisation, PT2E and subclasses."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch import nn
from torch.nn import functional

from harness import UNSUPPORTED, check, export

FLOAT8 = [
    getattr(torch, f"float8_{name}")
    for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")
]
PT2E = torch.ops.quantized_decomposed


def exactly(x):
    """Floats as integers, which the harness compares exactly; all NaNs are alike."""
    return torch.where(x.isnan(), 1, x.view(torch.int32))


class Float8Casts(nn.Module):
    """Weights are converted on the host, and inputs by a kernel."""

    def __init__(self, values):
        super().__init__()
        self.values = nn.Buffer(values)

    def forward(self, codes, values):
        results = {}
        for dtype in FLOAT8:
            results[f"from {dtype}"] = exactly(codes.view(dtype).float())
            results[f"moved {dtype}"] = codes.view(dtype).view(16, 16).T.clone().view(torch.uint8)
            results[f"to {dtype}"] = values.to(dtype).view(torch.uint8)
            results[f"through {dtype}"] = exactly(values.to(dtype).float())
            results[f"weight {dtype}"] = self.values.to(dtype).view(torch.uint8)
        return results


def test_float8_rounds_as_pytorch_does():
    # Every bfloat16 and its neighbours: that includes each tie of each format.
    bits = (torch.arange(1 << 16) << 16).to(torch.int32)
    values = torch.cat([bits, bits + 1, bits - 1]).view(torch.float32)
    values = torch.cat([values[~values.isnan()], torch.tensor([torch.nan])])
    check(Float8Casts(values), torch.arange(256).to(torch.uint8), values)


def test_float8_inputs_outputs_and_products():
    x, y = (torch.randn(16, 32).to(torch.float8_e4m3fn) for _ in range(2))

    def products(x, y, scale, bias):
        one = torch._scaled_mm(x, y.T, scale[0], scale[1], bias, out_dtype=torch.float32)
        return one, x.float() @ y.float().T

    check(products, x, y, torch.rand(2), torch.randn(16))
    got = export(lambda x: x.T.to(torch.float8_e5m2), x).run()["output_0"]
    assert got.dtype == torch.float8_e5m2
    assert torch.equal(got.float(), x.T.to(torch.float8_e5m2).float())


def test_views_as_other_dtypes_keep_every_bit(schedule):
    dtypes = torch.uint8, torch.int16, torch.float16, torch.bfloat16, torch.float32, torch.int64

    def views(*inputs):
        integers = torch.int8, torch.int16, torch.int32, torch.int64
        pairs = {f"{x.dtype} as {to}": x.view(to) for x in inputs for to in integers}
        floats = {f"by {to}": inputs[0].view(to)[1:].view(torch.uint8) for to in dtypes}
        return pairs | floats | {"bool": (inputs[0] & 1).view(torch.bool).view(torch.int16)}

    data = torch.randint(256, (40, 64), dtype=torch.uint8)
    data[:, 1::4] |= 0x7C  # NaNs of both kinds
    check(views, *(data.view(dtype).clone() for dtype in dtypes), flags=schedule)


def test_fake_quantisation():
    def faked(x, scales, zeros):
        learnt = torch._fake_quantize_learnable_per_channel_affine
        results = {
            "tensor": torch.fake_quantize_per_tensor_affine(x, 0.05, 2, -8, 7),
            "its own": torch.fake_quantize_per_tensor_affine(x, scales[0], zeros[0], -8, 7),
            "channel": torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -8, 7),
            "learnt": learnt(x, scales, zeros + 0.3, 1, -8, 7),
        }
        return {name: exactly(result + 0.0) for name, result in results.items()}

    x = torch.cat([torch.randn(50, 4), torch.arange(-40, 40).view(20, 4) * 0.025])
    inputs = x, torch.rand(4) / 4, torch.randint(-3, 3, (4,), dtype=torch.int32)
    check(faked, *inputs)
    check(faked, *inputs, decompose=True)


def test_pt2e_operators():
    def round_trips(x, scales, zeros):
        results, ends = {}, (-128, 127, torch.int8)

        def both_ways(name, kind, *grid, back=()):
            codes = getattr(PT2E, f"quantize_{kind}")(x, *grid)
            results[name] = codes, getattr(PT2E, f"dequantize_{kind}")(codes, *grid, *back)

        both_ways("fixed", "per_tensor", 0.03, 3, *ends)
        both_ways("dynamic", "per_tensor", *PT2E.choose_qparams(x, -128, 127, 1e-5, ends[2]), *ends)
        grid = PT2E.choose_qparams_symmetric(x, 0, 255, 1e-5, torch.uint8)
        both_ways("symmetric", "per_tensor", *grid, 0, 255, torch.uint8)
        both_ways("channels", "per_channel", scales[:, 0], zeros[:, 0], 0, *ends)
        grid = PT2E.choose_qparams_per_token_asymmetric(x, torch.int8)
        both_ways("tokens", "per_token", *grid, *ends, back=[torch.float32])
        both_ways("groups", "per_channel_group", scales, zeros, *ends, 8, back=[torch.float32])
        return results

    check(round_trips, torch.randn(6, 32), torch.rand(6, 4) / 20, torch.randint(-9, 9, (6, 4)))


class Scaled(torch.Tensor):
    """A weight in the manner of torchao's, whose codes may be such a weight again."""

    @staticmethod
    def __new__(cls, codes, scales):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=scales.dtype)

    def __init__(self, codes, scales):
        self.codes, self.scales, self.kind = codes, scales, torch.per_channel_symmetric

    def __tensor_flatten__(self):
        return ["codes", "scales"], None

    @classmethod
    def __tensor_unflatten__(cls, inner, *_):
        return cls(inner["codes"], inner["scales"])

    def plain(self):
        return (self.codes.plain() if isinstance(self.codes, Scaled) else self.codes) * self.scales

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is functional.linear:
            return function(args[0], args[1].plain(), *args[2:])
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.mm.default:
            return args[0] @ args[1].plain()
        return cls(function(args[0].codes), function(args[0].scales))  # detach and clone


class Untraced(nn.Linear):
    def forward(self, x):
        return torch.mm(x, self.weight)


def test_weights_that_are_subclasses():
    codes, x = torch.randint(-9, 9, (8, 8), dtype=torch.int8), torch.randn(3, 8)
    layers = nn.Sequential(nn.Linear(8, 8), Untraced(8, 8))
    for layer in layers:
        weight = Scaled(Scaled(codes, torch.rand(8, 1)), torch.rand(1, 8))
        layer.weight = nn.Parameter(weight, requires_grad=False)
    check(layers[0], x).opt()
    export(layers, x).refused(UNSUPPORTED, "subclass", "run_decompositions")


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_torchao_as_exported(dtype, schedule):
    ao = pytest.importorskip("torchao.quantization", reason="torchao is not installed")
    groups, skewed = ao.PerGroup(32), ao.MappingType.ASYMMETRIC
    configs = [
        ao.IntxWeightOnlyConfig(torch.int4, groups),
        ao.IntxWeightOnlyConfig(torch.int4, groups, mapping_type=skewed),
        ao.Int8WeightOnlyConfig(),
        ao.Int8WeightOnlyConfig(granularity=groups),
        ao.Int8DynamicActivationInt8WeightConfig(),
        ao.Int8DynamicActivationInt8WeightConfig(act_mapping_type=skewed),
        ao.Int8DynamicActivationIntxWeightConfig(torch.int4, groups),
        ao.Float8WeightOnlyConfig(),
    ]

    class SideBySide(nn.ModuleList):
        def forward(self, x):
            return [layer(x) for layer in self]

    layers = SideBySide(nn.Sequential(nn.Linear(128, 80, dtype=dtype)) for _ in configs)
    for layer, config in zip(layers, configs, strict=True):
        ao.quantize_(layer, config)
    feeds = [(torch.randn(rows, 128, dtype=dtype),) for rows in (20, 2, 70)]
    shapes = ({0: torch.export.Dim.AUTO},)
    check(layers, *feeds[0], flags=schedule, feeds=feeds, dynamic_shapes=shapes)
