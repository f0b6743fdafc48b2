"""Special functions over their whole ranges, with poles, infinities and NaN."""

import math

import pytest
import torch
from torch import special

from harness import check

EDGES = [0, 1, -1, 2, -2, math.nan]
BESSEL = [f"bessel_{kind}" for kind in ("j0", "j1", "y0", "y1")]
BESSEL += [f"scaled_modified_bessel_k{n}" for n in "01"] + ["i0e", "i1e", "erfcx"]
POLYNOMIALS = ["chebyshev_polynomial_t", "shifted_chebyshev_polynomial_w", "hermite_polynomial_he"]
POLYNOMIALS += ["laguerre_polynomial_l", "legendre_polynomial_p"]


def spread(low, high, dtype):
    sizes = torch.logspace(low, high, 40, dtype=dtype)
    return torch.cat([sizes, -sizes[::4], torch.tensor(EDGES, dtype=dtype)])


def by_exact_size(values):
    """Elements of very different sizes, so that the small ones are compared too."""
    return torch.stack([values.abs().clamp(min=1e-30).log(), values.clamp(-1, 1)])


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_bessel_functions(dtype):
    def body(x):
        results = {name: by_exact_size(getattr(special, name)(x)) for name in BESSEL}
        return results, torch.kaiser_window(9, False, 8.0, dtype=dtype)

    check(body, spread(-9, 1.9, dtype))


@pytest.mark.full
def test_exp2_and_whole_numbers(schedule):
    def body(x, a, n):
        exact = torch.exp2(x.round()).view(torch.int32)
        return exact, by_exact_size(torch.exp2(x)), a**n, a.pow(n % 5), a.gcd(n), a.lcm(n[:1])

    x = torch.cat([torch.linspace(-160, 135, 590), torch.tensor([math.inf, -math.inf])])
    a, n = torch.randint(-(2**20), 2**20, (100,)), torch.randint(70, (100,))
    a[:2], n[:2] = torch.tensor([7540113804746346429, 0]), torch.tensor([4660046610375530309, 0])
    check(body, x, a, n, flags=schedule)


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_gamma_functions(dtype):
    def body(x, q):
        a = torch.cat([x, x.new_tensor([math.inf])])[:, None]
        return {
            "lower": torch.igamma(a, a.T),
            "upper": torch.igammac(a, a + a.sqrt() * q),
            "zeta": by_exact_size(special.zeta(q.new_tensor([[0.5], [1], [1.5], [3], [8]]), q)),
            "polygamma": by_exact_size(torch.polygamma(3, q)),
        }

    check(body, spread(-3, 6, dtype), torch.tensor([-2, -1.3, -0.2, 0, 0.01, 0.7, 5], dtype=dtype))


def test_polynomials():
    x, n = torch.linspace(-1.1, 1.1, 9), torch.tensor([-1, 0, 1, 2, 3.7, 9])[:, None]
    check(lambda x, n: {name: getattr(special, name)(x, n) for name in POLYNOMIALS}, x, n)
