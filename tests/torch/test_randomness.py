"""Random operators cannot give eager's numbers, so their distributions are compared."""

import pytest
import torch
import torch.nn.functional as F

from harness import export

COUNT = 20_000


def draws(x):
    weights = torch.arange(5.0) % 4
    return {
        "rand": torch.rand(COUNT),
        "rand in bfloat16": torch.rand(COUNT, dtype=torch.bfloat16),
        "two draws": torch.rand_like(x) - torch.rand_like(x),
        "randn": torch.randn(COUNT),
        "normal": torch.normal(x, 3.0),
        "uniform": x.clone().uniform_(-2, 5),
        "exponential": x.clone().exponential_(2),
        "log_normal": x.clone().log_normal_(0, 0.5),
        "cauchy": x.clone().cauchy_(1, 2),
        "geometric": x.clone().geometric_(0.3),
        "bernoulli": torch.bernoulli(x / 4),
        "randint": torch.randint(-3, 4, (COUNT,)),
        "wide randint": torch.randint(2**50, (COUNT,)),
        "with replacement": torch.multinomial(weights, COUNT, replacement=True),
        "without replacement": torch.multinomial(weights.expand(COUNT, 5), 2)[:, 1],
        "dropout": F.dropout(x, 0.25),
        "two dropouts": F.dropout(x, 0.5) - F.dropout(x, 0.5),
        "alpha_dropout": F.alpha_dropout(x, 0.25, training=True),
        "rrelu": F.rrelu(-x, training=True),
        "channels": F.dropout1d(x[None, :, None].expand(1, -1, 4), 0.5).sum(2)[0],
        "randperm": torch.randperm(COUNT),
    }


@pytest.fixture(scope="module")
def drawn():
    x = torch.ones(COUNT)
    outputs = export(draws, x).run()
    torch.manual_seed(0)
    return {name: (outputs[f"output_{k}"], want) for k, (name, want) in enumerate(draws(x).items())}


def greatest_gap(a, b):
    """Between two samples' cumulative distributions: Kolmogorov and Smirnov's statistic."""
    a, b = a.double().sort().values, b.double().sort().values
    points = torch.cat([a, b]) + 1e-5  # past the rounding of values that occur often
    return (torch.searchsorted(a, points) - torch.searchsorted(b, points)).abs().max() / len(a)


def test_distributions_are_eagers(drawn):
    for name, (got, want) in drawn.items():
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        # By chance, the gap exceeds this once in thirty million tries.
        assert greatest_gap(got, want) < 0.03, name


def test_uniform_numbers_stay_below_one(drawn):
    assert drawn["rand in bfloat16"][0].max() < 1


def test_neighbours_are_uncorrelated(drawn):
    for name in ("rand", "randn", "randperm"):
        got = drawn[name][0].double()
        assert torch.corrcoef(torch.stack([got[1:], got[:-1]]))[0, 1].abs() < 0.04, name


def test_randperm_is_a_permutation(drawn):
    assert torch.equal(drawn["randperm"][0].sort().values, torch.arange(COUNT))
