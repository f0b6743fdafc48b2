"""Shared devices, tensors that stay on them, DLPack, and files with several programs."""

import copy
import gc
import weakref
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.export import Dim, export
from torch.export.pt2_archive._package import load_pt2, package_pt2
from torch.testing import assert_close

import harness
import portfire

pytestmark = pytest.mark.usefixtures("built_library")

WIDTH = 256
WEIGHT_BYTES = 4 * WIDTH * WIDTH


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(WIDTH, WIDTH, bias=False)
        self.register_buffer("context", torch.zeros(WIDTH))
        self.register_buffer("steps", torch.zeros((), dtype=torch.bfloat16))

    def encode(self, x):
        self.context.copy_(self.layer(x).mean(0))
        return x + self.steps

    def decode(self, x):
        self.steps.add_(1)
        return self.layer(x) + 2 * self.context


class Method(nn.Module):
    def __init__(self, memory, name):
        super().__init__()
        self.memory, self.name = memory, name

    def forward(self, x):
        return getattr(self.memory, self.name)(x)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Each program reads what the other writes. One has many rows, and the other one."""
    memory, folder = Memory(), tmp_path_factory.mktemp("pair")
    rows = ({0: Dim("rows", max=999)},)
    programs = {
        "encode": export(Method(memory, "encode"), (torch.ones(80, WIDTH),), dynamic_shapes=rows),
        "decode": export(Method(memory, "decode"), (torch.ones(1, WIDTH),)),
    }
    package_pt2(str(folder / "pair.pt2"), exported_programs=programs)
    return memory, programs, folder / "pair.pt2"


@pytest.fixture(scope="module")
def lookup():
    class Lookup(nn.Module):
        def forward(self, table, index):
            return table[index] * 2

    samples, shapes = (torch.ones(5, 4), torch.arange(3)), [{0: Dim.AUTO}] * 2
    device = portfire.Device("cpu")
    return device, portfire.compile(export(Lookup(), samples, dynamic_shapes=shapes), device=device)


@pytest.mark.parametrize("source", ["memory", "archive", "pfx"])
def test_programs_hold_weights_once_and_share_state_on_request(pair, source, tmp_path):
    memory, exported, path = pair
    if source == "pfx":
        harness.portfire("compile", path, "--device", "cpu", "-o", path := tmp_path / "pair.pfx")
        assert path.stat().st_size < 1.9 * WEIGHT_BYTES + 81 * 4 * WIDTH

    for share in True, False:
        options = {"device": "cpu", "share_state": share}
        if source == "memory":
            ours = portfire.compile_programs(exported, **options)
        else:
            ours = portfire.load_programs(path, **options)
        assert WEIGHT_BYTES < ours["decode"].statistics()["device_bytes"] < 1.1 * WEIGHT_BYTES
        eager = {name: copy.deepcopy(memory) for name in ours}
        if share:
            eager["decode"] = eager["encode"]
        for name, rows in ("decode", 1), ("encode", 70), ("decode", 1), ("encode", 3):
            x = torch.randn(rows, WIDTH)
            assert_close(ours[name](x), getattr(eager[name], name)(x))
        saved, x = ours["decode"].state(), torch.randn(1, WIDTH)
        first = ours["decode"](x)
        ours["encode"](-x)
        ours["decode"].set_state(saved)
        assert ours["decode"].state()["memory.steps"] == 2
        assert_close(ours["decode"](x), first)


def test_a_buffer_that_is_a_constant_elsewhere_is_not_shared_in_silence(pair):
    _, exported, _ = pair
    options = {"device": portfire.Device("cpu"), "state_group": "both"}
    encode = portfire.compile(exported["encode"], **options)
    with pytest.raises(portfire.UsageError, match=r"'memory\.steps'.*as a constant"):
        portfire.compile(exported["decode"], **options)
    del encode
    portfire.compile(exported["decode"], **options)
    with pytest.raises(portfire.UsageError, match="only on one device"):
        portfire.compile(exported["decode"], state_group="both")


def test_the_command_picks_a_program_and_keeps_the_others(pair, tmp_path):
    memory, _, path = pair
    harness.refused(["run", path], harness.USAGE, "choose one of encode, decode")
    harness.refused(["run", path, "--program", "other"], harness.USAGE, "no program 'other'")
    smaller, state = tmp_path / "smaller.pt2", tmp_path / "state.safetensors"
    harness.portfire("opt", path, "--program", "decode", "-o", smaller)
    assert sum(each.file_size == WEIGHT_BYTES for each in zipfile.ZipFile(smaller).filelist) == 1
    x = torch.randn(1, WIDTH)
    for name, program in load_pt2(smaller).exported_programs.items():
        given = x.expand(2 if name == "encode" else 1, WIDTH)
        assert_close(program.module()(given), getattr(copy.deepcopy(memory), name)(given))
    line = "run", smaller, "--program", "decode", "--save-state", state
    harness.portfire(*line)
    harness.portfire(*line, "--load-state", state)
    assert load_file(state)["memory.steps"] == 2


def test_runs_are_chained_without_waiting(lookup):
    device, program = lookup
    table, index = np.random.default_rng(0).random((6, 4), "f4"), np.arange(6)[::-1]
    first = program.submit(table, index)
    second = program.submit(first.results, device.tensor(index))
    assert (second.results.shape, second.results.dtype) == ((6, 4), "float32")
    assert np.array_equal(second.wait().numpy(), 4 * table)
    assert np.array_equal(program(first.wait(), index), 4 * table)

    elsewhere = portfire.Device("cpu").tensor(table)
    assert np.array_equal(program(elsewhere, index), 2 * table[::-1])
    with pytest.raises(portfire.BadInputError, match=r"float64.* on the device"):
        program(device.tensor(table.astype(float)), index)

    # An error comes from wait(), and also from the next call if nobody has waited.
    failing = program.submit(table, index + 1)
    for action in lambda: program(table, index), failing.wait:
        with pytest.raises(portfire.BadInputError, match="out of range"):
            action()
    assert np.array_equal(program(table, index), 2 * table[::-1])


def test_dlpack_shares_memory_both_ways(lookup):
    device, program = lookup
    table = torch.zeros(7, 4)
    shared, owner = device.from_dlpack(table), weakref.ref(table.untyped_storage())
    table += 3
    result = program(shared, np.arange(2))
    ours, again = torch.from_dlpack(result), np.from_dlpack(result)
    assert ours.data_ptr() == again.ctypes.data
    assert torch.from_dlpack(result.__dlpack__(copy=True)).data_ptr() != ours.data_ptr()
    result.__dlpack__(max_version=(1, 0))  # never used
    del result, table, again
    program(shared, np.arange(2) + 1)
    assert ours.tolist() == [[6] * 4] * 2
    assert owner()
    del shared
    gc.collect()
    assert not owner()

    for dtype in torch.bool, torch.int16, torch.bfloat16, torch.complex64, torch.float8_e5m2:
        strided = torch.randn(3, 5).to(dtype).t()
        assert_close(torch.from_dlpack(device.from_dlpack(strided)), strided, rtol=0, atol=0)
    assert device.from_dlpack(torch.ones(0, 2)).numpy().shape == (0, 2)


def test_large_tensors_are_not_copied_and_results_are_the_callers(lookup):
    _, program = lookup
    rows = 1 << 16
    table, index = torch.randn(rows, 4), torch.arange(rows)
    before = program.statistics()["device_bytes"]
    results = [program(table * k, index) for k in range(3)]
    assert program.statistics()["device_bytes"] - before < 3.2 * table.nbytes
    array = program(table.numpy(), index.numpy())
    array += 1
    assert_close((results, array), ([table * 2 * k for k in range(3)], table.numpy() * 2 + 1))
    del results, array
    peak = program.statistics()["peak_device_bytes"]
    for _ in range(5):
        program(table, index)
    assert program.statistics()["peak_device_bytes"] == peak


def test_programs_pack_weights_alike_on_narrower_vectors(pair, tmp_path):
    plugin = "--plugin", harness.COMMAND.parent / "tests/other_cpu.so", "--device", "other"
    path = tmp_path / "pair.pfx"
    harness.portfire("compile", pair[2], *plugin, "-o", path, env={"VECTOR_BYTES": "32"})
    assert path.stat().st_size < 1.9 * WEIGHT_BYTES + 81 * 4 * WIDTH
