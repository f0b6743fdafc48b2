"""Times transforms, factorisations and expert layers beside eager.

Usage: python bench/operators.py [NAME ...] [--device DEVICE]
"""

import argparse
import fnmatch
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import portfire
from timing import TOLERANCE, error_of, take_turn

Case = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]


class Function(torch.nn.Module):
    def __init__(self, body: Callable[..., Any]) -> None:
        super().__init__()
        self.body = body

    def forward(self, *args: torch.Tensor) -> Any:
        return self.body(*args)


class Experts(torch.nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(count, 768, 1024), requires_grad=False)

    def forward(self, rows: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        return torch._grouped_mm(rows, self.weight.mT, ends)


def spectrum(rows: int, length: int) -> Case:
    return Function(lambda x: torch.view_as_real(torch.fft.rfft(x))), (torch.randn(rows, length),)


def factorisation(body: Callable[[torch.Tensor], Any], size: int) -> Case:
    noise = torch.randn(size, size) / size**0.5
    return Function(body), (noise @ noise.T + torch.eye(size),)


def experts(count: int, used: int, rows: int) -> Case:
    ends = torch.arange(1, count + 1).clamp(max=used) * (rows // used)
    return Experts(count), (torch.randn(rows, 1024), ends.int())


CASES: dict[str, Callable[[], Case]] = {
    "rfft 3000x400": partial(spectrum, 3000, 400),
    "rfft 1x1048576": partial(spectrum, 1, 2**20),
    "rfft 1x1000003": partial(spectrum, 1, 1_000_003),
    "inv 1024": partial(factorisation, torch.linalg.inv, 1024),
    "cholesky 1024": partial(factorisation, torch.linalg.cholesky, 1024),
    "qr 512": partial(factorisation, lambda a: torch.linalg.qr(a).Q, 512),
    "svdvals 256": partial(factorisation, torch.linalg.svdvals, 256),
    "experts 8 of 8, 8 rows": partial(experts, 8, 8, 8),
    "experts 8 of 64, 8 rows": partial(experts, 64, 8, 8),
    "experts 8 of 8, 1024 rows": partial(experts, 8, 8, 1024),
    "experts 8 of 64, 1024 rows": partial(experts, 64, 8, 1024),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="patterns; all cases by default")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"{'case':28} {'Portfire ms':>12} {'eager ms':>10} {'ratio':>6}")
    for name, build in CASES.items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in options.names):
            continue
        module, inputs = build()
        program = portfire.compile(torch.export.export(module, inputs), device=options.device)
        if not error_of(program(*inputs).numpy(), module(*inputs).numpy()) <= TOLERANCE["float32"]:
            raise SystemExit(f"{name} differs from eager")
        ours, eager = (take_turn(partial(run, *inputs)) for run in (program, module))
        print(f"{name:28} {ours:12.2f} {eager:10.2f} {ours / eager:6.2f}", flush=True)


if __name__ == "__main__":
    main()
