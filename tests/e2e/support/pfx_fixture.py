"""A model that uses all that a .pfx can hold and any machine can run.

As a script, this made the files in tests/fixtures/pfx. They must never be made again: they stand
for what users have compiled, and every release has to run them.
"""

import re
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.while_loop import while_loop
from torch.export import Dim

from harness import as_tensor, call_on_copies, export, portfire

NOISE = "output_0"


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(1024, 16)  # large enough to be used where it lies
        self.linear = nn.Linear(16, 24)
        self.halves = nn.Linear(16, 32).half()
        self.register_buffer("calls", torch.full((2, 3), 5))
        self.register_buffer("total", torch.zeros(24))

    def forward(self, tokens, pairs, tally, count, scale, mode, flag, nothing):
        rows = tokens.shape[0]
        x = self.table(tokens)
        y = self.linear(x).softmax(1) * scale
        self.calls.add_(1)
        self.total.add_(y.sum(0))
        tally.mul_(2)
        branch = torch.cond(pairs.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (y,))
        _, grown = while_loop(
            lambda i, t: i < 3, lambda i, t: (i + 1, t * 1.5 + i), (torch.tensor(0), x)
        )
        return (
            torch.rand(rows, 4),
            branch + self.total,
            grown + map_rows(lambda row: row.flip(0), x),
            self.halves(x.half()),
            pairs[pairs > 0],
            pairs.reshape(rows, 2).sum(1) + count + self.calls.sum(),
            rows // 3 + rows % 3 + torch.sym_min(rows, 7) * torch.sym_max(rows, 5),
            rows < 6,
            rows == 9,
            None,
            scale,
        )


def feed(rows, sign=1):
    pairs = torch.randn(2 * rows) + 0.8 * sign
    return torch.randint(1024, (rows,)), pairs, torch.arange(3), rows + 4, 2.5, "sum", True, None


def export_everything():
    torch.manual_seed(0)
    rows = Dim("rows", min=2, max=64)
    shapes = {0: rows}, {0: 2 * rows}, None, Dim.DYNAMIC, None, None, None, None
    program = export(Everything(), *feed(5), dynamic_shapes=shapes)
    exported = program.exported
    exported.graph_module.meta["custom"] = {"graph": 1}
    for graph_module in exported.graph_module.modules():
        for node in graph_module.graph.nodes:
            trace = node.meta.get("stack_trace") or ""
            node.meta["stack_trace"] = re.sub(r'File "[^"]*/', 'File "', trace)
            if node.name == "linear":
                node.meta["custom"] = {"tag": "é"}
    torch.export.save(exported, program.path)
    return program


def write_everything(folder):
    program = export_everything()
    path = folder / "version-1.pfx"
    portfire("compile", program.path, "--target", "cpu", "--target", "hip:gfx1100", "-o", path)
    for name, arguments in {"sample": program.sample, "longer": feed(9, sign=-1)}.items():
        results = enumerate(call_on_copies(program.module, arguments))
        want = {f"output_{k}": as_tensor(value) for k, value in results if value is not None}
        # Eager draws other numbers, so these are Portfire's own.
        want[NOISE] = program.run("--seed", "7", feed=arguments)[NOISE]
        want["tally"] = 2 * arguments[2]
        save_file(want, folder / f"{name}-outputs.safetensors")
    (folder / "longer-inputs.safetensors").write_bytes(program.write_feed(arguments).read_bytes())


def write_library(folder):
    """A file of its own, since it needs CLBlast."""
    program = export(lambda a, b: a[:, 1:] @ b.mT, torch.randn(2, 6, 7), torch.randn(2, 9, 7))
    path = folder / "version-1-library.pfx"
    portfire("compile", program.path, "--target", "cpu", "--matmul", "library", "-o", path)
    want = {"output_0": program.module(*program.sample)}
    save_file(want, folder / "library-outputs.safetensors")


def exchange(x):
    ops = torch.ops._c10d_functional
    started = [
        ops.all_reduce(x, "max", "0"),
        ops.all_gather_into_tensor(x, 2, "0"),
        ops.reduce_scatter_tensor(x, "sum", 2, "0"),
        ops.all_to_all_single(x, [2, 2], [2, 2], "0"),
        ops.broadcast(x, 1, "0"),
    ]
    return [ops.wait_tensor(each) for each in started]


def write_collectives(folder):
    """Likewise, since it needs MPI. Both of two ranks run it."""
    program = export(exchange, torch.arange(4))
    portfire("compile", program.path, "--target", "cpu", "-o", folder / "version-1-collectives.pfx")


if __name__ == "__main__":
    write_everything(Path(sys.argv[1]))
    write_library(Path(sys.argv[1]))
    write_collectives(Path(sys.argv[1]))
