"""Random operators cannot give eager's numbers, so their distributions are compared."""

import pytest
import torch
import torch.nn.functional as F
from torch._higher_order_ops import map as map_over

from harness import USAGE, export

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


def philox(counter, key):
    """Philox4x32-10, as its paper gives it."""
    for _ in range(10):
        left, right = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        words = right >> 32 ^ counter[1] ^ key[0], right, left >> 32 ^ counter[3] ^ key[1], left
        counter = [word % 2**32 for word in words]
        key = (key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32
    return counter


def test_numbers_follow_from_the_seed_alone():
    def program(x):
        first = torch.rand(37, dtype=torch.float64)
        rounds = map_over(lambda row: row + torch.rand(20), x)
        return first, rounds, first[:, None].expand(37, 3) + 0

    seed = 2**63 + 5
    exported = export(program, torch.zeros(6, 20))
    got = exported.run("--seed", seed)
    words = [philox((position, 0, 0, 0), (5, 2**31)) for position in range(37)]
    assert got["output_0"].tolist() == [((w[1] << 32 | w[0]) >> 11) / 2**53 for w in words]
    assert got["output_1"].unique().numel() == 6 * 20
    assert torch.equal(got["output_2"][:, 2], got["output_0"])
    on_gpu, by_default = exported.run("--seed", seed, "--schedule", "gpu"), exported.run()
    for name, numbers in got.items():
        assert torch.equal(on_gpu[name], numbers)
        assert (by_default[name] != numbers).all()
    exported.refused(USAGE, "--seed", flags=("--seed", "-1"))
