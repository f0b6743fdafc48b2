"""flex_attention, through each way in."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import portfire
from portfire import _backend

pytestmark = [
    pytest.mark.usefixtures("built_library"),
    pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile"),
]


class Documents(nn.Module):
    """Sloped scores within documents, whose first rows see nothing."""

    def __init__(self):
        super().__init__()
        self.register_buffer("slopes", torch.randn(4) / 9)
        self.register_buffer("document", torch.arange(40) // 15)

        def sees(batch, head, query, key):
            return (query > key) & (self.document[query] == self.document[key])

        self.mask = create_block_mask(sees, None, None, 40, 40, device="cpu")

    def forward(self, q, k, v):
        def sloped(score, batch, head, query, key):
            return score + self.slopes[head] * (key - query)

        return flex_attention(q, k, v, sloped, self.mask, enable_gqa=True)


class Capped(nn.Module):
    def forward(self, q, k, v):
        def capped(score, batch, head, query, key):
            return torch.where(query >= key, 2 * torch.tanh(score / 2), -torch.inf)

        return flex_attention(q, k, v, capped, enable_gqa=True)


def operands(length):
    return tuple(torch.randn(2, heads, length, 16) for heads in (4, 2, 2))


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)


@pytest.mark.full
def test_archive(tmp_path):
    shapes = [{2: Dim.DYNAMIC}] * 3
    exported = torch.export.export(Capped(), operands(40), dynamic_shapes=shapes)
    torch.export.save(portfire.saveable(exported), tmp_path / "model.pt2")
    longer = operands(70)
    assert_close(portfire.load(tmp_path / "model.pt2")(*longer), Capped()(*longer))


def test_exported_program():
    module, given = Documents(), operands(40)
    assert_close(portfire.compile(torch.export.export(module, given))(*given), module(*given))


@pytest.mark.full
def test_torch_compile():
    module, given = Documents(), operands(40)
    compiled = torch.compile(module, backend=_backend.backend, options={"fallback": False})
    with torch.no_grad():
        assert_close(compiled(*given), module(*given))
