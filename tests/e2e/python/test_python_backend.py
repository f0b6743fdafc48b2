"""torch.compile with Portfire as its backend. test_python_wheel.py finds it by name."""

import copy

import pytest
import torch
from torch import nn

import portfire
from portfire import _backend
from portfire._backend import segment

pytestmark = pytest.mark.usefixtures("built_library")


@pytest.fixture(autouse=True)
def inference():
    torch._dynamo.reset()
    _backend.told.clear()
    with torch.no_grad():
        yield


@pytest.fixture
def programs(monkeypatch):
    """Those that have been compiled."""
    made, make = [], segment.Executable

    def record(*arguments):
        made.append(make(*arguments))
        return made[-1]

    monkeypatch.setattr(segment, "Executable", record)
    return made


def compiled(model, dynamic=None, **options):
    options = {"device": "cpu", "fallback": False} | options
    return torch.compile(model, backend=_backend.backend, dynamic=dynamic, options=options)


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=2e-4, atol=2e-5)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
        self.norm, self.head = nn.LayerNorm(8), nn.Linear(8, 3)

    def forward(self, x):
        tokens = self.norm(self.stem(x).flatten(2).transpose(1, 2))[:, None]
        mixed = nn.functional.scaled_dot_product_attention(tokens, tokens, tokens)
        return {"scores": self.head(mixed).mean((1, 2)), "rows": x.shape[0] * 2}


def test_one_program_serves_every_dynamic_size(programs):
    model = Network().eval()
    fast, generator = compiled(model), torch.get_rng_state
    for rows in 2, 3, 9:
        x = torch.randn(rows, 2, 5, 5)
        torch._dynamo.mark_dynamic(x, 0)
        before = generator()
        assert_close(fast(x), model(x))
        assert generator().equal(before)
    assert len(programs) == 1


def test_sizes_and_numbers_that_choose_the_code():
    def model(x, y, count, scale):
        x = x * 2 if x.shape[0] % 2 else x - 1
        return torch.cat([x, y]).reshape(-1)[:count] * scale + count

    fast = compiled(model, dynamic=True)
    for rows, count, scale in (3, 4, 0.5), (5, 7, 1.5), (4, 2, 1.5), (1, 1, 2.5), (5, -2, 1.5):
        x, y = torch.randn(2, rows, 2)
        assert_close(fast(x, y, count, scale), model(x, y, count, scale))


def test_writes_and_views_across_graph_breaks(programs):
    def model(x, same):
        x.add_(1)
        y = (same.t() * 2).contiguous()
        row, moved, corner = y[0], same.t() + 1, x[:1]
        torch._dynamo.graph_break()
        row.mul_(3)
        corner.zero_()
        return y, moved, x.sum() if y.sum() > 0 else -x.sum()

    ours = torch.rand(2, 3)
    theirs = ours.clone()
    got, want = compiled(model)(ours, ours[:]), model(theirs, theirs[:])
    assert_close((got, ours), (want, theirs))
    assert got[1].stride() == want[1].stride() == (1, 3)
    assert len(programs) == 3


def test_large_results_can_be_resized():
    def model(x):
        y = x.t() * 2
        return y, y[1:]

    x = torch.randn(200, 100)
    y, view = compiled(model)(x)
    assert y.stride() == (1, 100)
    assert y.resize_(30000)[:20000].equal(2 * x.flatten())
    y.zero_()
    assert not view.any()


def test_a_graph_that_cannot_be_traced_stays_in_pytorch():
    def model(x, bits):
        bits.bitwise_and_(0x7FFFFFFF)
        return x + 1

    x = -torch.ones(3)
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="fallback is off"):
        compiled(model)(x, x.view(torch.int32))
    with pytest.warns(portfire.Notice, match=f"{__file__}:.* cannot be traced"):
        assert compiled(model, fallback=True)(x, x.view(torch.int32)).tolist() == [2, 2, 2]


@pytest.mark.full
def test_a_forked_worker_runs_in_pytorch():
    old, new = (compiled(each, fallback=True) for each in (lambda x: x * 2, lambda x: x + 1))
    old(torch.ones(2))

    def collate(batch):
        with pytest.warns(portfire.Notice, match="forked"):
            return new(old(batch[0]))

    options = {"num_workers": 1, "multiprocessing_context": "fork", "collate_fn": collate}
    (got,) = torch.utils.data.DataLoader([torch.ones(2)], **options)
    assert got.tolist() == [3, 3]


def test_a_weight_is_never_stale(programs):
    model, x = nn.Linear(128, 64), torch.randn(2, 128)
    fast, alias = compiled(model), model.weight.detach().numpy()
    changes = [
        lambda: model.weight.data[2, 3].add_(1),
        lambda: alias.fill(0.5),
        lambda: setattr(model.weight, "data", torch.randn(64, 128)),
        lambda: setattr(model, "weight", nn.Parameter(torch.randn(64, 128))),
    ]
    for change in [int, *changes]:
        change()
        assert_close(fast(x), model(x))
    assert len(programs) == 1


