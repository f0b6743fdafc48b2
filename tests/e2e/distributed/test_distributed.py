"""Collectives must give what PyTorch's gloo gives, on 2, 3 and 4 ranks."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.utils import _pytree as pytree

import gloo_cases
from harness import COMMAND, compare, export, new_folder
from ranks import mpirun, needs_mpi, rccl_settings

pytestmark = needs_mpi

DEVICES = ["opencl", "hip"]


@functools.cache
def recorded(count):
    folder = new_folder()
    subprocess.run([sys.executable, gloo_cases.__file__, folder, str(count)], check=True)
    return folder / str(count)


def run(count, case, *flags, model="model.{rank}.pt2", feed=0, env=None):
    """Compares each rank's outputs with gloo's. Gives pairs of both, flattened."""
    folder, outputs = recorded(count) / case, new_folder()
    inputs = folder / f"in.{feed}.{{rank}}.safetensors"
    arguments = folder / model, "-i", inputs, "-o", outputs / "{rank}.safetensors"
    mpirun(count, "run", *arguments, *flags, env=env)
    pairs = []
    for rank in range(count):
        got = load_file(outputs / f"{rank}.safetensors")
        want = torch.load(folder / f"want.{feed}.{rank}.pt")
        compare(got, want, f"rank {rank} of {folder}")
        leaves = pytree.tree_leaves(want)
        pairs.append([(got[f"output_{k}"], leaf) for k, leaf in enumerate(leaves)])
    return pairs


def group_flags(count):
    lists = [",".join(map(str, members)) for members in gloo_cases.subgroups(count)]
    return [f"--group={k + 1}={members}" for k, members in enumerate(lists)]


def check_every_dtype(count, device):
    for pairs in run(count, "every_dtype", "--device", device):
        assert len(pairs) > 180
        assert all(torch.equal(got, want) for got, want in pairs)


def check_forms(count, device):
    ranks = run(count, "forms", "--device", device)
    large = [[got for got, _ in pairs if got.numel() > 40000] for pairs in ranks]
    assert len(large[0]) == 2
    assert all(
        torch.equal(*pair) for others in large for pair in zip(large[0], others, strict=True)
    )


def check_by_the_data(count, device):
    for feed in range(2):
        run(count, "by_the_data", "--device", device, feed=feed)


def check_rewritten(count):
    """gloo_cases.py has had PyTorch run what `opt` wrote."""
    run(count, "forms", "--schedule", "gpu", model="optimised.{rank}.pt2")


def check_ahead_of_time(count):
    folder = recorded(count) / "by_the_data"
    mpirun(count, "compile", folder / "model.{rank}.pt2", "-o", folder / "model.{rank}.pfx")
    run(count, "by_the_data", model="model.{rank}.pfx")


def check_device_collectives(count):
    """The plugin gathers and broadcasts between its devices, and declines the rest."""
    log = new_folder()
    flags = "--plugin", COMMAND.parent / "tests/linked.so", "--device", "linked"
    run(count, "in_groups", *flags, *group_flags(count), env={"LINKED_FOLDER": str(log)})
    groups = [members for members in gloo_cases.subgroups(count) if len(members) > 1]
    assert len(list(log.glob("*/1.*"))) == sum(map(len, groups))


def check_rccl(count):
    env = rccl_settings(count)
    for pairs in run(count, "every_dtype", "--device", "hip", env=env):
        assert all(torch.equal(got, want) for got, want in pairs)
    run(count, "forms", "--device", "hip", env=env)
    run(count, "in_groups", "--device", "hip", *group_flags(count), env=env)
    assert len(list(Path(env["HIP_STAND_IN_FOLDER"]).glob("*/0-to-1.*"))) > 100


def test_two_ranks_match_gloo():
    check_every_dtype(2, "opencl")
    check_forms(2, "opencl")
    check_by_the_data(2, "opencl")
    run(2, "in_groups", *group_flags(2))


# One test for each number of ranks, since they share gloo's results.
@pytest.mark.full
@pytest.mark.parametrize("count", [2, 3, 4])
def test_collectives_match_gloo(count):
    for device in DEVICES:
        check_every_dtype(count, device)
        check_forms(count, device)
        run(count, "in_groups", "--device", device, *group_flags(count))
    check_by_the_data(count, DEVICES[count % 2])
    run(count, "redistributed")
    {2: check_ahead_of_time, 3: check_rewritten, 4: check_device_collectives}[count](count)
    check_rccl(count)


@pytest.mark.full
def test_more_elements_than_an_int_can_count():
    """Rank 0 sends them all to rank 1. It takes 9 GB."""
    count, folder = 2**31 + 2**20, new_folder()

    def model(rank):
        def forward(row):
            rows = 0 if rank else count // len(row)
            x = (row + torch.arange(rows, dtype=torch.int32)[:, None].byte()).flatten()
            splits = [count * rank, 0], [0, len(x)]
            got = gloo_cases.wait(gloo_cases.ops.all_to_all_single(x, *splits, "0"))
            return got[3 :: 2**20 + 1].clone()

        return forward

    row = torch.randint(256, (2**20,), dtype=torch.uint8)
    for rank in range(2):
        export(model(rank), row).path.rename(folder / f"{rank}.pt2")
    mpirun(2, "run", folder / "{rank}.pt2", "-o", folder / "{rank}.safetensors")
    at = torch.arange(3, count, 2**20 + 1)
    want = row[at % 2**20] + (at // 2**20).byte()
    assert at[-1] > 2**31
    assert torch.equal(load_file(folder / "1.safetensors")["output_0"], want)
