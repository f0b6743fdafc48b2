"""torch.compile with Portfire as its backend. test_python_wheel.py finds it by name."""

import copy

import pytest
import torch
from torch import nn

import portfire
from portfire import _backend

pytestmark = pytest.mark.usefixtures("built_library")


@pytest.fixture(autouse=True)
def inference():
    torch._dynamo.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def programs(monkeypatch):
    """Those that have been compiled."""
    made, compile_exported = [], _backend.compile_exported

    def record(*arguments):
        made.append(compile_exported(*arguments))
        return made[-1]

    monkeypatch.setattr(_backend, "compile_exported", record)
    return made


def compiled(model, dynamic=None, **options):
    options = {"device": "cpu"} | options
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
    for rows, count, scale in (3, 4, 0.5), (5, 7, 1.5), (4, 2, 1.5), (1, 1, 2.5):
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


@pytest.mark.parametrize(
    ("change", "check_weights"),
    [
        (lambda model: model.weight.data[2, 3].add_(1), True),
        (lambda model: model.load_state_dict(nn.Linear(4, 3).state_dict()), False),
    ],
    ids=["unseen by the version", "in place"],
)
def test_a_weight_that_changes_becomes_an_input(programs, change, check_weights):
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    fast = compiled(model, check_weights=check_weights)
    for _ in range(4):
        assert_close(fast(x), model(x))
        change(model)
    assert len(programs) == 2


def test_modules_that_share_a_graph_keep_their_own_weights(programs):
    models, x = [nn.Linear(4, 3), nn.Linear(4, 3)], torch.randn(2, 4)
    fast = compiled(lambda model, x: model(x))
    for model in models * 2:
        assert_close(fast(model, x), model(x))
    assert len(programs) == 2
    models[0].weight = nn.Parameter(torch.randn(3, 4))
    assert_close(fast(models[0], x), models[0](x))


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


def test_layouts_that_dynamo_does_not_guard_are_refused():
    def write_then_read(a, b):
        a.add_(1)
        return b * 2

    fast, x = compiled(write_then_read), torch.arange(8.0)
    assert fast(x[:3], torch.ones(3)).tolist() == [2, 2, 2]
    assert fast(x[4:7], x[:3]).tolist() == [2, 4, 6]
    with pytest.raises(portfire.UnsupportedError, match="overlap in another way"):
        fast(x[:3], x[1:4])

    fast, x = compiled(lambda x: x.as_strided((2,), (2,), 2) + 1), torch.arange(8.0)
    assert fast(x[:6]).tolist() == [3, 5]
    for view in x[1:7], x[::2]:
        with pytest.raises(portfire.UnsupportedError, match="as_strided"):
            fast(view)


def test_refusals():
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    failed = torch._dynamo.exc.BackendCompilerFailed
    with torch.enable_grad(), pytest.raises(failed, match=r"not compute gradients.*no_grad"):
        compiled(model)(x)
    with pytest.raises(failed, match="no option 'devise'"):
        compiled(model, devise="cpu")(x)
    with pytest.raises(failed, match="is on meta"):
        compiled(lambda x: x + 1)(x.to("meta"))
    with pytest.raises(portfire.UnsupportedError, match="eigvals"):
        compiled(lambda x: torch.linalg.eigvals(x.flatten().diag()).abs())(x)