def test_unchecked_weights_are_packed_until_their_versions_change(programs):
    models, x = [nn.Linear(4, 3), nn.Linear(4, 3)], torch.randn(2, 4)
    fast = compiled(lambda model, x: model(x), check_weights=False)
    for model in models * 2:
        assert_close(fast(model, x), model(x))
    assert [len(program.inputs) for program in programs] == [1, 1]
    for _ in range(3):
        models[0].weight.mul_(2)
        assert_close(fast(models[0], x), models[0](x))
    assert [len(program.inputs) for program in programs] == [1, 1, 2]


def test_buffers_and_random_numbers_follow_pytorchs(programs):
    ours = nn.Sequential(nn.BatchNorm1d(50), nn.Dropout())
    theirs, x = copy.deepcopy(ours), torch.randn(4, 50)
    fast, drawn = compiled(ours), []
    for seed in 1, 2, 1:
        torch.manual_seed(seed)
        drawn.append(fast(x))
        theirs(x)
    assert drawn[0].equal(drawn[2])
    assert not drawn[0].equal(drawn[1])
    assert_close(ours.state_dict(), theirs.state_dict())
    assert len(programs) == 1


def test_layouts_that_dynamo_does_not_guard_stay_in_pytorch():
    def write_then_read(a, b):
        a.add_(1)
        return b * 2

    fast, x = compiled(write_then_read, fallback=True), torch.arange(8.0)
    assert fast(x[:3], torch.ones(3)).tolist() == [2, 2, 2]
    assert fast(x[4:7], x[:3]).tolist() == [2, 4, 6]
    with pytest.warns(portfire.Notice, match="overlap in another way"):
        assert fast(x[:3], x[1:4]).tolist() == [6, 8, 6]

    strided, x = lambda x: x.as_strided((2,), (2,), 2) + 1, torch.arange(8.0)
    fast = compiled(strided, fallback=True)
    assert fast(x[:6]).tolist() == [3, 5]
    with pytest.warns(portfire.Notice, match="as_strided"):
        assert fast(x[1:7]).tolist() == [3, 5]


@torch.library.custom_op("tests::halve", mutates_args=())
def halve(a: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(a).copy_(a / 2)


halve.register_fake(torch.empty_like)
halve.register_autograd(lambda _, gradient: halve(gradient))


def around_halve(a):
    b = (a @ a.t()).relu().t()
    return halve(b).flatten() + halve(b[0]).sum() + a.sin().sum(), b


def test_what_is_not_supported_stays_in_pytorch_with_one_notice(programs):
    fast, line = compiled(around_halve, True, fallback=True), around_halve.__code__.co_firstlineno
    with pytest.warns(portfire.Notice) as heard:
        pairs = [(fast(a), around_halve(a)) for a in (torch.randn(3, 4), torch.randn(5, 2))]
    for got, want in pairs:
        assert_close(got, want)
    assert [f"tests.halve.default at {__file__}:{line + 2}" in str(x.message) for x in heard] == [
        True
    ]
    assert len(programs) == 2
    with pytest.raises(portfire.UnsupportedError, match=rf"halve.* at {__file__}:{line + 2}"):
        compiled(around_halve)(torch.randn(3, 4))


@pytest.mark.full
def test_tuning(caplog):
    caplog.set_level("INFO", "portfire")
    model, x = lambda x: halve(x) @ x.t(), torch.randn(64, 96)
    with pytest.warns(portfire.Notice):
        assert_close(compiled(model, True, fallback=True, tune=1)(x), model(x))
    assert any("tun" in message for message in caplog.messages)


def test_errors():
    def lookup(table, index):
        return table[index]

    table, place = torch.randn(4, 3), f"backend.py:{lookup.__code__.co_firstlineno + 1}"
    with pytest.raises(portfire.BadInputError, match=place) as caught:
        compiled(lookup, fallback=True)(table, torch.tensor([4]))
    assert isinstance(caught.value, IndexError)
    with pytest.raises(RuntimeError, match="divided by zero"):
        compiled(lambda x: x // x)(torch.tensor([0]))
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="no option 'devise'"):
        compiled(torch.sin, devise="cpu")(table)
    with pytest.raises(portfire.UnsupportedError, match="on meta"):
        compiled(lambda x: x + 1)(table.to("meta"))


@pytest.mark.full
def test_control_flow_and_sizes_from_data():
    def model(x):
        y = torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: -x, (x,))
        kept = y[y > 0]
        return halve(kept).cumsum(0) * x.shape[0] ** -0.5

    fast = compiled(model, True, fallback=True)
    capturing = torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
    with capturing, pytest.warns(portfire.Notice) as heard:
        results = [(fast(x), model(x)) for x in (torch.rand(5), -torch.rand(7))]
    assert [str(each.message).count("\n") for each in heard] == [1]
    for got, want in results:
        assert_close(got, want)


def test_an_integer_beyond_64_bits_goes_to_pytorch():
    fast, x = compiled(lambda x, n: x * (n % 7), fallback=True), torch.ones(2)
    assert [fast(x, n)[0] for n in (3, 5)] == [3, 5]
    with pytest.warns(portfire.Notice, match="64 bits"):
        assert fast(x, 2**63 + 3)[0] == 4
