"""What lasts from run to run, and what is updated in place."""

import copy
import json
import random

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from harness import BAD_INPUT, compare, difference, export, new_folder, portfire


def measure(program):
    return json.loads(portfire("bench", program.path, "--runs", 1, "--json").stdout)


class Hazards(nn.Module):
    """Updates that would go wrong in place, beside some that would not."""

    def __init__(self):
        super().__init__()
        for name in "left", "right", "shifted", "turned", "peeked", "bumped", "nested", "mixed":
            self.register_buffer(name, torch.randn(20, 20))
        self.norm = nn.BatchNorm1d(20)

    def train(self, mode=True):
        return super().train(True)

    def forward(self, x, index, written):
        old_left = self.left.clone()
        self.left.copy_(self.right)
        self.right.copy_(old_left + 1)
        self.shifted[1:] = self.shifted[:-1].clone()
        self.turned.copy_(self.turned.t().clone())
        before = self.peeked[3].clone()
        self.peeked.index_copy_(0, index, x[:2])
        self.bumped[index] = self.bumped[index.flip(0)] + 1
        self.nested[2:9][1, 4:8] = x[0, :4]
        self.mixed.copy_(self.mixed @ self.mixed)
        written[1] += x[0]
        kept = x.exp()
        changed = kept.index_fill(0, index, 2.0)
        return before, self.peeked.sum(0), kept + changed, self.norm(x)


def test_state_and_inputs_are_updated_as_in_eager(schedule):
    feed = torch.randn(6, 20), torch.tensor([3, 5]), torch.randn(2, 20)
    program = export(Hazards(), *feed)
    path = new_folder() / "state.safetensors"
    got = program.run("--save-state", path, *schedule)
    eager, written = copy.deepcopy(program.module), feed[2].clone()
    with torch.no_grad():
        compare(got, eager(*feed[:2], written))
    assert difference(got["written"], written) is None
    state = load_file(path)
    for name, want in eager.named_buffers():
        assert difference(state[name], want) is None, name
    far = feed[0], torch.tensor([3, 20]), feed[2]
    program.refused(BAD_INPUT, "out of range", "node index", flags=schedule, feed=far)


class Caches(nn.Module):
    def __init__(self):
        super().__init__()
        for name in "copied", "put", "sliced", "selected", "added", "layers":
            self.register_buffer(name, torch.zeros(4, 1024, 64))

    def forward(self, x, index):
        self.copied.index_copy_(1, index, x)
        self.put[:, index] = x
        self.sliced[:, 5:7] = x
        self.selected[:, 9] = x[:, 0]
        self.added[:, 5:7] += x
        self.layers[1].index_copy_(0, index, x[0])
        self.layers[2, 8:10] += x[1]
        self.layers[3][index] = x[2] + self.layers[1].sum(0)
        return sum(cache.sum(1) for cache in self.buffers())


def test_caches_are_not_copied():
    program = export(Caches(), torch.randn(4, 2, 64), torch.tensor([700, 3])).check()
    facts = measure(program)
    one_cache = program.module.put.nbytes
    assert facts["peak_device_bytes"] - facts["weight_bytes"] < one_cache / 8


class Quantised(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.Buffer(torch.randint(-128, 128, (2, 512, 512), dtype=torch.int8))
        self.scale = nn.Buffer(torch.rand(512, 1) / 100)

    def forward(self, x):
        scaled_before = nn.functional.linear(x, self.weights[0].float() * self.scale)
        scaled_after = nn.functional.linear(x[:1], self.weights[1].float()) * self.scale.t()
        return scaled_before, scaled_after


@pytest.mark.parametrize("dim", [0, 1])
def test_filling_a_table_step_by_step_does_not_copy_it(dim):
    def fill(x, weight):
        table = x.neg()
        for t in range(1, 12):
            before = table.select(dim, t - 1)
            table.select(dim, t).copy_((before @ weight if t % 2 else before).tanh())
        return table

    program = export(fill, torch.randn(12, 12, 300), torch.randn(300, 300) / 17).check()
    stages = portfire("inspect", program.path, "--stages").stdout
    assert stages.count(f"float32[{12 * 12 * 300}]") == 2  # the input and the output


def test_slices_are_written_from_other_slices_that_they_may_overlap(schedule):
    choose = random.Random(0)

    def pair_of_slices(extent):
        length = choose.choice([1, 2, extent // 3, extent // 2, extent])
        step = choose.choice([1, 2]) if 2 * length <= extent else 1
        starts = (choose.randint(0, extent - (length - 1) * step - 1) for _ in range(2))
        return [slice(start, start + length * step, step) for start in starts]

    moves = [tuple(zip(*map(pair_of_slices, (6, 9, 40)), strict=True)) for _ in range(24)]

    def shuffle(x):
        table = x.neg()
        for k, (to, source) in enumerate(moves):
            part = table[source]
            table[to] = part.flip(0) + 1 if k % 3 else part.sum(2, keepdim=True) / 40
        return table

    export(shuffle, torch.randn(6, 9, 40)).check(*schedule)


def test_int8_weights_stay_int8():
    program = export(Quantised(), torch.randn(8, 512)).check()
    assert measure(program)["peak_device_bytes"] < 1.5 * program.module.weights.nbytes
