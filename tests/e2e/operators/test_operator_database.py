"""PyTorch's own samples for each operator. A refusal is listed; a wrong answer fails.

The quick tier takes a seeded few, and the full tier all, which takes hours. To take others:

    OPINFO='index_*,sort' OPINFO_SAMPLES=5 OPINFO_SEED=1 OPINFO_FLAGS='--schedule gpu' \\
        pytest -s tests/e2e/operators/test_operator_database.py
"""

import os
import random
import shlex

import pytest
import torch

pytestmark = [pytest.mark.ops, pytest.mark.filterwarnings("ignore")]

NAMES = os.environ.get("OPINFO")
SEED = os.environ.get("OPINFO_SEED", "0")
FLAGS = shlex.split(os.environ.get("OPINFO_FLAGS", ""))
SAMPLES_EACH = int(os.environ.get("OPINFO_SAMPLES", 0 if NAMES else 1)) or None
SAMPLES_IN_A_PROGRAM = 40
PARTS = 16  # of each dtype's operators in the full tier, for the shards to share

# How many operators each dtype gets by default.
DTYPES = {
    torch.float32: 40,
    torch.int64: 10,
    torch.float16: 10,
    torch.bfloat16: 10,
    torch.float64: 10,
    torch.uint8: 10,
    torch.bool: 10,
    torch.complex64: 10,
}


@pytest.fixture
def database():
    """Imported late: it takes seconds, which every listing of the tests would pay."""
    import operator_database

    return operator_database


def judge(database, operators, dtype, samples_each):
    """Gives the share of the samples that were right. The others must have been refused."""
    cases = [s for op in operators for s in database.samples(op, dtype, SEED, samples_each)]
    assert cases
    verdicts = database.Verdicts(FLAGS)
    for start in range(0, len(cases), SAMPLES_IN_A_PROGRAM):
        verdicts.judge(cases[start : start + SAMPLES_IN_A_PROGRAM])

    print(f"\n{dtype}:", ", ".join(f"{len(of)} {verdict}" for verdict, of in verdicts.of.items()))
    print(verdicts.listing("refused", "unexportable"))
    faults = verdicts.listing("wrong", "crashed")
    assert not faults, faults
    return len(verdicts.of["right"]) / len(cases)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_operator_database(database, dtype):
    if not NAMES:
        few = random.Random(f"{SEED} {dtype}").sample(database.operators(dtype), DTYPES[dtype])
        assert judge(database, few, dtype, SAMPLES_EACH) >= 0.6
    elif named := database.operators(dtype, NAMES.split(",")):
        judge(database, named, dtype, SAMPLES_EACH)
    else:
        pytest.skip(f"no operator in OPINFO takes {dtype}")


@pytest.mark.full
@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_sample(database, dtype, part):
    assert judge(database, database.operators(dtype)[part::PARTS], dtype, None) > 0
