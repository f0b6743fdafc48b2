"""portfire.load and portfire.compile, from the source tree with the build's library."""

import collections
import copy
import dataclasses
import enum
import json
import linecache
import logging
import os
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.utils import _pytree as pytree

import harness
import portfire

pytestmark = pytest.mark.usefixtures("built_library")

Pair = collections.namedtuple("Pair", "low high")
Side = enum.Enum("Side", "LEFT RIGHT")


@dataclasses.dataclass
class Batch:
    tokens: torch.Tensor
    mask: torch.Tensor | None = None


class Output(collections.OrderedDict):
    """Registered as transformers registers its outputs: the context is the keys."""


torch.export.register_dataclass(Batch, serialized_type_name="tests.Batch")
pytree.register_pytree_node(
    Output,
    lambda output: (list(output.values()), list(output)),
    lambda values, keys: Output(zip(keys, values, strict=True)),
    serialized_type_name="tests.Output",
    flatten_with_keys_fn=lambda o: ([(pytree.MappingKey(k), v) for k, v in o.items()], list(o)),
)


class Nested(nn.Module):
    def forward(self, x, pair, batch, count, *, extra, scale, mode, nothing):
        y = x * scale + extra["a"][0] - 2 * extra[3] + pair.low - 3 * pair.high
        return {
            "pair": Pair(y, [None, batch.tokens + count]),
            "batch": Batch(y + 1),
            "output": Output(logits=y * 2, rest=(y.max(1),)),
            (1, Side.LEFT): (count + x.shape[0], x.shape[0] > 2, 0.5, mode, y.sum().item()),
        }


def nested_arguments(rows=3, count=5):
    x, low, high, a, b = torch.randn(rows, 2), *torch.randn(4, 2)
    keywords = {"extra": {"a": [a], 3: b}, "scale": 1.5, "mode": "süm", "nothing": None}
    return (x, Pair(low, high), Batch(torch.arange(4)), count), keywords


def export_nested():
    args, kwargs = nested_arguments()
    sizes = torch.export.ShapesCollection()
    sizes[args[0]] = {0: Dim("rows", max=100)}
    shapes = sizes.dynamic_shapes(Nested(), args, kwargs) | {"count": Dim.DYNAMIC}
    return torch.export.export(Nested(), args, kwargs, dynamic_shapes=shapes)


