"""Compares the portfire command with PyTorch eager.

    check(lambda x, y: {"sum": x + y, "max": x.amax(0)}, x, y)   # a failure names the key

    program = export(module, x, dynamic_shapes=({0: Dim("n")},))
    program.check("--schedule", "gpu", feeds=[(x,), (longer,)])
    rewritten = program.opt("functionalize")   # reloaded by PyTorch and compared there
    rewritten.check()                          # and through Portfire
    assert "aten.add_.Tensor" not in rewritten.operators()

    export(unsupported, x).refused(UNSUPPORTED, "aten.linalg_eig")

Every output is compared and all the wrong ones are reported, so one program can hold many checks.
"""

import copy
import json
import math
import os
import shlex
import subprocess
import tempfile
import zipfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch.utils import _pytree as pytree

ROOT = Path(__file__).resolve().parents[3]
COMMAND = Path(os.environ.get("PORTFIRE", ROOT / "build/portfire")).resolve()

MISMATCH, USAGE, BAD_INPUT, UNSUPPORTED, SYSTEM = range(1, 6)

# The error allowed in an element, as a share of its magnitude plus the tensor's RMS.
TOLERANCE = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def portfire(*arguments, status=0, env=None):
    """Runs the command, which must exit with `status`. Gives the finished process."""
    line = [str(word) for word in (COMMAND, *arguments)]
    done = subprocess.run(
        line, capture_output=True, text=True, timeout=600, env={**os.environ, **(env or {})}
    )
    if done.returncode != status:
        raise AssertionError(
            f"{shlex.join(line)}\nexited with {done.returncode}, not {status}:\n{done.stderr}"
        )
    return done


def refused(arguments, status, *words, env=None):
    """The command must exit with `status` and a message that has all the words. Gives it."""
    message = portfire(*arguments, status=status, env=env).stderr
    missing = [word for word in words if word not in message]
    assert not missing, f"the message lacks {missing}:\n{message}"
    return message


def difference(got, want):
    """Says how `got` is wrong, or gives None."""
    if got.dtype != want.dtype or got.shape != want.shape:
        return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if want.is_complex():
        return difference(*(torch.view_as_real(z.resolve_conj()) for z in (got, want)))
    if want.is_floating_point():
        a, b = got.double(), want.double()
        finite = b[b.isfinite()]
        # Scaled by the peak, so that the squares of huge float64 values do not overflow.
        peak = finite.abs().max().item() if finite.numel() else 0
        rms = peak * math.sqrt((finite / peak).square().mean()) if peak else 0
        tolerance = TOLERANCE[want.dtype]
        near = b.isfinite() & ((a - b).abs() <= tolerance * b.abs() + tolerance * rms)
        wrong = ~(near | (a == b) | (a.isnan() & b.isnan()))
    else:
        wrong = got != want
    if not wrong.any():
        return None
    at = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{int(wrong.sum())} of {want.numel()} elements differ; "
        f"at {list(at)}, {got[at].item()!r} and not {want[at].item()!r}"
    )


def compare(got, want, where=""):
    """`got` maps "output_K" to tensors; `want` is eager's result, in its own structure."""
    faults = []
    for k, (path, leaf) in enumerate(pytree.tree_flatten_with_path(want)[0]):
        name = f"output_{k}"
        if leaf is None:
            continue
        fault = difference(got[name], as_tensor(leaf)) if name in got else "missing"
        if fault:
            faults.append(f"{name} {pytree.keystr(path)}: {fault}")
    if faults:
        raise AssertionError("\n".join([f"differs from eager: {where}", *faults]))


def as_tensor(value):
    if isinstance(value, torch.Tensor):
        return value.detach()
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def call_on_copies(module, feed):
    """A program may write to its inputs and buffers, and every run must start from the same."""
    with torch.no_grad():
        return copy.deepcopy(module)(*pytree.tree_map_only(torch.Tensor, torch.clone, feed))


