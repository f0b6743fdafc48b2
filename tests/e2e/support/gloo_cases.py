"""Programs with collectives, and what PyTorch's gloo makes of them.

    python gloo_cases.py FOLDER COUNT...

For each number of ranks and each case, writes to FOLDER/COUNT/CASE every rank's model.RANK.pt2,
and for each feed in.FEED.RANK.safetensors and want.FEED.RANK.pt.
"""

import multiprocessing
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from safetensors.torch import save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Shard, _dtensor_spec
from torch.export import Dim
from torch.utils import _pytree as pytree

from harness import Function, call_on_copies, export

ops = torch.ops._c10d_functional
wait = ops.wait_tensor

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64]
NOT_IN_GLOO = [torch.int16, torch.uint16, torch.uint32, torch.uint64]


@dataclass
class Case:
    model: object
    feeds: list
    dynamic_shapes: object = None
    same_archive: bool = False
    decompose: bool = False


def subgroups(count):
    """The members of PyTorch's groups "1", "2" and so on."""
    return {2: [[0], [1]], 3: [[0, 2], [1], [1, 2]], 4: [[0, 1], [2, 3], [0, 2], [1, 3]]}[count]


def every_dtype(_, count):
    """Each collective and reduction, on numbers for which any order gives the same bits."""

    def collectives(x):
        more = ["avg"] if x.is_floating_point() else ["band", "bor", "bxor"]
        results = {
            "gather": ops.all_gather_into_tensor(x, count, "0"),
            "all to all": ops.all_to_all_single(
                x, [12 // count] * count, [12 // count] * count, "0"
            ),
            "broadcast": ops.broadcast(x, count - 1, "0"),
        }
        for op in ["sum", "min", "max", "product", *more]:
            results[op] = ops.all_reduce(x, op, "0")
            results[f"scattered {op}"] = ops.reduce_scatter_tensor(x, op, count, "0")
        return {name: wait(result) for name, result in results.items()}

    def as_gloo_can(x):
        if x.dtype in NOT_IN_GLOO and not torch.compiler.is_exporting():
            return {name: y.to(x.dtype) for name, y in collectives(x.long()).items()}
        return collectives(x)

    def numbers(dtype):
        if dtype in FLOATS:
            return torch.randint(-3, 4, (12, 2)).to(dtype)
        most = 1 if dtype == torch.bool else min(torch.iinfo(dtype).max, 2**63 - 2)
        return torch.randint(-most if dtype.is_signed else 0, most + 1, (12, 2)).to(dtype)

    feed = tuple(numbers(dtype) for dtype in FLOATS + INTEGERS + NOT_IN_GLOO)
    return Case(lambda *xs: {str(x.dtype): as_gloo_can(x) for x in xs}, [feed], same_archive=True)


class Forms(torch.nn.Module):
    """The ways in which programs hold collectives, and what passes must leave alone."""

    def __init__(self, rank, count):
        super().__init__()
        self.rank, self.count = rank, count
        self.weight = torch.nn.Parameter(torch.randn(4, 4))
        self.total = torch.nn.Buffer(torch.randn(4))

    def shapes(self, x, large):
        count, world = self.count, dist.group.WORLD
        sent = [(self.rank + 2 * to) % 3 for to in range(count)]
        received = [(source + 2 * self.rank) % 3 for source in range(count)]
        only_to_last, even = [0] * (count - 1) + [2], [12 // count] * count
        autograd = torch.ops._c10d_functional_autograd
        return {
            "scalar": functional.all_reduce(x.sum(), "max", world),
            "empty": functional.all_gather_tensor(x[:0], 0, world),
            "transposed": functional.all_gather_tensor(x.t(), 0, world),
            "gathered columns": functional.all_gather_tensor(x, 1, world),
            "scattered columns": functional.reduce_scatter_tensor(x.t(), "sum", 1, world),
            "uneven": functional.all_to_all_single(x[: sum(sent)], received, sent, world),
            "to one": functional.all_to_all_single(
                x[:2], [2 * (self.rank == count - 1)] * count, only_to_last, world
            ),
            "large": functional.all_reduce(large, "avg", world),
            "large halves": functional.all_reduce(large.half(), "sum", world),
            "coalesced": functional.all_reduce_coalesced([x, x[0] + 1], "sum", world),
            "coalesced gathers": functional.all_gather_into_tensor_coalesced([x, x[0]], world),
            "coalesced scatters": functional.reduce_scatter_tensor_coalesced(
                [x, x * 2], "min", [0, 0], world
            ),
            "autograd gather": wait(autograd.all_gather_into_tensor(x, count, "0")),
            "autograd scatter": wait(autograd.reduce_scatter_tensor(x, "sum", count, "0")),
            "autograd exchange": wait(autograd.all_to_all_single(x, even, even, "0")),
        }

    def writes(self, x):
        summed, gathered, part = (
            x + 1,
            x.new_empty(12 * self.count, 4),
            x.new_empty(48 // self.count),
        )
        dist.all_reduce(summed[2:5])
        dist.all_gather_into_tensor(gathered, x)
        dist.reduce_scatter_tensor(part, x.flatten(), dist.ReduceOp.MAX)
        dist.all_reduce(self.total)
        both_names = x * 3
        awaited = wait(ops.all_reduce_(both_names, "sum", "0")).mul_(2)
        shared = x * 4
        wait(ops.broadcast_(shared, 1, "0"))
        source = x * 5
        started = ops.all_reduce(source, "sum", "0")
        patched = wait(started)
        source.zero_()
        patched[1:3] += 1
        once, plain = wait(ops.all_reduce(x, "max", "0")), x * 6
        wait(once).add_(1)
        wait(plain).add_(1)
        pieces, exchanged = [torch.empty_like(x) for _ in range(self.count)], torch.empty_like(x)
        dist.all_gather(pieces, x)
        dist.all_to_all_single(exchanged, x)
        filled = summed, gathered, part, pieces, exchanged
        return filled, self.total + 0, both_names + 0, awaited, shared, patched, once, plain

    def temptations(self, x):
        twice = [wait(ops.all_reduce(x, "sum", "0")) for _ in range(2)]
        wait(ops.all_reduce(x, "min", "0"))
        of_weight = wait(ops.all_reduce(self.weight * 2, "sum", "0"))
        started = [ops.all_reduce(piece.tanh(), "max", "0") for piece in x.split(2)]
        meanwhile = x @ self.weight
        awaited = [wait(y).sigmoid() for y in started[:: 1 if self.rank else -1]]
        return twice, of_weight, torch.cat(awaited) + meanwhile

    def forward(self, x, large):
        results = self.shapes(x, large), self.writes(x), self.temptations(x)
        return pytree.tree_map(lambda y: y + 0, results)


def forms(rank, count):
    return Case(Forms(rank, count), [(torch.randn(12, 4), torch.randn(40003))])


def cond(predicate, then, otherwise, x):
    if torch.compiler.is_exporting():
        return torch.cond(predicate, then, otherwise, (x,))
    return then(x) if predicate else otherwise(x)


def while_loop(condition, body, x):
    if torch.compiler.is_exporting():
        return torch.while_loop(condition, lambda y: (body(y),), (x,))[0]
    while condition(x):
        x = body(x)
    return x


def by_the_data(rank, count):
    """Sizes, splits, branches and loops that the inputs decide."""

    def total(x, op="sum"):
        return wait(ops.all_reduce(x, op, "0"))

    def model(x, tokens, sent):
        received = wait(ops.all_to_all_single(sent, [1] * count, [1] * count, "0"))
        splits = received.tolist(), sent.tolist()
        early = ops.broadcast(x, 0, "0")
        positive = total(x[0, 0]) > 0
        return {
            "branch": cond(positive, lambda y: total(y, "max"), lambda y: total(y) * 2, x),
            "loop": while_loop(lambda y: total(y.sum()) < 1e3, lambda y: total(y) + 1, x.abs()),
            "routed": wait(ops.all_to_all_single(tokens, *splits, "0")) * 2,
            "gathered": wait(ops.all_gather_into_tensor(x, count, "0")),
            "scattered": wait(ops.reduce_scatter_tensor(x.repeat(count, 1), "sum", count, "0")),
            "early": wait(early),
        }

    def feed(rows, sign):
        sent = torch.randint(0, 3, (count,))
        sent[rank] += 2
        x = torch.randn(rows, 3)
        x[0, 0] = sign
        return x, torch.randn(int(sent.sum()), 2), sent

    shapes = ({0: Dim("rows")}, {0: Dim.DYNAMIC}, None)
    return Case(model, [feed(5, 1), feed(2, -1)], shapes, same_archive=True)


def in_groups(rank, count):
    groups = [dist.new_group(members) for members in subgroups(count)]
    own = [group for group, ranks in zip(groups, subgroups(count), strict=True) if rank in ranks]

    def model(x):
        for group in own:
            x = functional.all_gather_tensor(functional.all_reduce(x, "avg", group) + x, 0, group)
            x = x[:2] + x[-2:] * functional.broadcast(x[:2] + rank, group.size() - 1, group)
        return x, functional.all_reduce(x, "sum", dist.group.WORLD) + 0

    return Case(model, [(torch.randn(2, 3),)])


def redistributed(_, count):
    """DTensor picks the collectives. It can be saved only once it is decomposed."""
    mesh = init_device_mesh("cpu", (count,))

    def model(x):
        partial = DTensor.from_local(x, mesh, [Partial()], run_check=False)
        rows = partial.redistribute(placements=[Shard(0)])
        return rows.to_local() + 0, rows.redistribute(placements=[Shard(1)]).full_tensor() + 0

    return Case(model, [(torch.randn(7, 12),)], decompose=True)


CASES = [every_dtype, forms, by_the_data, in_groups, redistributed]


def record(folder, case, rank):
    if rank == 0 or not case.same_archive:
        options = {"dynamic_shapes": case.dynamic_shapes, "decompose": case.decompose}
        program = export(case.model, *case.feeds[0], **options)
        for other in range(dist.get_world_size()) if case.same_archive else [rank]:
            shutil.copy(program.path, folder / f"model.{other}.pt2")
    module = case.model if isinstance(case.model, torch.nn.Module) else Function(case.model)
    for k, feed in enumerate(case.feeds):
        names = ["x", "large"] if isinstance(module, Forms) else [f"args_{i}" for i in range(13)]
        save_file(dict(zip(names, feed, strict=False)), folder / f"in.{k}.{rank}.safetensors")
        want = pytree.tree_map(torch.clone, call_on_copies(module, feed))
        torch.save(want, folder / f"want.{k}.{rank}.pt")
    if isinstance(module, Forms):
        program.opt().path.rename(folder / f"optimised.{rank}.pt2")


def be_rank(folder, rank, count):
    torch.manual_seed(rank)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=count)
    for make in CASES:
        (folder / make.__name__).mkdir(exist_ok=True)
        record(folder / make.__name__, make(rank, count), rank)
    dist.barrier()


def run_ranks(folder, count):
    """Forks, so that PyTorch is imported once."""
    folder.mkdir()
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=be_rank, args=(folder, r, count)) for r in range(count)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert not any(process.exitcode for process in ranks)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    pytree.register_constant(_dtensor_spec.DTensorSpec)
    export(torch.neg, torch.ones(1), decompose=True)  # what export imports lazily
    for word in sys.argv[2:]:
        run_ranks(Path(sys.argv[1]) / word, int(word))
