"""Sizes beyond 32 bits. These take about 10 GB of memory and as much disk."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from harness import compare, portfire

pytestmark = pytest.mark.full


@pytest.fixture
def folder(tmp_path):
    """pytest would keep the files."""
    yield tmp_path
    for file in tmp_path.iterdir():
        file.unlink()


def places_in(count):
    """On both sides of each boundary."""
    edges = [0, 2**31 - 1, 2**31, 2**31 + 77, 2**32 - 1, 2**32, count - 1]
    return torch.tensor([place for place in edges if place < count])


class Table(torch.nn.Module):
    def __init__(self, count):
        super().__init__()
        self.register_buffer("table", torch.from_numpy(np.zeros(count, np.uint8)))
        self.register_buffer("later", torch.arange(7))

    def forward(self, places):
        return self.table[places] + self.later


def test_an_archive_and_a_weight_beyond_four_gibibytes(folder):
    count = 2**32 + 4099
    model, places = Table(count), places_in(count)
    model.table[places] = torch.arange(10, 80, 10, dtype=torch.uint8)
    torch.export.save(torch.export.export(model, (places,)), folder / "model.pt2")
    portfire("opt", folder / "model.pt2", "-o", folder / "again.pt2")
    (folder / "model.pt2").unlink()
    assert (folder / "again.pt2").stat().st_size > 2**32
    portfire("run", folder / "again.pt2", "-o", folder / "out.safetensors")
    compare(load_file(folder / "out.safetensors"), model(places))


class Sweep(torch.nn.Module):
    def forward(self, x, places):
        rows = x.view(-1, 4099)
        return x * 3 + 1, x.sum(), x.argmax(), rows.amax(0), rows.amax(1), x[places]


def test_a_tensor_of_more_than_two_to_the_31_elements(schedule, folder):
    count = 4099 * 523_910
    places, marks = places_in(count), np.array([5, 6, 7, 9, 8], np.uint8)
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.uint8, (count,))
    x[places] = marks
    x.flush()
    np.save(folder / "places.npy", places)
    program = torch.export.export(Sweep(), (torch.from_numpy(x), places))
    program.example_inputs = None
    torch.export.save(program, folder / "model.pt2")

    inputs = ["-i", f"x={folder}/x.npy", "-i", f"places={folder}/places.npy"]
    portfire("run", folder / "model.pt2", *inputs, *schedule, "-o", folder / "out.safetensors")
    got = {name: value.numpy() for name, value in load_file(folder / "out.safetensors").items()}
    # Eager's sum would make an int64 copy of x.
    assert got["output_0"].shape == (count,)
    assert np.array_equal(got["output_0"][places], marks * 3 + 1)
    assert np.count_nonzero(got["output_0"] != 1) == len(places)
    assert got["output_1"] == marks.sum()
    assert got["output_2"] == 2**31 + 77
    assert np.array_equal(got["output_3"], x.reshape(-1, 4099).max(0))
    assert np.array_equal(got["output_4"], x.reshape(-1, 4099).max(1))
    assert np.array_equal(got["output_5"], marks)
