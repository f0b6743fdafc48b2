"""A run that fails leaves the state as it found it."""

import copy

import pytest
import torch
from torch import nn, tensor

import portfire
from harness import difference, export

pytestmark = pytest.mark.usefixtures("built_library")


class Stateful(nn.Module):
    """Writes state in each way, before and after each kind of failure."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 6)
        self.position = nn.Buffer(tensor([0]))
        for name in "keys", "values", "sliced", "whole", "counts", "branched", "late":
            self.register_buffer(name, torch.randn(8, 6))

    def forward(self, token, slots, limit):
        row = self.table(token)
        self.keys.index_copy_(0, self.position, row)
        self.keys.index_copy_(0, self.position + 1, row * 2)
        self.sliced[2:4] += row
        self.position += 1
        self.whole.mul_(0.5).add_(row)
        self.counts.index_add_(0, slots, row.expand(3, 6))
        self.branched.copy_(torch.cond(token > 1, torch.sin, torch.cos, (self.branched,)))
        self.values[self.keys.sum(1).argmax().view(1)] = row
        count = limit.item()
        torch._check(count >= 0)
        torch._check(count <= 4)
        self.late[torch.arange(count)] += 1
        return sum(state.sum(0) for state in self.buffers()) + self.table(token + limit)


@pytest.mark.parametrize("family", ["cpu", pytest.param("gpu", marks=pytest.mark.full)])
def test_a_failed_run_leaves_the_state_alone(family):
    def feed(token=1, slot=2, limit=2):
        return tensor([token]), tensor([3, slot, 3]), tensor(limit)

    module = Stateful()
    program = portfire.load(export(copy.deepcopy(module), *feed()).path, schedule=family)
    for bad in feed(token=9), feed(slot=8), feed(limit=7), feed(token=3), feed(limit=-1):
        with torch.no_grad():
            assert difference(program(*feed(2)), module(*feed(2))) is None
        before = program.state()
        with pytest.raises(portfire.BadInputError):
            program(*bad)
        torch.testing.assert_close(program.state(), before, rtol=0, atol=0)


def test_a_failed_run_is_undone_before_another_program_uses_its_state():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(4))

        def forward(self, token):
            self.total += 1
            return self.total[token]

    good, bad = tensor([1]), tensor([9])
    exported = torch.export.export(Total(), (good,))
    programs = portfire.compile_programs(dict.fromkeys("ab", exported), share_state=True)
    first, second = programs["a"].submit(bad), programs["b"].submit(good)
    with pytest.raises(portfire.BadInputError):
        first.wait()
    assert torch.from_dlpack(second.wait()).tolist() == [1]
    programs["a"].submit(bad)
    assert programs["b"].state()["total"].tolist() == [1] * 4
