"""Factorisations and what follows from them, below and above the width of one panel."""

import pytest
import torch
from torch import linalg
from torch.export import Dim

from harness import BAD_INPUT, check, export


def matrices(n, dtype=torch.float64):
    return torch.randn(2, n, n, dtype=dtype)


def systems(a, b):
    positive = a @ a.mH + torch.eye(a.shape[-1])
    return {
        "solve": linalg.solve(a, b),
        "determinant": tuple(linalg.slogdet(a)),
        "cholesky": linalg.cholesky(positive, upper=True),
    }


@pytest.mark.full
def test_systems(schedule):
    check(systems, matrices(70), torch.randn(70, 3, dtype=torch.float64), flags=schedule)


def test_a_size_that_varies(schedule):
    feeds = [(matrices(n),) for n in (40, 2, 32, 97)]
    n = Dim("n", min=2, max=4096)
    check(linalg.inv, *feeds[0], flags=schedule, feeds=feeds, dynamic_shapes=[{1: n, 2: n}])


@pytest.mark.full
def test_failures_are_reported():
    a = matrices(3)
    a[1, :, 1] = 0
    export(linalg.inv, a).refused(BAD_INPUT, "singular")
    check(lambda a: (linalg.det(a), linalg.inv_ex(a).info, linalg.cholesky_ex(a).info), a)


@pytest.mark.full
def test_qr_has_lapacks_signs():
    a = torch.randn(2, 9, 5)
    a[0, 1:, 0] = 0
    check(lambda a: tuple(linalg.qr(a)), a).opt()


def test_singular_values():
    def body(a):
        u, s, vh = linalg.svd(a)
        return s, (u * s) @ vh[:5], vh @ vh.T, linalg.matrix_rank(a)

    check(body, torch.randn(5, 3) @ torch.randn(3, 8))


@pytest.mark.full
def test_the_rest(schedule):
    def body(a, z, tall):
        values, vectors = linalg.eigh(a, "U")
        return {
            "complex": systems(z, z[0]),
            "from the right": linalg.solve(z, z[0], left=False),
            "triangle": linalg.solve_triangular(a + 20 * torch.eye(45), a, upper=True),
            "tall": tuple(linalg.lu(tall)),
            "wide": tuple(linalg.lu(tall.T)),
            "complete": tuple(linalg.qr(z[:, :, :7], "complete")),
            "only R": linalg.qr(tall.T, "r").R,
            "eigenvalues": (values, vectors.abs()),
            "pseudo-inverse": linalg.pinv(tall * 1e-200),
            "exponential": linalg.matrix_exp(a),
        }

    z = matrices(34, torch.complex64) + 12 * torch.eye(34).roll(3, 0)
    check(body, matrices(45), z, torch.randn(90, 37, dtype=torch.float64), flags=schedule)


@pytest.mark.parametrize(
    "dtype",
    [
        torch.float32,
        *(pytest.param(each, marks=pytest.mark.full) for each in (torch.float64, torch.complex64)),
    ],
)
def test_factors_stay_orthogonal_when_columns_repeat(schedule, dtype):
    """Each step leaves a smaller remainder, until that is subnormal."""

    def body(a, marked):
        q, r = torch.linalg.qr(a)
        u = torch.linalg.svd(a.real).U
        results = q @ r, q.mH @ q, u.mT @ u
        finite = torch.linalg.qr(marked).Q.isfinite()
        return [torch.view_as_real(y) if y.is_complex() else y for y in results], finite

    ones, steps = torch.ones(40, 40, dtype=dtype), torch.arange(40)
    mixed = torch.where(steps < 30, ones, torch.randn_like(ones))
    a = torch.stack([ones, mixed, ones * torch.randn_like(ones[0]), (steps + steps[:, None]) % 2])
    marked = torch.randn(3, 13, 13, dtype=dtype)
    marked[0, 1, 12] = marked[1, 1, 6] = torch.nan
    export(body, a, marked).check(*schedule)


def test_a_size_that_varies_down_to_nothing(schedule):
    def body(a):
        return linalg.det(a), linalg.eigvalsh(a), linalg.qr(a).R

    n = Dim("n", min=0)
    feeds = [(matrices(n),) for n in (3, 0, 1)]
    check(body, *feeds[0], flags=schedule, feeds=feeds, dynamic_shapes=[{1: n, 2: n}])


def test_norms_of_a_complex_matrix_count_its_imaginary_part(schedule):
    def body(parts):
        z = torch.view_as_complex(parts)
        return linalg.svdvals(z), linalg.matrix_norm(z, -2), linalg.norm(z[0].T, "nuc")

    check(body, torch.randn(2, 5, 3, 2), flags=schedule)
