"""Whatever goes wrong on one rank ends them all, with a message and with no output file."""

import json
import os
import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.export import Dim

from harness import BAD_INPUT, COMMAND, SYSTEM, USAGE
from jobs import Job, ops, total, wait
from ranks import finish, mpirun, needs_mpi, reports_in, start

pytestmark = needs_mpi


def gather_three(x):
    return wait(ops.all_gather_into_tensor(x, 3, "0"))


@pytest.mark.full
def test_a_wrong_number_of_ranks():
    job = Job(*[gather_three] * 3)
    job.fails(BAD_INPUT, "exported for 3 ranks", "has 2", "mpirun -n", count=2)
    job = Job(total, total, total)
    job.fails(BAD_INPUT, "the number of ranks is 2", "model.2.pt2 exists", count=2)
    job.fails(BAD_INPUT, "rank 3", "cannot read", "model.3.pt2", count=4)
    mpirun(2, *job.arguments(), "--group", "0=0,1")
    assert load_file(job.outputs / "1")["output_0"].tolist() == [2] * 4


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda x: wait(ops.broadcast(x, 0, "0")), ["broadcast (from member 0)", "node broadcast"]),
        (lambda x: total(x, op="max"), ["all_reduce (max)"]),
        (lambda x: total(x.view(torch.int32)), ["4 int32", "4 float32"]),
        (lambda x: total(x[:3]), ["3 float32", "4 float32"]),
        (lambda x: total(x, "both"), ["group 'both' (ranks 0,1)"]),
        (lambda x: total(total(x)), ["the end of a run", "node all_reduce_1"]),
        (lambda x: x, ["the end of a run", "node all_reduce"]),
    ],
)
def test_archives_that_disagree(other, words):
    ranks = "rank 0 is at", "rank 1 is at"
    Job(total, other).fails(BAD_INPUT, "disagree", *ranks, *words, flags=["--group=both=0,1"])


def test_splits_that_disagree():
    def exchange(received, sent):
        return lambda x: wait(ops.all_to_all_single(x, received, sent, "0"))

    job = Job(exchange([2, 2], [2, 2]), exchange([3, 2], [2, 2]))
    job.fails(BAD_INPUT, "rank 0 sends 8 bytes, where rank 1 expects 12")


def test_ranks_that_wait_in_a_circle():
    def both(first, second):
        return lambda x: total(total(x, first), second)

    job = Job(both("a", "c"), both("b", "a"), both("c", "b"))
    groups = "--group=a=0,1", "--group=b=1,2", "--group=c=0,2"
    job.fails(BAD_INPUT, "in a circle", "rank 2 waits for rank 0", flags=groups)


def test_groups_that_are_wrong():
    job = Job(*[lambda x: total(x, "tp")] * 2)
    job.fails(USAGE, "uses the group 'tp'", "--group tp=0,1")
    job.fails(USAGE, "has rank 2, but the ranks are 0 to 1", flags=["--group", "tp=0,2"])


def test_a_rank_with_a_bad_input():
    def model(x, before, after):
        return total(x[before])[after]

    index = torch.tensor([1, 0])
    sample = torch.ones(4), index, index.clone()
    job = Job(*[model] * 3, sample=sample, dynamic_shapes=(None, {0: Dim("n")}, None))
    job.feed(1, torch.ones(5), *sample[1:])
    job.fails(BAD_INPUT, "rank 1: ", "args_0")
    job.feed(1, sample[0], index + 9, index)
    job.fails(BAD_INPUT, "rank 1: ", "out of range", "node index ")
    job.feed(1, sample[0], index, index + 9)
    job.fails(BAD_INPUT, "rank 1: ", "out of range", "node index_1")
    job.feed(1, sample[0], index.repeat(2), index)
    job.fails(BAD_INPUT, "disagree", "of 4 float32", "of 2 float32")


def test_an_output_that_cannot_be_written():
    job = Job(total, total)
    (job.outputs / "0").mkdir()
    job.fails(BAD_INPUT, "rank 1: cannot write", output="{rank}/out")
    (job.outputs / "1").symlink_to("/dev/full")
    (job.outputs / "0").rmdir()
    job.fails(SYSTEM, "rank 1: cannot write", "No space left")


