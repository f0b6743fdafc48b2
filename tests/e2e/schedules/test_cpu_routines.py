"""The CPU family's routines and its schedules for awkward layouts, on three widths of vector."""

import math

import pytest
import torch
from torch import fft, linalg
from torch.export import Dim
from torch.nn import functional as F

from harness import COMMAND, export, portfire

FLAGS = "--plugin", COMMAND.parent / "tests/other_cpu.so", "--device", "other:0"
full = pytest.mark.full


@pytest.fixture(params=[64, pytest.param(32, marks=full), pytest.param(16, marks=full)])
def dtype(request, monkeypatch):
    """Also sets the width of a vector, and with it the number of cores."""
    monkeypatch.setenv("VECTOR_BYTES", str(request.param))
    monkeypatch.setenv("CORES", str(request.param % 5 + 1))
    return torch.float64 if request.param == 32 else torch.float32


def check_using(kernels, body, *sample, feeds=None, **options):
    program = export(body, *sample, **options)
    listing = portfire("inspect", program.path, "--kernels", *FLAGS).stdout
    assert [name for name in kernels if f" {name}_" not in listing] == []
    program.check(*FLAGS, feeds=feeds)


def test_systems_of_any_size(dtype):
    def body(a, b):
        positive = a @ a.mT
        above = torch.full_like(a, math.nan).triu(1)  # which must not be read
        return {
            "solve": linalg.solve(a, b),
            "factors": (
                *linalg.lu_factor(a),
                *linalg.lu_factor(a[:, :2]),
                *linalg.lu_factor(a[..., :2]),
            ),
            "cholesky": linalg.cholesky(positive + above),
            "triangle": linalg.solve_triangular(positive[0] + above[0], b, upper=False),
        }

    def feed(n, columns):
        a = torch.randn(2, n, n, dtype=dtype) / n**0.5 + 3 * torch.eye(n)[torch.randperm(n)]
        return a, torch.randn(2, n, columns, dtype=dtype)

    feeds = [feed(37, 5), feed(3, 130), feed(16, 64), feed(113, 2), feed(263, 19)]
    n = Dim("n", min=3)
    shapes = [{1: n, 2: n}, {1: n, 2: Dim("columns", min=2)}]
    check_using(["factorise", "substitute"], body, *feeds[0], feeds=feeds, dynamic_shapes=shapes)


def test_a_pivot_whose_row_number_is_no_float32():
    def body(peak):
        column = (torch.arange(2**24 + 8) == peak).float() + 1
        return linalg.lu_factor(column[:, None]).pivots

    check_using(["factorise"], body, torch.tensor(2**24 + 1))


@pytest.mark.parametrize("n", [521, pytest.param(1100, marks=full)])
def test_matrices_that_are_halved(n):
    def body(a, b, spoiled):
        positive = a @ a.mT + torch.full_like(a, math.nan).triu(1)
        tall = torch.cat([a, a.flip(-1) / 2], -2)
        return {
            "solve": linalg.solve(a, b),
            "factors": (*linalg.lu_factor(tall), *linalg.lu_factor(tall.mT)),
            "cholesky": linalg.cholesky(positive),
            "failure": linalg.cholesky_ex(positive - spoiled.diag()).info,
        }

    a = torch.randn(2, n, n).double() / n**0.5 + 3 * torch.eye(n)[torch.randperm(n)]
    spoiled = 100 * (torch.arange(n) == n - 70).double()
    check_using(["factorise", "substitute"], body, a, torch.randn(2, n, 3).double(), spoiled)


@pytest.mark.parametrize(
    "shape", [(37, 22), *(pytest.param(s, marks=full) for s in [(5, 41), (64, 64), (9, 1), (1, 3)])]
)
def test_reflections(dtype, shape):
    def body(a, c):
        vectors, taus = torch.geqrf(a)
        products = torch.ormqr(vectors, taus, c), torch.ormqr(vectors, taus, c, transpose=True)
        q, r = linalg.qr(a * scales, "complete")
        return vectors, taus, products, q, r / scales

    a, scales = torch.randn(3, *shape, dtype=dtype), torch.tensor([1e30, 1, 1e-30]).view(3, 1, 1)
    a[1] = a[1].triu()
    a[2, :, 0] = 0
    check_using(["factorise", "reflect"], body, a, torch.randn(3, shape[0], 6, dtype=dtype))


