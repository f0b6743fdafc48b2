"""What the compiler makes of collectives. None of this needs MPI."""

import json
import os
import random
import subprocess

import pytest
import torch

from harness import (
    BAD_INPUT,
    COMMAND,
    ROOT,
    UNSUPPORTED,
    USAGE,
    export,
    new_folder,
    portfire,
    refused,
)

ops = torch.ops._c10d_functional
wait = ops.wait_tensor


def tempting(seed):
    """Collectives that look dead, equal, constant or fit to batch, among nodes that are so."""

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linears = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(6))

        def forward(self, x):
            choose = random.Random(seed)
            values, started = [*x.split(2), self.linears[0].weight[:2] * 2], []
            for step in range(40):
                value = choose.choice(values)
                kind = choose.randrange(6)
                if kind < 2:
                    group = f"g{step}"
                    started += [ops.all_reduce(value, "sum", group) for _ in range(1 + kind)]
                elif kind == 2 and started:
                    values.append(wait(started.pop(choose.randrange(len(started)))))
                elif kind == 3:
                    values += [linear(value) for linear in self.linears]
                else:
                    values += [piece.tanh() for piece in torch.cat(values[-6:]).split(2)]
            return torch.cat(values[-8:]), [wait(value) for value in started[::2]]

    return export(Model(), torch.randn(12, 4))


def collectives_of(program):
    nodes = [node for node in program.exported.graph.nodes if "c10d" in str(node.target)]
    starts = [node for node in nodes if node.target != wait.default]
    return [node.args[-1] if node in starts else starts.index(node.args[0]) for node in nodes]


def plan_of(program, *flags):
    folder = new_folder()
    portfire("compile", program.path, "--emit", folder, *flags)
    return json.loads((folder / "plan.json").read_text())


@pytest.mark.parametrize("seed", range(2))
def test_passes_keep_every_collective_in_its_place(seed):
    program = tempting(seed)
    before = collectives_of(program)
    path = new_folder() / "model.pt2"
    statistics = portfire("opt", program.path, "--stats", "-o", path).stdout
    assert all(rewrite in statistics for rewrite in ["dead-node", "linear", "fold"])
    optimised = type(program)(path, None, None, torch.export.load(path))
    assert collectives_of(optimised) == before

    steps = [
        (k, step) for k, step in enumerate(plan_of(program)["steps"]) if step["kind"] != "launch"
    ]
    starts = [k for k, step in steps if step["kind"] == "start"]
    planned = [step.get("group") or starts.index(step["start"]) for _, step in steps]
    assert planned[: len(before)] == before
    assert len(planned) == 2 * len(starts)


def test_work_between_a_start_and_its_wait_stays_there(schedule):
    def model(x, y):
        started = ops.all_reduce(x @ x, "sum", "0")
        meanwhile = y @ y
        return wait(started) + meanwhile

    plan = plan_of(export(model, torch.randn(8, 8), torch.randn(8, 8)), *schedule)
    steps, roles = plan["steps"], [buffer["role"] for buffer in plan["buffers"]]
    kinds = [step["kind"] for step in steps]
    start, end = kinds.index("start"), kinds.index("wait")
    assert any("matmul_1" in step["nodes"] for step in steps[start:end])
    # The sum names the product's node too, for its view; but it reads the product, and not `y`.
    assert "matmul_1" not in {node for step in steps[:start] for node in step["nodes"]}
    assert not any(roles[buffer] == "input" for step in steps[end:] for buffer in step["buffers"])


def test_one_process_is_told_how_to_start_more():
    program = export(lambda x: wait(ops.all_reduce(x, "sum", "0")), torch.ones(2))
    program.refused(USAGE, "all_reduce", "mpirun -n")
    refused(["run", "model.{rank}.pt2"], USAGE, "several ranks", "mpirun -n")
    refused(["diff", program.path], UNSUPPORTED, "all_reduce is a collective")
    assert "start all_reduce (sum)" in portfire("inspect", "--kernels", program.path).stdout


def test_the_docs_name_each_collective_that_is_not_listed():
    listed, page = (
        portfire("inspect", "--ops").stdout,
        (ROOT / "docs/guides/distributed.md").read_text(),
    )
    operators = (name.split("::") for name in torch._C._dispatch_get_all_op_names())
    names = {name for space, name in operators if space == "_c10d_functional" and name[0] != "_"}
    others = {name for name in names if f"_c10d_functional.{name}." not in listed}
    assert "all_reduce_coalesced_" in others
    assert not [name for name in others if f"`{name}`" not in page]


def test_without_the_module_only_ranks_are_refused():
    alone = new_folder() / "bin/portfire"
    alone.parent.mkdir()
    alone.write_bytes(COMMAND.read_bytes())
    alone.chmod(0o755)
    assert b"libmpi" not in alone.read_bytes()

    def run(path):
        env = {**os.environ, "OMPI_COMM_WORLD_SIZE": "2"}
        return subprocess.run([alone, "run", path], env=env, capture_output=True, text=True)

    assert run(export(torch.neg, torch.ones(2)).path).returncode == 0
    refusal = run("model.{rank}.pt2")
    assert refusal.returncode == UNSUPPORTED
    assert "apt install libopenmpi-dev" in refusal.stderr


@pytest.mark.parametrize(
    ("collective", "status", "words"),
    [
        (lambda x: ops.all_reduce(x.long(), "avg", "0"), BAD_INPUT, "avg is not defined for int64"),
        (lambda x: ops.all_reduce(x, "bor", "0"), BAD_INPUT, "bor is not defined for float32"),
        (lambda x: ops.all_reduce(x, "median", "0"), UNSUPPORTED, "'median' is not among"),
        (lambda x: ops.reduce_scatter_tensor(x, "sum", 3, "0"), BAD_INPUT, "evenly among 3"),
        (lambda x: ops.all_to_all_single(x, [1, 1], [1, 2], "0"), BAD_INPUT, "must add up"),
        (lambda x: ops.all_to_all_single(x, [4], [2, 2], "0"), BAD_INPUT, "one of both"),
        (lambda x: ops.broadcast(x, -1, "0"), BAD_INPUT, "no group has a member -1"),
    ],
)
def test_what_no_ranks_could_run_is_refused(collective, status, words):
    export(lambda x: wait(collective(x)), torch.ones(4)).refused(status, words)
