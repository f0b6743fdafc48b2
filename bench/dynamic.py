"""Times layers compiled once for any number of rows against the same compiled for each number.

Usage: python bench/dynamic.py [--rows 1,3,1500] [--device DEVICE]
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import torch

import portfire
from timing import TOLERANCE, error_of, milliseconds_of

TURNS = 9
TURN_MS = 15
SAMPLE_ROWS = 8


def feed_forward(width: int) -> torch.nn.Module:
    layers = torch.nn.Linear(width, 4 * width), torch.nn.GELU(), torch.nn.Linear(4 * width, width)
    return torch.nn.Sequential(torch.nn.LayerNorm(width), *layers)


LAYERS: dict[str, tuple[int, Callable[[], torch.nn.Module]]] = {
    "linear 512x1000": (512, partial(torch.nn.Linear, 512, 1000)),
    "linear 1024x1024": (1024, partial(torch.nn.Linear, 1024, 1024)),
    "feed-forward 768": (768, partial(feed_forward, 768)),
}


def medians_in_turns(runs: list[Callable[[], object]]) -> list[float]:
    count = max(round(TURN_MS / milliseconds_of(runs[0])), 1)
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(TURNS):
        for run, own in zip(runs, times, strict=True):
            own += [milliseconds_of(run) for _ in range(count)]
    return [statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="1,3,1500")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"{'layer':18} {'rows':>5} {'dynamic ms':>11} {'static ms':>10} {'ratio':>6}")
    for name, (width, build) in LAYERS.items():
        layer = build().eval().requires_grad_(False)
        sample = torch.randn(SAMPLE_ROWS, width)
        shapes = ({0: torch.export.Dim("rows")},)
        exported = torch.export.export(layer, (sample,), dynamic_shapes=shapes)
        dynamic = portfire.compile(exported, device=options.device)
        for rows in map(int, options.rows.split(",")):
            x = torch.randn(rows, width)
            static = portfire.compile(torch.export.export(layer, (x,)), device=options.device)
            want = layer(x).numpy()
            runs: list[Callable[[], object]] = []
            for program in dynamic, static:
                if not error_of(program(x.numpy()), want) <= TOLERANCE["float32"]:
                    raise SystemExit(f"{name} differs from eager at {rows} rows")
                runs.append(partial(program, x.numpy()))
            ours, fixed = medians_in_turns(runs)
            print(f"{name:18} {rows:5} {ours:11.3f} {fixed:10.3f} {ours / fixed:6.2f}")


if __name__ == "__main__":
    main()
