"""What MPI and RCCL are asked for, where gloo is no guide."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from harness import COMMAND, SYSTEM
from jobs import Job, ops, total, wait
from ranks import finish, mpirun, needs_mpi, rccl_settings, start

pytestmark = needs_mpi


def outputs_of(job, *flags, env=None):
    mpirun(job.count, *job.arguments(), *flags, env=env)
    return [load_file(job.outputs / str(rank)) for rank in range(job.count)]


def assert_equal(got, want):
    for k, tensor in enumerate(want):
        torch.testing.assert_close(got[f"output_{k}"], tensor, rtol=0, atol=0, equal_nan=True)


def test_reductions_at_their_edges():
    """The large ones go in several pieces, of which the last is short."""

    def model(floats, halves, unsigned, narrow, large):
        scattered = ops.reduce_scatter_tensor(large.half(), "sum", 3, "0")
        return (
            *(total(floats, op=op) for op in ["min", "max"]),
            *(total(halves, op=op) for op in ["sum", "avg"]),
            total(unsigned, op="max"),
            total(narrow),
            total(large),
            wait(scattered),
        )

    nan, inf = torch.nan, torch.inf
    floats = torch.tensor([[nan, 1, 1, 2], [2, nan, 2, -inf], [3, 3, nan, 5]])
    halves = torch.tensor([[2048, 60000], [1, 60000], [1, 60000]]).half()
    unsigned = torch.tensor([[1], [2**64 - 1], [2**63]], dtype=torch.uint64)
    narrow = torch.full((3, 100), 100, dtype=torch.int8)
    large = torch.randint(-99, 99, (3, 3 * 200_001)).float()
    feeds = [
        [x[rank].clone() for x in (floats, halves, unsigned, narrow, large)] for rank in range(3)
    ]
    job = Job(*[model] * 3, sample=feeds[0])
    for rank, feed in enumerate(feeds):
        job.feed(rank, *feed)
    for rank, got in enumerate(outputs_of(job)):
        extremes = floats.amin(0), floats.amax(0)
        rounded_once = torch.tensor([2050, inf]).half(), halves.float().mean(0).half()
        sums = narrow.sum(0).char(), large.sum(0), large.sum(0).half().chunk(3)[rank]
        assert_equal(got, [*extremes, *rounded_once, unsigned[1], *sums])


def test_groups_may_start_in_a_circle():
    """No rank waits before it has started both of its collectives, so this is no deadlock."""

    def both(first, second):
        def model(x):
            started = ops.all_reduce(x, "sum", first), ops.all_reduce(x * 10, "sum", second)
            return [wait(y) + 0 for y in started]

        return model

    job = Job(both("a", "c"), both("b", "a"), both("c", "b"))
    for got in outputs_of(job, "--group=a=0,1", "--group=b=1,2", "--group=c=0,2"):
        assert_equal(got, [torch.full((4,), 11.0)] * 2)


@pytest.fixture(scope="module")
def mixed():
    def model(x):
        moved = ops.all_gather_into_tensor(x, 2, "0"), ops.broadcast(x, 1, "0")
        exchanged = ops.all_to_all_single(x, [2, 2], [2, 2], "0")
        scattered = ops.reduce_scatter_tensor(x.bfloat16(), "avg", 2, "0")
        return total(x), total(x, op="max"), *map(wait, [*moved, exchanged, scattered])

    job, x = Job(model, model), torch.arange(8.0).view(2, 4)
    for rank in range(2):
        job.feed(rank, x[rank])
    own = [(x.chunk(2, 1)[r].flatten(), x.mean(0).bfloat16().chunk(2)[r]) for r in range(2)]
    return job, [(x.sum(0), x.amax(0), x.flatten(), x[1], *rest) for rest in own]


@pytest.mark.parametrize(
    ("flags", "more", "linked"),
    [
        ("hip", {}, True),
        ("hip:1", {}, False),  # RCCL would refuse two ranks on one GPU
        pytest.param("hip", {"PORTFIRE_RCCL": "0"}, False, marks=pytest.mark.full),
    ],
)
def test_rccl_moves_the_data_between_gpus(mixed, flags, more, linked):
    job, wanted = mixed
    env = rccl_settings(2) | more
    for got, want in zip(outputs_of(job, "--device", flags, env=env), wanted, strict=True):
        assert_equal(got, want)
    # All but the maximum, which could lose a NaN there, and the broadcast from rank 1.
    assert len(list(Path(env["HIP_STAND_IN_FOLDER"]).glob("*/0-to-1.*"))) == 4 * linked


def test_a_rank_whose_rccl_fails_ends_the_other(mixed):
    job, _ = mixed
    rank = COMMAND, *job.arguments("failed{rank}"), "--device", "hip"
    line = "-n", 1, *rank, ":", "-n", 1, "env", "HIP_STAND_IN_FAIL=nccl", *rank
    words = "rank 1", "ncclReduceScatter of RCCL", "unhandled system error"
    finish(start(*line, env=rccl_settings(2)), SYSTEM, *words)
    assert not list(job.outputs.glob("failed*"))


def test_the_host_serves_if_one_rank_lacks_rccl(mixed):
    job, wanted = mixed
    rank = COMMAND, *job.arguments(), "--device", "hip"
    env = rccl_settings(2)
    finish(start("-n", 1, *rank, ":", "-n", 1, "env", "LD_LIBRARY_PATH=", *rank, env=env))
    assert_equal(load_file(job.outputs / "0"), wanted[0])
    assert not list(Path(env["HIP_STAND_IN_FOLDER"]).iterdir())
