"""Training through torch.compile."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import training_check
import training_models
from portfire import _backend

pytestmark = pytest.mark.usefixtures("built_library")


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()


def compiled(model, **options):
    options = {"device": "cpu", "fallback": False} | options
    return torch.compile(model, backend=_backend.backend, options=options)


def gradients(model):
    return {name: each.grad for name, each in model.named_parameters()}


def test_losses_gradients_and_statistics_follow_eagers():
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    ours = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3))
    theirs = copy.deepcopy(ours)
    fast = compiled(ours)
    for _ in range(3):
        x, labels, losses = torch.randn(5, 2, 6, 6), torch.randint(3, (5,)), []
        torch._dynamo.mark_dynamic(x, 0)
        for model, call in (ours, fast), (theirs, theirs):
            model.zero_grad()
            losses.append(nn.functional.cross_entropy(call(x), labels))
            losses[-1].backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
        assert_close(
            (losses[0], gradients(ours)), (losses[1], gradients(theirs)), rtol=1e-4, atol=1e-5
        )
    assert_close(ours.state_dict(), theirs.state_dict())


def test_dropout_agrees_between_the_passes_and_calls_may_interleave():
    fast = compiled(lambda x: nn.functional.dropout(x.t(), 0.5).exp())
    inputs = [torch.rand(200, 100).add(1).requires_grad_() for _ in range(2)]
    results = [fast(x) for x in inputs]
    assert not (results[0] == 1).equal(results[1] == 1)
    for x, y in zip(inputs, results, strict=True):
        y.sum().backward()
        assert 0.45 < (y == 1).float().mean() < 0.55
        assert_close(x.grad.t(), torch.where(y == 1, 0, 2 * y))


def test_dropout_in_a_checkpoint_saves_only_its_mask():
    def block(x):
        return nn.functional.dropout(x * 2, 0.5).exp()

    x, saved = torch.rand(50, 50).add(1).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = compiled(lambda x: checkpoint(block, x, use_reentrant=False))(x)
    y.sum().backward()
    assert 0.45 < (y == 1).float().mean() < 0.55
    assert_close(x.grad, torch.where(y == 1, 0, 4 * y))
    assert [each.dtype for each in saved if each.data_ptr() != x.data_ptr()] == [torch.bool]


def test_margin_losses_with_padding_and_ties_and_a_retained_graph():
    def losses(x, labels):
        several = nn.functional.multilabel_margin_loss(x, labels, reduction="none")
        return several * 3 + nn.functional.multi_margin_loss(x, labels[:, 0])

    x = torch.tensor([[0.5, 0, -1, 1], [2, 0.25, -0.75, 0]], requires_grad=True)
    labels = torch.tensor([[3, 0, -1, 1], [1, -1, 0, 0]])
    got, want = compiled(losses)(x, labels), losses(x, labels)
    assert_close(got, want)
    for _ in range(2):
        assert_close(*(torch.autograd.grad(y.sum(), x, retain_graph=True) for y in (got, want)))


@pytest.mark.parametrize(
    ("kind", "foreach"),
    [
        (torch.optim.AdamW, True),
        pytest.param(torch.optim.Adam, False, marks=pytest.mark.full),
        pytest.param(torch.optim.RMSprop, True, marks=pytest.mark.full),
    ],
)
def test_a_compiled_optimiser(kind, foreach):
    ours = nn.Linear(4, 3)
    theirs = copy.deepcopy(ours)
    optimisers = [kind(each.parameters(), 0.1, foreach=foreach) for each in (ours, theirs)]
    steps = compiled(optimisers[0].step), optimisers[1].step
    for x in torch.randn(3, 5, 4):
        for model, step in zip((ours, theirs), steps, strict=True):
            model.zero_grad()
            model(x).square().sum().backward()
            step()
    assert_close(ours.state_dict(), theirs.state_dict())


def test_autocast():
    norms = nn.LayerNorm(8, elementwise_affine=False), nn.LayerNorm(8)
    ours, x = nn.Sequential(nn.Linear(8, 8), nn.GELU(), *norms), torch.randn(4, 8)
    theirs, results = copy.deepcopy(ours), []
    for call in compiled(ours), theirs:
        with torch.autocast("cpu", torch.bfloat16):
            results.append(call(x))
        (results[-1] * x).sum().backward()
    assert_close(
        (results[0], gradients(ours)), (results[1], gradients(theirs)), rtol=0.03, atol=0.03
    )


@pytest.mark.full
def test_attention():
    def attend(q, k, v, bias):
        attention = nn.functional.scaled_dot_product_attention
        return attention(q, k, v, bias, enable_gqa=True) + attention(
            q, q, q, is_causal=True, scale=2
        )

    bias = torch.randn(5, 7).masked_fill(torch.arange(5)[:, None] == 1, -torch.inf)
    inputs = [torch.randn(2, *sizes, 8, requires_grad=True) for sizes in ((4, 5), (2, 7), (2, 7))]
    results = [call(*inputs, bias).sin().sum() for call in (compiled(attend), attend)]
    assert_close(*(torch.autograd.grad(each, inputs) for each in results), rtol=1e-4, atol=1e-4)


@pytest.mark.full
@pytest.mark.parametrize("name", training_models.MODELS)
def test_twenty_steps(name):
    """Both start each step from the same weights, since training magnifies any rounding."""
    ours, batch = training_models.MODELS[name]()
    theirs, losses = copy.deepcopy(ours), []
    fast = compiled(training_check.recording(ours))
    optimiser = torch.optim.AdamW(ours.parameters(), 1e-3)
    for _ in range(20):
        theirs.load_state_dict(ours.state_dict())
        optimiser.zero_grad()
        loss, inputs = fast(*batch)
        loss.backward()
        losses.append(loss.item())
        with torch.no_grad():
            assert_close(loss, theirs(*batch), rtol=1e-4, atol=1e-6)
        assert_close(dict(ours.named_buffers()), dict(theirs.named_buffers()), rtol=1e-4, atol=1e-5)
        training_check.check_gradients(ours, batch, inputs)
        optimiser.step()
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.full
def test_the_check_of_gradients_notices_a_ten_thousandth():
    model, batch = training_models.unet()
    loss, inputs = training_check.recording(model)(*batch)
    loss.backward()
    training_check.check_gradients(model, batch, inputs)
    model.model.head.weight.grad *= 1.0001
    with pytest.raises(ValueError, match="the gradients are off"):
        training_check.check_gradients(model, batch, inputs)