@pytest.mark.parametrize("n", [45, *(pytest.param(n, marks=full) for n in (1, 3, 530))])
def test_complex_matrices(dtype, n):
    def body(a, b, scale):
        a, b = torch.view_as_complex(a), torch.view_as_complex(b)
        vectors, taus = torch.geqrf(b)
        results = [
            linalg.solve(a * scale, b * scale),
            linalg.lu_factor(a)[0],
            linalg.cholesky(a @ a.mH),
            vectors,
            taus,
            torch.ormqr(vectors, taus, a, transpose=True),
            linalg.qr(b * scale).Q,
        ]
        return [torch.view_as_real(z) for z in results]

    a = torch.randn(2, n, n, 2, dtype=dtype) / n**0.5
    a += torch.eye(n)[torch.randperm(n), :, None] * torch.tensor([3, -4])
    scale = torch.tensor([1e25, 1e-25], dtype=dtype).view(2, 1, 1)  # whose squares are out of range
    kernels = ["factorise", "substitute", "reflect"]
    check_using(kernels, body, a, torch.randn(2, n, 7, 2, dtype=dtype), scale)


@full
@pytest.mark.parametrize("n", [1, 2, 19, 64, 131])
def test_spectra_that_are_hard_to_find(dtype, n):
    def body(a):
        values, vectors = linalg.eigh(a)
        scale = a.abs().amax((1, 2), keepdim=True).clamp(min=1e-35)
        return {
            "eigenvalues": values / scale[:, 0],
            "alone": linalg.eigvalsh(a) / scale[:, 0],
            "product": vectors * values[:, None] @ vectors.mT / scale,
            "orthogonal": vectors @ vectors.mT,
            "singular values": linalg.svdvals(a) / scale[:, 0],
        }

    noise, steps = torch.randn(n, n, dtype=dtype), torch.arange(n, dtype=dtype)
    turn, general = linalg.qr(noise).Q, noise + noise.T
    neighbours = ((steps - steps[:, None]).abs() == 1).to(dtype)
    cases = [general, general * 1e30, general * 1e-30, noise * 0, noise * 0 + 1, neighbours]
    cases += [turn @ turn.T, turn * (steps % 3) @ turn.T, turn * 0.3**steps @ turn.T]
    cases += [neighbours + (steps - n // 2).abs().diag(), steps.flip(0).diag()]
    check_using(["factorise"], body, torch.stack([(a + a.T) / 2 for a in cases]))


def test_spectra_of_any_size(dtype):
    def body(a):
        values, vectors = linalg.eigh(a + a.mT)
        return values, vectors * values[:, None] @ vectors.mT, linalg.svdvals(a)

    feeds = [(torch.randn(2, n, n, dtype=dtype) / n**0.5,) for n in (7, 2, 64, 128, 129, 270)]
    n = Dim("n", min=2)
    shapes = [{1: n, 2: n}]
    check_using(["rotate", "reflect"], body, *feeds[0], feeds=feeds, dynamic_shapes=shapes)


def test_small_singular_values_keep_their_size(dtype):
    a = torch.randn(30, 6, dtype=dtype) * torch.tensor([1, 1e-2, 1, 1e-5, 0, 1])
    check_using([], lambda a: (linalg.svdvals(a)[:5].log(), linalg.matrix_rank(a)), a)


@pytest.mark.parametrize("least", [1e-2, pytest.param(1e-5, marks=full), 1e-14])
def test_float64_singular_values_are_as_exact_as_eagers(least):
    """Pairs of them are equal, and the squares of the least are lost in the greatest's."""
    left, right = (linalg.qr(torch.randn(rows, 20).double()).Q for rows in (33, 20))
    values = torch.logspace(0, math.log10(least), 10, dtype=torch.float64).repeat_interleave(2)
    a = left * values @ right

    def body(a):
        u, s, vh = linalg.svd(a, full_matrices=False)
        return linalg.svdvals(a), s, u * s @ vh, vh @ vh.T

    got = export(body, a).run("--schedule", "cpu")
    for k, want in enumerate([values, values, a, torch.eye(20).double()]):
        torch.testing.assert_close(got[f"output_{k}"], want, rtol=0, atol=5e-15)


@pytest.mark.parametrize("n", [16, pytest.param(21, marks=full)])
def test_the_shortest_transforms(dtype, n):
    def body(x):
        spectrum = fft.rfft(x)
        return torch.view_as_real(spectrum), fft.irfft(spectrum * 1j, n), fft.ifft(x + 1j).abs()

    check_using(["fft"], body, torch.randn(19, n, dtype=dtype))


@full
def test_many_long_transforms(dtype):
    def body(x):
        return torch.view_as_real(fft.rfft(x, norm="ortho")), fft.irfft(x[:, :3001] * 1j + 1)

    check_using(["fft"], body, torch.randn(17, 6000, dtype=dtype))


@pytest.mark.parametrize(
    "n", [120, 286, *(pytest.param(n, marks=full) for n in (32, 169, 245, 1024))]
)
def test_transforms(dtype, n):
    def body(x):
        z = torch.complex(x, x.flip(1))
        half = fft.rfft(x)
        spectra = half, fft.ifft(z.T, dim=0), fft.fft(x, norm="ortho")
        return [*map(torch.view_as_real, spectra)], fft.irfft(z, n), half[:, 0].angle()

    feeds = [(torch.randn(rows, n, dtype=dtype),) for rows in (21, 2, 96)]
    check_using(["fft"], body, *feeds[0], feeds=feeds, dynamic_shapes=[{0: Dim.DYNAMIC}])


def test_gathers_and_short_innermost_loops(dtype):
    def body(x, pixels, at):
        z = torch.view_as_complex(x.flatten()[:9000].view(-1, 2))
        return {
            "shrunk": F.interpolate(x, (30, 67), mode="bilinear", antialias=True),
            "channels last": pixels.permute(0, 2, 3, 1).contiguous(),
            "transposed": pixels.mT.contiguous(),
            "product": torch.view_as_real(z * z.flip(0)),
            "logarithms": x.abs().log().flatten()[at],
            "window": F.max_pool1d(x.view(3, -1), 13, 1, 6),
            "points": x.view(-1, 3).amax(0),
        }

    x = torch.randn(1, 3, 70, 203, dtype=dtype)
    pixels = torch.randint(256, x.shape, dtype=torch.uint8)
    check_using(["interleave", "transpose"], body, x, pixels, torch.randint(-9000, 9000, (99,)))


@full
def test_few_channels_and_columns(dtype):
    def body(x, at, starts, picture):
        return {
            "picture": F.conv_transpose2d(x, weights, None, 2, 1),
            "groups": F.conv_transpose2d(x, weights[:, :1], None, (4, 2), groups=2),
            "bags": F.embedding_bag(at, x[0, 0], starts),
            "along": x.logcumsumexp(3),
            "long": x.flatten().repeat(13).logcumsumexp(0),
            "pixels": F.interpolate(picture, (50, 99), mode="bicubic", antialias=True),
            "edges": [
                F.pad(x, (2, 0, 1, 3), mode) for mode in ("reflect", "replicate", "circular")
            ],
        }

    weights, x = torch.randn(16, 3, 4, 4, dtype=dtype), torch.randn(2, 16, 11, 23, dtype=dtype)
    picture = torch.randint(256, (1, 3, 90, 150), dtype=torch.uint8)
    check_using(["segments"], body, x, torch.randint(11, (50,)), torch.arange(0, 50, 7), picture)
