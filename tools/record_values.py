#!/usr/bin/env python3
"""Records what PyTorch computes at each node of a model, for `portfire diff --against`.

python tools/record_values.py model.pt2 [-i inputs.safetensors] -o values.safetensors
portfire diff model.pt2 [-i inputs.safetensors] --against values.safetensors
"""

import argparse
import operator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, TensorArgument
from torch.fx import Interpreter, Node
from torch.utils import _pytree as pytree

Tensors = dict[str, torch.Tensor]


def handle_of(node: Node) -> object:
    tag = node.meta.get("custom")
    return tag.get("numeric_debug_handle") if isinstance(tag, dict) else None


def key_of(node: Node) -> str:
    """A node goes by its debug handle, and by its name if it has none."""
    producer, result = node.args if node.target is operator.getitem else (node, 0)
    handle = handle_of(producer) if isinstance(producer, Node) else None
    return f"value/{node.name}" if handle is None else f"handle/{handle}/{result}"


def snapshot(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu").clone(memory_format=torch.contiguous_format)


class Recorder(Interpreter):
    """Of several nodes with one handle, the last one's value stays."""

    def __init__(self, program: ExportedProgram, junk: int) -> None:
        super().__init__(program.graph_module)
        self.junk = junk
        self.values: Tensors = {}

    def run_node(self, n: Node) -> object:
        value = super().run_node(n)
        if n.op == "call_function" and isinstance(value, torch.Tensor):
            if str(n.target).startswith(("aten.empty", "aten.new_empty")):
                value.fill_(self.junk)
            self.values[key_of(n)] = snapshot(value)
        return value


def user_inputs(program: ExportedProgram, path: Path | None) -> dict[str, Any]:
    specs = program.graph_signature.input_specs
    arguments = [spec.arg for spec in specs if spec.kind == InputKind.USER_INPUT]
    if path is None:
        if program.example_inputs is None:
            raise SystemExit("the archive holds no sample inputs; give some with -i")
        samples = pytree.tree_leaves(program.example_inputs)
        return {argument.name: value for argument, value in zip(arguments, samples, strict=True)}
    given = load_file(path)
    inputs: dict[str, Any] = {}
    for argument in arguments:
        if isinstance(argument, ConstantArgument):
            inputs[argument.name] = argument.value
        elif argument.name not in given:
            raise SystemExit(f"{path} lacks the input '{argument.name}'")
        elif isinstance(argument, TensorArgument):
            inputs[argument.name] = given[argument.name]
        else:
            inputs[argument.name] = given[argument.name].item()
    return inputs


def run_once(program: ExportedProgram, inputs: dict[str, Any], seed: int) -> Tensors:
    weights = {**program.state_dict, **program.constants}
    arguments = []
    for spec in program.graph_signature.input_specs:
        value = weights[spec.target] if spec.target else inputs[spec.arg.name]
        may_change = isinstance(value, torch.Tensor) and spec.kind != InputKind.PARAMETER
        arguments.append(value.clone() if may_change else value)
    recorder = Recorder(program, junk=seed)
    torch.manual_seed(seed)
    with torch.no_grad():
        recorder.run(*arguments, enable_io_processing=False)
    return recorder.values


def identical(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())


def record(program: ExportedProgram, inputs: dict[str, Any]) -> Tensors:
    """Leaves out what depends on random numbers or on uninitialised memory, by running twice."""
    first, second = run_once(program, inputs, 0), run_once(program, inputs, 1)
    values = {key: value for key, value in first.items() if identical(value, second[key])}
    for name, value in inputs.items():
        if isinstance(value, torch.Tensor):
            values[f"input/{name}"] = snapshot(value)
    return values


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="an archive from torch.export.save")
    parser.add_argument("-i", "--input", type=Path, help="safetensors; by default, the samples")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the values' file")
    arguments = parser.parse_args(words)
    program = torch.export.load(arguments.model)
    save_file(record(program, user_inputs(program, arguments.input)), arguments.output)


if __name__ == "__main__":
    main()