@pytest.mark.full
def test_an_output_that_cannot_be_named():
    """Rank 1 finds its name too long only when all have written, and rank 0's file is in place."""
    job = Job(total, total)
    first, second = [("-n", 1, COMMAND, *job.arguments("{rank}" + "x" * k)) for k in (0, 300)]
    finish(start(*first, ":", *second), SYSTEM, "rank 1: cannot write", "too long")
    assert not job.files()


@pytest.mark.full
def test_ranks_that_would_write_one_file():
    job = Job(total, total)
    same = job.outputs / "same"
    for command, flag in ("compile", "-o"), ("compile", "--emit"), ("bench", "--trace"):
        mpirun(2, command, job.model, flag, same, status=USAGE, words=["put {rank} in the name"])
    mpirun(2, "run", job.model, "-o", "/dev/null")
    job.model = job.folder / "model.0.pt2"
    job.fails(USAGE, "would both write", "{rank}", output="same")


def rank_process(launcher, rank):
    """Among the children of our own mpirun."""
    for task in Path(f"/proc/{launcher.pid}/task").iterdir():
        for child in (task / "children").read_text().split():
            settings = Path(f"/proc/{child}/environ").read_bytes().split(b"\0")
            if f"OMPI_COMM_WORLD_RANK={rank}".encode() in settings:
                return int(child)
    raise AssertionError(f"mpirun has no rank {rank}")


@pytest.mark.full
def test_a_rank_that_is_killed_while_it_writes():
    """Rank 1 writes to a pipe that is too small, while rank 0 has written all and waits."""
    job = Job(total, total, sample=(torch.ones(1 << 18),))
    os.mkfifo(job.outputs / "1")
    launcher = start("-n", 2, COMMAND, *job.arguments())
    with (job.outputs / "1").open("rb") as pipe:
        assert pipe.read(1)
        survivor = rank_process(launcher, 0)
        os.kill(rank_process(launcher, 1), signal.SIGKILL)
        finish(launcher, 128 + signal.SIGKILL, "rank 1", "signal 9")
    assert not job.files()
    assert not Path(f"/proc/{survivor}/exe").exists()


@pytest.mark.full
def test_a_slow_rank_is_awaited():
    """It takes longer to get its input than any time limit that the runtime has."""
    job = Job(total, total)
    command = "-n", 1, COMMAND, *job.arguments()
    slow = "-n", 1, "sh", "-c", '(sleep 4; cat "$0") | exec "$@"', job.folder / "in.1", COMMAND
    finish(start(*command, ":", *slow, "run", job.model, "-i", "/dev/stdin", *job.arguments()[-2:]))
    assert load_file(job.outputs / "0")["output_0"].tolist() == [2] * 4


def test_a_host_with_its_own_mpi_outlives_failures():
    job = Job(lambda x, index: total(x[index]), sample=(torch.ones(4), torch.tensor([0])))
    host = COMMAND.parent / "tests/host"
    output, _ = finish(start("-n", 4, host, job.folder / "model.0.pt2"))
    assert output.count("all is well") == 4


def test_ranks_take_devices_in_turn_and_report_their_traffic():
    job = Job(total, total, total)

    def bench(*flags):
        env = {"POCL_DEVICES": "pthread pthread"}
        output, _ = mpirun(3, "bench", job.model, "--json", "--runs", 2, *flags, env=env)
        return reports_in(output)

    reports = bench("--trace", job.outputs / "{rank}.json", "--tune", 0.1)
    assert [report["device"] for report in reports] == ["opencl:0", "opencl:1", "opencl:0"]
    assert {(r["ranks"], r["collectives"], r["sent_bytes"]) for r in reports} == {(3, 1, 21)}
    assert all(0 < report["collective_ms"] <= report["max_ms"] for report in reports)
    events = json.loads((job.outputs / "2.json").read_text())["traceEvents"]
    assert [event["name"] for event in events][1:] == ["start all_reduce", "await all_reduce"]
    assert {report["device"] for report in bench("--device", "opencl:1")} == {"opencl:1"}