class Counter(nn.Module):
    """Has state, writes to an input, draws random numbers and can fail on its data."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x, written, index):
        self.total.add_(x[index][0])
        written.mul_(2)
        return x + 1, torch.rand(4)


def counter_arguments():
    return np.float32([[1, 2, 3], [4, 5, 6]]), np.ones((2, 3), np.float32), np.int64([1])


@pytest.fixture(scope="module")
def nested():
    return portfire.compile(export_nested(), device="cpu")


@pytest.fixture(scope="module")
def counter_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("python") / "counter.pt2"
    samples = tuple(map(torch.from_numpy, counter_arguments()))
    torch.export.save(torch.export.export(Counter(), samples), path)
    return path


@pytest.fixture
def counter(counter_path):
    return portfire.load(counter_path, device="cpu")


def assert_same(got, want):
    (leaves, spec), (wanted, wanted_spec) = pytree.tree_flatten(got), pytree.tree_flatten(want)
    assert spec == wanted_spec
    assert list(map(type, leaves)) == list(map(type, wanted))
    for leaf, right in zip(leaves, wanted, strict=True):
        if isinstance(right, torch.Tensor | np.ndarray | float):
            torch.testing.assert_close(leaf, right, rtol=1e-5, atol=1e-5)
        else:
            assert leaf == right


def as_numpy(tree):
    return pytree.tree_map_only(torch.Tensor, torch.Tensor.numpy, tree)


def test_arguments_and_results_keep_their_structure(nested):
    for rows, count in (3, 5), (2, 70):
        args, kwargs = nested_arguments(rows, count)
        want = Nested()(*args, **kwargs)
        assert_same(nested(*args, **kwargs), want)
        assert_same(nested(*as_numpy(args), **as_numpy(kwargs)), as_numpy(want))
    assert Pair not in pytree.SUPPORTED_SERIALIZED_TYPES


def test_arguments_go_by_name(nested):
    (x, pair, batch, count), kwargs = nested_arguments()
    want = Nested()(x, pair, batch, count, **kwargs)
    kwargs = dict(reversed(kwargs.items())) | {"extra": dict(reversed(kwargs["extra"].items()))}
    swapped = collections.namedtuple("Swapped", "high low")(pair.high, pair.low)
    assert_same(nested(x, swapped, count=count, batch={"tokens": batch.tokens}, **kwargs), want)
    assert_same(nested(x, tuple(pair), batch, count, **kwargs), want)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"unknown": 1}, r"takes \(x, pair, batch, count, extra=\.\.\."),
        ({"extra": {"a": [np.ones(2)]}}, r"extra is a mapping of \['a'\]"),
        ({"extra": {"a": [], 3: 0}}, r"extra\['a'\] is a sequence of 0"),
        ({"extra": {"a": np.ones((1, 2)), 3: 0}}, r"extra\['a'\] is of type ndarray"),
        ({"pair": None}, "pair is None"),
        ({"batch": Batch(torch.arange(4), torch.ones(4))}, "batch is a tests.Batch with"),
        ({"x": None}, "input 'x' is None"),
        ({"x": "text"}, "input 'x' is 'text'"),
        ({"x": [[1.0], []]}, "input 'x' is not an array"),
        ({"x": np.ones((3, 2), np.longdouble)}, "has the dtype float128"),
        ({"x": torch.ones(3, 2, device="meta")}, "is on meta"),
        ({"x": torch.ones(101, 2)}, "100"),
        ({"count": 2**70}, "has the dtype object"),
        ({"scale": 2.5}, "export fixed it to 1.5"),
        ({"mode": "mean"}, "export fixed it to"),
        ({"nothing": torch.ones(1)}, "export fixed it to None"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(nested, change, words):
    args, kwargs = nested_arguments()
    good = dict(zip(("x", "pair", "batch", "count"), args, strict=True)) | kwargs
    with pytest.raises(portfire.BadInputError, match=words):
        nested(**good | change)
    assert_same(nested(**good), Nested()(**good))


def test_classes_that_are_not_registered_have_stand_ins(tmp_path, monkeypatch):
    def model(batch):
        y = batch.tokens * 2
        return Batch(y), Output(logits=y + 1), y.max(0)

    path = harness.export(model, Batch(torch.arange(4))).path
    monkeypatch.setattr(pytree, "SERIALIZED_TYPE_TO_PYTHON_TYPE", {})
    program = portfire.load(path, device="cpu")
    batch, output, peak = program(Batch(np.arange(4)))
    assert (batch.tokens.tolist(), batch.mask) == ([0, 2, 4, 6], None)
    assert output.logits.tolist() == output["logits"].tolist() == [1, 3, 5, 7]
    assert peak == (6, 3)
    with pytest.raises(portfire.BadInputError, match="mask is of type int"):
        program(Batch(np.arange(4), 1))


def test_an_archive_cannot_import_a_module_or_misplace_results(counter_path, tmp_path):
    def load_with(keys):
        def edit(program):
            signature = program["graph_module"]["module_call_graph"][0]["signature"]
            spec = json.loads(signature["out_spec"])
            spec[1] |= {"type": "builtins.dict", "context": json.dumps(keys)}
            signature["out_spec"] = json.dumps(spec)

        harness.copy_with_program(counter_path, tmp_path / "edited.pt2", edit)
        return portfire.load(tmp_path / "edited.pt2", device="cpu")

    member = {"__enum__": True, "fqn": "colorsys:Missing", "name": "RED"}
    sys.modules.pop("colorsys", None)
    assert list(load_with([member, "b"])(*counter_arguments())) == ["RED", "b"]
    assert "colorsys" not in sys.modules
    with pytest.raises(portfire.BadInputError, match="damaged"):
        load_with(["same", "same"])


def test_every_dtype_and_layout(monkeypatch):
    def as_numpy_1_24(tensor, from_dlpack=np.from_dlpack):
        assert tensor.dtype != torch.bool
        return from_dlpack(tensor)

    monkeypatch.setattr(np, "from_dlpack", as_numpy_1_24)
    names = "bool", "uint8", "int8", "int16", "int32", "int64"
    names += "float16", "float32", "float64", "bfloat16"
    tensors = [(torch.randn(3, 4) * 9).to(getattr(torch, name)) for name in names]
    model = lambda tensors, scalar, empty: ([x + x for x in tensors], -scalar, empty + 1)
    samples = tensors, torch.tensor(1.5, dtype=torch.bfloat16), torch.ones(0, 2)
    program = portfire.load(harness.export(model, *samples).path, device="cpu")
    for view in lambda x: x.t().contiguous().t(), lambda x: x[1:2].expand(3, 4):
        inputs = list(map(view, tensors)), *samples[1:]
        assert_same(program(*inputs), model(*inputs))

    # For NumPy, float32 stands in for bfloat16. It is rounded as PyTorch rounds.
    exact = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, torch.nan, 3.39e38]).expand(3, 4)
    arrays = [x.numpy()[::-1].astype(x.numpy().dtype.newbyteorder()) for x in tensors[:-1]]
    got, scalar, empty = program([*arrays, exact.numpy()], np.float32(2), np.ones((0, 2), "f4"))
    with pytest.raises(portfire.BadInputError, match="bfloat16 cannot hold"):
        program([*arrays, np.full((3, 4), 3.4e38, "f4")], np.float32(2), np.ones((0, 2), "f4"))
    want = [x + x for x in arrays] + [(exact.bfloat16() * 2).float().numpy()]
    for array, right in zip(got, want, strict=True):
        np.testing.assert_array_equal(array, right, strict=True)
    assert (type(scalar), scalar.shape, scalar, empty.shape) == (np.ndarray, (), -2, (0, 2))


def test_as_strided_does_not_take_a_varying_stride_for_one():
    class Windows(nn.Module):
        def forward(self, x):
            return x.as_strided((2, 2), (1, 2)) + 1

    x = torch.arange(12.0)[::2]
    exported = torch.export.export(Windows(), (x,), dynamic_shapes=({0: Dim.AUTO},))
    with pytest.raises(portfire.UnsupportedError, match="strides or an offset that vary"):
        portfire.compile(exported, device="cpu")


def test_results_outlive_later_calls_and_the_program(counter_path):
    program = portfire.load(counter_path, device="cpu")
    x, written, index = counter_arguments()
    first, second = program(x, written, index)[0], program(torch.tensor(-x), written, index)[0]
    program(0 * x, written, index)
    del program
    assert_same((first, second), (x + 1, torch.tensor(1 - x)))


def test_mutated_inputs_are_written_back(counter):
    x, _, index = counter_arguments()
    for whole in np.ones((3, 4), np.float32), torch.ones(3, 4):
        counter(x, whole[:, ::2].T, index)
        assert whole.tolist() == [[2, 1, 2, 1]] * 3
    with torch.inference_mode():
        inference = torch.ones(2, 3)
    for frozen in np.broadcast_to(x[0], (2, 3)), torch.ones(3).expand(2, 3), x.tolist(), inference:
        with pytest.raises(portfire.BadInputError, match="read-only or broadcast"):
            counter(x, frozen, index)
    with pytest.raises(portfire.BadInputError, match="shares memory with 'x'"):
        counter(x, torch.from_numpy(x), index)


def test_state_and_random_numbers(counter):
    drawn = [counter(*counter_arguments())[1].tolist() for _ in range(2)]
    assert drawn[0] != drawn[1]
    assert_same(counter.state(), {"total": np.float32([9, 11, 13])})
    counter.reset()
    assert_same(counter.state(), {"total": np.ones(3, np.float32)})
    assert counter(*counter_arguments())[1].tolist() == drawn[0]
    counter.seed(2**64 - 1)
    assert counter(*counter_arguments())[1].tolist() not in drawn
    with pytest.raises(portfire.UsageError, match="seed"):
        counter.seed(-1)


def test_a_pfx_is_loaded_alike(counter_path, tmp_path):
    harness.portfire("compile", counter_path, "--device", "cpu", "-o", tmp_path / "model.pfx")
    x, written, index = counter_arguments()
    program = portfire.load(tmp_path / "model.pfx", device="cpu")
    assert_same(program(x, index=index, written=written)[0], x + 1)
    assert (written.sum(), program.state()["total"].tolist()) == (12, [5, 6, 7])


def test_errors_have_the_commands_messages(counter, counter_path, tmp_path):
    def assert_alike(kind, action, *line, status):
        with pytest.raises(kind) as caught:
            action()
        assert isinstance(caught.value, portfire.Error)
        harness.refused(["run", *line], status, str(caught.value))

    missing, eig = tmp_path / "missing.pt2", harness.export(torch.linalg.eigvals, torch.eye(2)).path
    assert_alike(ValueError, lambda: portfire.load(missing), missing, status=harness.BAD_INPUT)
    assert_alike(NotImplementedError, lambda: portfire.load(eig), eig, status=harness.UNSUPPORTED)
    load, line = lambda: portfire.load(counter_path, device="opencl:99"), [counter_path, "--device"]
    assert_alike(portfire.DeviceError, load, *line, "opencl:99", status=harness.SYSTEM)
    x, written, _ = counter_arguments()
    np.savez(tmp_path / "in.npz", x=x, written=written, index=[2])
    line = counter_path, "-i", tmp_path / "in.npz"
    assert_alike(ValueError, lambda: counter(x, written, [2]), *line, status=harness.BAD_INPUT)

    for options in {"devise": "cpu"}, {"schedule": "tpu"}, {"device": "cpu\0"}, {"tune": -1}:
        with pytest.raises(portfire.UsageError):
            portfire.load(counter_path, **options)
    with pytest.raises(portfire.UsageError, match="not a Counter"):
        portfire.compile(Counter())
    with pytest.raises(portfire.UnsupportedError, match="no_grad"):
        counter(torch.ones(2, 3, requires_grad=True), written, [0])


def test_notices_are_warnings_and_progress_is_logged(counter_path, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "portfire"):
        program = portfire.load(counter_path, device="cpu", cache_directory=tmp_path)
    assert "generating kernels" in caplog.messages
    assert list(tmp_path.iterdir())
    x, written, index = counter_arguments()
    with pytest.warns(portfire.Notice, match="converting input 'x' from float64") as heard:
        assert_same(program(x.astype(float), written, index)[0], x + 1)
    assert heard[0].filename == __file__


def test_an_interrupt_while_compiling_is_not_lost(counter_path, caplog):
    def interrupt(_):
        signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    caplog.set_level(logging.INFO, "portfire")
    with caplog.filtering(interrupt), pytest.raises(KeyboardInterrupt):
        portfire.load(counter_path, device="cpu")
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_threads_can_share_a_program(counter):
    def work(number):
        x = np.full((2, 3), number, np.float32)
        # A shallow copy shares the lock as well as the handle.
        return all((copy.copy(counter)(x, x.copy(), [0])[0] == x + 1).all() for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    assert counter.state()["total"].tolist() == [1 + 50 * 6] * 3


def test_other_threads_run_during_a_run(counter):
    """With no switches forced on it, a thread is only ever seen where it gave up the GIL."""
    seen = threading.Event()

    def work():
        for _ in range(100_000):
            if not seen.is_set():
                counter(*counter_arguments())

    worker, interval = threading.Thread(target=work), sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker.start()
        while frame := sys._current_frames().get(worker.ident):
            if "pf_wait(" in linecache.getline(frame.f_code.co_filename, frame.f_lineno):
                seen.set()
            worker.join(1e-4)
    finally:
        sys.setswitchinterval(interval)
    assert seen.is_set()


def test_a_forked_child_is_refused_and_does_not_hang(counter):
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        signal.alarm(60)
        try:
            counter(*counter_arguments())
        finally:
            os._exit(7 if isinstance(sys.exception(), portfire.UsageError) else 1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
