"""Times inference under torch.compile beside eager and Inductor: compiled_inference.py [MODEL]...

Weights are inputs by default, in Portfire as in Inductor. "Packed" is Portfire with check_weights
off. The contenders take turns in one process.
"""

import argparse
import functools
import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch

import models
from portfire._backend import backend
from timing import TOLERANCE, error_of, take_turn

ONE_TOKEN = "_one_token"  # after a decoder's name: a step of decoding, without its cache


def prepare(name: str, with_inductor: bool, device: str) -> dict[str, Callable[[], Any]]:
    """Compiles each contender, and holds its answer to eager's."""
    model, inputs = models.build(name.removesuffix(ONE_TOKEN), 1, "float32")
    if name.endswith(ONE_TOKEN):
        inputs = (inputs[0][:, :1].clone(),)
    options: dict[str, Any] = {"device": device, "fallback": False}
    calls: dict[str, Any] = {
        "portfire": torch.compile(model, backend=backend, options=options),
        "packed": torch.compile(model, backend=backend, options=options | {"check_weights": False}),
        "eager": model,
    } | ({"inductor": torch.compile(model)} if with_inductor else {})
    for each, call in calls.items():
        error = error_of(call(*inputs).numpy(), model(*inputs).numpy())
        if not error <= TOLERANCE["float32"]:
            sys.exit(f"{name}: the answer of {each} is off by {error:.2g}")
    return {each: functools.partial(call, *inputs) for each, call in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = ["resnet18", "minilm", f"llama_135m{ONE_TOKEN}"]
    parser.add_argument("models", nargs="*", default=defaults, help="as for compare.py")
    parser.add_argument("--no-inductor", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    peers = ["packed", "eager"] + ([] if arguments.no_inductor else ["inductor"])
    print("| Model | Portfire, ms |", *(f"{each}'s time / Portfire's |" for each in peers))
    print("|---" * (2 + len(peers)) + "|")
    torch.set_grad_enabled(False)
    for name in arguments.models:
        torch.compiler.reset()
        runs = prepare(name, not arguments.no_inductor, arguments.device)
        turns = [{k: take_turn(run) for k, run in runs.items()} for _ in range(arguments.rounds)]
        ms = {each: statistics.median(turn[each] for turn in turns) for each in runs}
        ratios = (f"{ms[each] / ms['portfire']:.2f} |" for each in peers)
        print(f"| {name} | {ms['portfire']:.1f} |", *ratios, flush=True)


if __name__ == "__main__":
    main()
