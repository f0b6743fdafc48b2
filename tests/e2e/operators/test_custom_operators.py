"""Kernels that a user registers, through a plugin and through the C interface."""

import importlib.util

import pytest
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.export import Dim

import portfire
from harness import COMMAND, ROOT, UNSUPPORTED, compare, export
from harness import portfire as command

PLUGIN = "--plugin", COMMAND.parent / "examples/kernels.so"


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location("example", ROOT / "examples/operator/spiking.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return export(module.Network(), torch.randn(50, 8), dynamic_shapes=({0: Dim("length")},))


def test_the_example(example):
    example.refused(UNSUPPORTED, "example.snake.default", "example.leaky_spikes.default")
    example.check(*PLUGIN, feeds=[example.sample, (torch.randn(1001, 8),)])


@pytest.mark.full
def test_saved_forms(example, tmp_path):
    want = example.module(*example.sample)
    command("compile", example.path, *PLUGIN, "-o", tmp_path / "model.pfx")
    command("opt", example.path, *PLUGIN, "-o", tmp_path / "model.pt2")
    inputs = example.write_feed(example.sample)
    command("run", tmp_path / "model.pfx", "-i", inputs, "-o", tmp_path / "out.safetensors")
    compare(load_file(tmp_path / "out.safetensors"), want)
    torch.testing.assert_close(
        torch.export.load(tmp_path / "model.pt2").module()(*example.sample), want
    )


@pytest.mark.full
@pytest.mark.rocm
def test_it_compiles_for_a_gpu(example, tmp_path):
    if "gfx942" not in command("devices", "--targets").stdout:
        pytest.skip("no compiler for gfx942 is installed")
    command("compile", example.path, *PLUGIN, "--target", "hip:gfx942", "--emit", tmp_path)
    assert b"custom_" in (tmp_path / "kernels.co").read_bytes()


@torch.library.custom_op("tests::rotate", mutates_args=())
def rotate(x: Tensor, steps: list[int], bias: Tensor | None = None, fill: float = -0.1) -> Tensor:
    rolled = x.flatten().roll(sum(steps)).view(x.shape)
    return (rolled if bias is None else rolled + bias).nan_to_num(fill)


rotate.register_fake(lambda x, steps, bias=None, fill=-0.1: x.new_empty(x.shape))

ROTATE = """
    i64 from = index + x_count;

    for (int i = 0; i < steps_count; i++) from -= steps[i];
    const x_type value = x[from % x_count] + (bias_count ? bias[index % bias_count] : 0);
    out0[index] = value;
    if (value == value) return;
    out0[index] = fill;
"""


@pytest.mark.usefixtures("built_library")
def test_every_kind_of_argument():
    """In a loop, the result takes the place of an operand that other threads still read."""

    def body(x, bias):
        def step(count, y):
            return count + 1, rotate(y, [1, 2])

        looped = torch.while_loop(lambda count, _: count < 3, step, (torch.tensor(0), x))[1]
        return (
            looped,
            rotate(x.T, []),
            rotate(x.half(), [3], bias.half(), 7),
            rotate(x.double(), [1]),
        )

    x, bias = torch.randn(40, 30), torch.randn(30)
    x[0, 0] = torch.nan
    portfire.register_operator(str(torch.ops.tests.rotate.default._schema), ROTATE)
    got = portfire.load(export(body, x, bias).path)(x, bias)
    torch.testing.assert_close(got, body(x, bias))


@pytest.mark.usefixtures("built_library")
@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ("swish(Tensor x) -> Tensor", "must start like"),
        ("a::b(Tensor(a!) x) -> ()", "must not write"),
        ("a::b(Tensor x, str mode) -> Tensor", "cannot take `mode`"),
        ("a::b(Tensor x, int n1) -> Tensor", "`n1` is taken"),
        ("a::b(Tensor x y) -> Tensor", "not understood"),
        ("aten::relu(Tensor self) -> Tensor", "built in"),
    ],
)
def test_malformed_definitions(schema, words):
    with pytest.raises(portfire.UsageError, match=words):
        portfire.register_operator(schema, "")
