"""The cache of torch.compile's graphs. After a reset, Dynamo asks it as a new process would."""

import functools
import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.testing import assert_close

import portfire
from harness import ROOT
from portfire import _backend

pytestmark = pytest.mark.usefixtures("built_library")


@pytest.fixture
def fresh(tmp_path):
    """Compiles a function as if for the first time, and counts hits from then on."""

    def compiled(function, dynamic=None, **options):
        torch._dynamo.reset()
        _backend.told.clear()
        counters.clear()
        options = {"device": "cpu", "cache_directory": tmp_path} | options
        return torch.compile(function, backend=_backend.backend, dynamic=dynamic, options=options)

    return compiled


def hits():
    return counters["aot_autograd"]["autograd_cache_hit"]


def test_training_with_other_weights_and_sizes_is_not_traced_again(fresh, monkeypatch):
    for rows, expected in (3, 0), (5, 1):
        model, x = nn.Sequential(nn.Linear(4, 2), nn.Tanh()), torch.randn(rows, 4)
        torch._dynamo.mark_dynamic(x, 0)
        results = fresh(model)(x), model(x)
        gradients = (torch.autograd.grad(each.sum(), model[0].weight) for each in results)
        assert_close(*zip(results, gradients, strict=True))
        assert hits() == expected
        monkeypatch.setattr(_backend, "CompiledGraph", None)


def test_sizes_on_either_side_of_a_guard(fresh):
    def model(x):
        return nn.functional.adaptive_avg_pool1d(x, 2) + x[:, 5:].sum()

    for lengths in (8, 4, 7), (8, 7, 4), (3, 10):
        fast = fresh(model, dynamic=True)
        for x in (torch.randn(2, n) for n in lengths):
            assert_close(fast(x), model(x))
        assert hits() or lengths == (8, 4, 7)


def test_what_the_code_does_not_tell_is_in_the_key(fresh):
    def model(x):
        return x @ x, torch.ones(1) + 1

    x = torch.ones(2, 2)
    for dtype, default in (
        (torch.bfloat16, torch.float32),
        (torch.float16, torch.float32),
        (torch.float16, torch.float64),
    ):
        torch.set_default_dtype(default)
        try:
            with torch.autocast("cpu", dtype):
                assert_close(fresh(model)(x), model(x))
        finally:
            torch.set_default_dtype(torch.float32)


def test_code_outside_pytorch_may_change(fresh, monkeypatch):
    x = torch.ones(2)
    for factor in 2, 3:
        with torch.library._scoped_library("changing", "FRAGMENT") as library:
            library.define("scale(Tensor x) -> Tensor")
            library.impl("scale", lambda x, k=factor: x * k, "CompositeImplicitAutograd")
            assert_close(fresh(lambda x: torch.ops.changing.scale(x))(x), x * factor)
        monkeypatch.setattr(torch.Tensor, "scale", lambda x, k=factor: x * k, raising=False)
        assert_close(fresh(lambda x: x.scale())(x), x * factor)


def test_a_function_may_be_replaced_beneath_one_of_pytorchs(fresh, monkeypatch):
    layer, x = nn.MultiheadAttention(8, 2).requires_grad_(False), torch.randn(3, 2, 8)
    attend = nn.functional.scaled_dot_product_attention

    def model(x):
        return layer(x, x, x, need_weights=False)[0]

    for expected in 0, 1:
        assert_close(fresh(model)(x), model(x))
        assert hits() == expected
    sharper = functools.partial(attend, scale=5.0)
    monkeypatch.setattr(nn.functional, "scaled_dot_product_attention", sharper)
    assert_close(fresh(model)(x), model(x))


def test_a_hit_still_checks_overlaps_and_names_source_lines(fresh):
    def model(a, b, index):
        a.add_(1)
        return b[index]

    place = f"cache.py:{model.__code__.co_firstlineno + 2}"
    for expected in 0, 1:
        fast, x = fresh(model), torch.arange(4.0)
        assert fast(torch.ones(3), torch.ones(3), torch.tensor([0])).item() == 1
        assert hits() == expected
        with pytest.warns(portfire.Notice, match="overlap"):
            assert fast(x[:3], x[1:], torch.tensor([0])).item() == 2
        with pytest.raises(portfire.BadInputError, match=place):
            fast(torch.ones(3), torch.ones(3), torch.tensor([3]))


def test_a_hit_still_tells_what_stays_in_pytorch(fresh):
    def model(x):
        return x + 1

    x = torch.ones(2, device="meta")
    with pytest.warns(portfire.Notice, match="on meta"):
        fresh(model)(x)
    with pytest.raises(portfire.UnsupportedError, match="on meta"):
        fresh(model, fallback=False)(x)
    assert hits() == 1


def test_a_graph_with_effects_runs_again(fresh):
    for _ in range(2):
        fast = fresh(lambda x: torch.linalg.inv(x))
        assert_close(fast(2 * torch.eye(2)), torch.eye(2) / 2)
        with pytest.raises(torch.linalg.LinAlgError):
            fast(torch.zeros(2, 2))


def test_a_refusal_that_may_not_last_is_not_kept(fresh, monkeypatch):
    def refuse(*_):
        raise portfire.UnsupportedError("this device is too small")

    def model(x):
        return x + 1

    with monkeypatch.context() as patch:
        patch.setattr(_backend.segment, "Executable", refuse)
        with pytest.warns(portfire.Notice, match="too small"):
            fresh(model)(torch.ones(1))
    assert fresh(model, fallback=False)(torch.ones(1)).item() == 2


def test_damage_the_limit_and_no_cache(fresh, tmp_path, monkeypatch):
    def run(size=2, **options):
        assert fresh(lambda x: x * 2, **options)(torch.ones(size)).tolist() == [2] * size
        return hits()

    assert [run(), run(), run(cache_directory="")] == [0, 1, 0]
    (entry,) = tmp_path.glob("graphs/*/*")
    contents = bytearray(entry.read_bytes())
    contents[len(contents) // 2] ^= 1
    entry.write_bytes(contents)
    assert [run(), run()] == [0, 1]
    monkeypatch.setenv("PORTFIRE_CACHE_MB", "0")
    run(3)
    assert not list(tmp_path.glob("graphs/*"))


@pytest.mark.full
def test_another_process(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import torch
from portfire._backend import backend

model, x = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0), torch.randn(5, 3, 8)
results = torch.compile(model, backend=backend, dynamic=True)(x), model(x)
torch.testing.assert_close(*results)
gradients = (torch.autograd.grad(each.sin().sum(), model.linear1.weight) for each in results)
torch.testing.assert_close(*gradients)
print(torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
""")
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    line = sys.executable, script
    assert [int(subprocess.check_output(line, env=environment)) for _ in range(2)] == [0, 1]
