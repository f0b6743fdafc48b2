"""PyTorch's own samples for each operator. A refusal is listed; a wrong answer fails.

By default this takes a seeded few. To take more, or others:

    OPINFO='*' pytest -s tests/torch/test_operator_database.py          # all: hours
    OPINFO='index_*,sort' OPINFO_SAMPLES=5 OPINFO_SEED=1 OPINFO_FLAGS='--schedule gpu' pytest ...
"""

import os
import random
import shlex

import pytest
import torch

from operator_database import Verdicts, operators, samples

NAMES = os.environ.get("OPINFO")
SEED = os.environ.get("OPINFO_SEED", "0")
FLAGS = shlex.split(os.environ.get("OPINFO_FLAGS", ""))
SAMPLES_EACH = int(os.environ.get("OPINFO_SAMPLES", 0 if NAMES else 1)) or None
SAMPLES_IN_A_PROGRAM = 40

# How many operators each dtype gets by default.
DTYPES = {
    torch.float32: 40,
    torch.int64: 10,
    torch.float16: 10,
    torch.bfloat16: 10,
    torch.float64: 10,
    torch.uint8: 10,
    torch.bool: 10,
}


def chosen_operators(dtype):
    if NAMES:
        return operators(dtype, NAMES.split(","))
    return random.Random(f"{SEED} {dtype}").sample(operators(dtype), DTYPES[dtype])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_operator_database(dtype):
    cases = [s for op in chosen_operators(dtype) for s in samples(op, dtype, SEED, SAMPLES_EACH)]
    verdicts = Verdicts(FLAGS)
    for start in range(0, len(cases), SAMPLES_IN_A_PROGRAM):
        verdicts.judge(cases[start : start + SAMPLES_IN_A_PROGRAM])

    print(f"\n{dtype}:", ", ".join(f"{len(of)} {verdict}" for verdict, of in verdicts.of.items()))
    print(verdicts.listing("refused", "unexportable"))
    faults = verdicts.listing("wrong", "crashed")
    assert not faults, faults
    if not NAMES:
        assert len(verdicts.of["right"]) >= 0.6 * len(cases), verdicts.listing("refused")
