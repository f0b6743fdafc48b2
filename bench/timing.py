"""The rules that every contender is held to: what is a right answer, and how long a turn lasts."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The error allowed in an element, as a share of its magnitude plus the answer's root mean square.
TOLERANCE = {"float32": 2e-4, "float16": 1e-2, "bfloat16": 6e-2}
TURN_MS = 700


def error_of(got: NDArray[Any], want: NDArray[Any]) -> float:
    """The largest, in the unit of TOLERANCE. It is NaN if an answer has a NaN or is all zeroes."""
    if got.shape != want.shape:
        return float("inf")
    scale = np.abs(want) + np.sqrt(np.square(want).mean(dtype=np.float64)).astype(want.dtype)
    with np.errstate(invalid="ignore", divide="ignore"):
        return float((np.abs(got - want) / scale).max())


def runs_in_a_turn(milliseconds: float) -> int:
    return min(max(round(TURN_MS / milliseconds), 3), 200)


def milliseconds_of(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return 1e3 * (time.perf_counter() - start)


def take_turn(run: Callable[[], object]) -> float:
    """The median after a run to warm up, or that run alone if it is long."""
    first = milliseconds_of(run)
    if first > 3 * TURN_MS:
        return first
    return statistics.median(milliseconds_of(run) for _ in range(runs_in_a_turn(first)))
