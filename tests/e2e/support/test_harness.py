"""The comparison that every other test leans on must be able to fail."""

import pytest
import torch
from safetensors.torch import load_file

from harness import compare, difference, export

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("got", "want"),
    [
        ([1.0, 1.001], [1.0, 1.0]),
        ([NAN], [1.0]),
        ([1.0], [NAN]),
        ([INF], [-INF]),
        ([3e38], [INF]),
        ([INF], [3e38]),
        ([INF, 2.0], [INF, 1.0]),
        ([1e-30], [0.0]),
        ([2**62 + 1], [2**62]),
        ([1], [1.0]),
        ([[1.0]], [1.0]),
    ],
)
def test_wrong_values_are_caught(got, want):
    assert difference(torch.tensor(got), torch.tensor(want))


def test_huge_values_do_not_widen_the_bound():
    want = torch.tensor([1e300, -1e300], dtype=torch.float64)
    assert difference(-want, want)


def test_rounding_and_equal_specials_pass():
    want = torch.tensor([1.0, 0.0, NAN, INF, -INF])
    assert difference(want + 1e-5, want) is None


def test_every_wrong_output_is_named():
    one = torch.ones(2)
    with pytest.raises(AssertionError, match=r"output_1 \['b'\]: 2 of 2.*\n.*\['c'\]: missing"):
        compare({"output_0": one, "output_1": -one}, {"a": one, "b": one, "c": one})


def test_feeds_go_by_input_name_and_leave_out_constants():
    x = torch.ones(3)
    shapes = ({0: torch.export.Dim.DYNAMIC}, None, [None])
    program = export(lambda a, n, b: a.mul_(n) + b[0], x, 2, [x[:1]], dynamic_shapes=shapes)
    assert sorted(load_file(program.write_feed(program.sample))) == ["args_0", "args_2_0"]
    assert x.tolist() == [1, 1, 1]
