"""Tensors whose places in memory matter, and linear algebra, whose gradients depend on them."""

import pytest
import torch
from torch.testing import assert_close

import portfire
from portfire import _backend

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("built_library")]


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    _backend.told.clear()


def compiled(function, **options):
    return torch.compile(function, backend=_backend.backend, options={"device": "cpu"} | options)


def write_then_read(a, b):
    a.mul_(2)
    return a + b


@pytest.mark.parametrize("traced_apart", [False, True])
@pytest.mark.parametrize("share", [lambda x: torch.from_numpy(x.numpy()), torch.from_dlpack])
def test_inputs_that_overlap_through_another_library(share, traced_apart):
    fast, x = compiled(write_then_read), torch.arange(6.0)
    if traced_apart:
        fast(torch.ones(4), torch.ones(4))
    with pytest.warns(portfire.Notice, match="overlap"):
        assert fast(share(x[:4]), share(x[2:])).tolist() == [4, 8, 8, 11]


def test_a_written_input_cannot_overlap_a_device_tensor():
    class Model(torch.nn.Module):
        forward = staticmethod(write_then_read)

    device, x = portfire.Device("cpu"), torch.ones(16)
    program = portfire.compile(torch.export.export(Model(), (x + 0, x + 0)), device=device)
    assert program(x + 0, device.from_dlpack(x)).numpy().tolist() == [3] * 16
    with pytest.raises(portfire.BadInputError, match="shares memory"):
        program(x, device.from_dlpack(x))


def test_as_strided_of_results_that_do_not_fill_their_storage():
    def read(x):
        with_gaps = torch.empty_strided((3, 4), (8, 2)).copy_(x)
        with_offset = torch.slice_scatter((x * 2)[1:], x[:1], 0, 0, 1)
        return with_gaps.as_strided((2,), (8,)) + 1, with_offset.as_strided((4,), (1,), 2)

    x = torch.arange(12.0).view(3, 4)
    with pytest.warns(portfire.Notice, match="does not fill its storage"):
        assert_close(compiled(read)(x), read(x))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_gradients_of_linear_algebra(dtype, transposed):
    def losses(a, b):
        linalg = torch.linalg
        results = linalg.solve(a, b), linalg.solve(a, b, left=False), linalg.inv(a), linalg.det(a)
        results += linalg.slogdet(a)[1], linalg.cholesky(a @ a.mH)
        return sum(each.abs().square().sum() for each in results)

    a, b = torch.randn(2, 2, 3, 3, dtype=dtype, generator=torch.manual_seed(0))
    a = (a.mT if transposed else a).requires_grad_()
    got, want = compiled(losses, fallback=False)(a, b), losses(a, b)
    assert_close((got, torch.autograd.grad(got, a)), (want, torch.autograd.grad(want, a)))


def test_a_failed_factorisation_raises_pytorchs_error():
    with pytest.raises(torch.linalg.LinAlgError, match="positive-definite"):
        compiled(lambda a: torch.linalg.cholesky(a))(-torch.eye(3))
