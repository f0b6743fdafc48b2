"""What lasts from run to run, and what is updated in place."""

import copy
import json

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


def test_int8_weights_stay_int8():
    program = export(Quantised(), torch.randn(8, 512)).check()
    assert measure(program)["peak_device_bytes"] < 1.5 * program.module.weights.nbytes
