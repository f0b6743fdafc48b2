"""Times a training step in eager PyTorch, Inductor and Portfire: training.py [MODEL]...

A step is the forward pass, the backward pass and SGD. The contenders take turns in one process.
"""

import argparse
import copy
import functools
import statistics
from collections.abc import Callable

import torch
from torch import Tensor, nn

from portfire._backend import backend
from timing import take_turn
from training_check import check_gradients, recording
from training_models import MODELS


def step(model: nn.Module, call: Callable[..., Tensor], batch: tuple[Tensor, ...]) -> None:
    model.zero_grad()
    call(*batch).backward()  # type: ignore[no-untyped-call]
    # So small a rate keeps the contenders' weights alike.
    torch.optim.SGD(model.parameters(), 1e-6).step()


def prepare(name: str, peers: list[str], device: str) -> dict[str, Callable[[], None]]:
    """Compiles each contender, and checks Portfire's gradients."""
    torch.manual_seed(0)
    eager, batch = MODELS[name]()
    models = {each: copy.deepcopy(eager) for each in (*peers, "portfire")} | {"eager": eager}
    calls: dict[str, Callable[..., Tensor]] = dict(models)
    options: dict[str, str | int | bool | Callable[..., object]] = {
        "device": device,
        "fallback": False,
    }
    calls["portfire"] = torch.compile(models["portfire"], backend=backend, options=options)
    if "inductor" in models:
        calls["inductor"] = torch.compile(models["inductor"])
    recorder = torch.compile(recording(models["portfire"]), backend=backend, options=options)
    _, inputs = recorder(*batch)
    calls["portfire"](*batch).backward()  # type: ignore[no-untyped-call]
    check_gradients(models["portfire"], batch, inputs)
    steps: dict[str, Callable[[], None]] = {
        each: functools.partial(step, models[each], calls[each], batch) for each in models
    }
    for run in steps.values():
        run()
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="|".join(MODELS))
    parser.add_argument("--no-inductor", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    peers = ["eager"] if arguments.no_inductor else ["eager", "inductor"]
    print("| Model | Portfire, ms |", *(f"{each}'s time / Portfire's |" for each in peers))
    print("|---" * (2 + len(peers)) + "|")
    for name in arguments.models:
        torch.compiler.reset()
        steps = prepare(name, peers, arguments.device)
        turns = [{k: take_turn(run) for k, run in steps.items()} for _ in range(arguments.rounds)]
        ms = {each: statistics.median(turn[each] for turn in turns) for each in steps}
        ratios = (f"{ms[each] / ms['portfire']:.2f} |" for each in peers)
        print(f"| {name} | {ms['portfire']:.1f} |", *ratios, flush=True)


if __name__ == "__main__":
    main()