def copy_with_program(source, path, edit):
    """Copies an archive, letting `edit` change its program's JSON."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith("models/model.json"):
                program = json.loads(data)
                edit(program)
                data = json.dumps(program)
            new.writestr(name, data)


def new_folder():
    return Path(tempfile.mkdtemp(prefix="program-"))


@dataclass(frozen=True)
class Program:
    """An archive, with the module that it must agree with. A feed is a tuple of arguments."""

    path: Path
    module: torch.nn.Module
    sample: tuple
    exported: torch.export.ExportedProgram

    def write_feed(self, feed):
        """Gives the path of a safetensors file with these arguments under their input names."""
        specs = self.exported.graph_signature.input_specs
        inputs = [spec.arg for spec in specs if spec.kind.name == "USER_INPUT"]
        tensors = {
            argument.name: as_tensor(leaf).clone(memory_format=torch.contiguous_format)
            for argument, leaf in zip(inputs, pytree.tree_leaves(feed), strict=True)
            if not isinstance(argument, torch.export.graph_signature.ConstantArgument)
        }
        path = new_folder() / "in.safetensors"
        save_file(tensors, path)
        return path

    def run(self, *flags, feed=None):
        """Gives Portfire's outputs, by name."""
        inputs = self.write_feed(self.sample if feed is None else feed)
        outputs = inputs.with_name("out.safetensors")
        portfire("run", self.path, "-i", inputs, "-o", outputs, *flags)
        return load_file(outputs)

    def check(self, *flags, feeds=None):
        """`portfire run` must agree with eager on each feed; by default, on the sample."""
        for k, feed in enumerate(feeds or [self.sample]):
            where = shlex.join([str(self.path), *map(str, flags)]) + f", feed {k}"
            compare(self.run(*flags, feed=feed), call_on_copies(self.module, feed), where)
        return self

    def opt(self, passes=None, feeds=None):
        """Runs `portfire opt`. PyTorch must load the result, and get eager's answers from it."""
        path = new_folder() / "model.pt2"
        portfire("opt", self.path, *(["--passes", passes] if passes else []), "-o", path)
        for k, feed in enumerate(feeds or [self.sample]):
            with torch.no_grad():
                copies = pytree.tree_map_only(torch.Tensor, torch.clone, feed)
                leaves = pytree.tree_leaves(torch.export.load(path).module()(*copies))
            got = {f"output_{i}": as_tensor(v) for i, v in enumerate(leaves) if v is not None}
            compare(got, call_on_copies(self.module, feed), f"{path} in PyTorch, feed {k}")
        return replace(self, path=path, exported=torch.export.load(path))

    def refused(self, status, *words, flags=(), feed=None):
        """`portfire run` must fail with this status and these words, and write no output."""
        inputs = self.write_feed(self.sample if feed is None else feed)
        outputs = inputs.with_name("out.safetensors")
        message = refused(["run", self.path, "-i", inputs, "-o", outputs, *flags], status, *words)
        assert not outputs.exists()
        return message

    def operators(self):
        """Counts the graph's calls by name, such as "aten.add.Tensor"."""
        nodes = self.exported.graph.nodes
        return Counter(str(node.target) for node in nodes if node.op == "call_function")


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def export(model, *sample, decompose=False, dynamic_shapes=None):
    """Exports a function or a module (in eval mode). `dynamic_shapes` has an entry per argument."""
    if isinstance(model, torch.nn.Module):
        module = model.eval()
    else:
        module = Function(model)
        dynamic_shapes = dynamic_shapes and {"args": tuple(dynamic_shapes)}
    copies = pytree.tree_map_only(torch.Tensor, torch.clone, sample)
    exported = torch.export.export(copy.deepcopy(module), copies, dynamic_shapes=dynamic_shapes)
    if decompose:
        exported = exported.run_decompositions()
    path = new_folder() / "model.pt2"
    torch.export.save(exported, path)
    return Program(path, module, sample, exported)


def check(model, *sample, flags=(), feeds=None, **export_options):
    """Exports a function or a module, and compares `portfire run` with eager."""
    return export(model, *sample, **export_options).check(*flags, feeds=feeds)
