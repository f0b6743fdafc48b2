"""Complex tensors and Fourier transforms."""

import pytest
import torch
from torch import fft, nn
from torch.export import Dim

from harness import UNSUPPORTED, check, export


def numbers(*shape):
    return torch.randn(*shape, dtype=torch.complex64)


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(numbers(4, 3))
        self.register_buffer("turns", numbers(4, 5).T)

    def forward(self, z, x):
        rotated = torch.view_as_complex(x.unflatten(-1, (-1, 2))) * self.turns
        return {
            "rotary": torch.view_as_real(rotated).flatten(-2),
            "product": z @ self.weight + 1j,
            "quotient": (z.conj() / rotated - x[:, :4]).sum(0),
            "polar": torch.polar(z.abs(), z.angle() * 2),
            "moved": torch.cat([z, x], 1).flip(0)[1:, ::3].mT,
            "double": torch.view_as_real((z.cdouble() * (0.1 - 2j)).exp()),
        }


def test_inputs_weights_and_outputs():
    check(Filter(), numbers(5, 4), torch.randn(5, 8)).opt()


def test_writes_through_views():
    def body(z, x):
        z, x = z.clone(), x.clone()
        mirror, copy, resolved = z.conj(), z.conj_physical(), z.conj().resolve_conj()
        z.imag.mul_(2)
        torch.view_as_real(z)[0].add_(1)
        z.mH[1].mul_(1j)
        mirror.diagonal().add_(2j)
        copy.add_(1)
        resolved.add_(1)
        torch.view_as_complex(x).mul_(1j)
        return z, mirror + 0, copy, resolved, x

    check(body, numbers(3, 3), torch.randn(3, 2))


def test_other_operators_are_refused_by_name():
    export(torch.acosh, numbers(3)).refused(UNSUPPORTED, "aten.acosh", "complex")


@pytest.mark.full
def test_lengths(schedule):
    """One matrix, several factors, a prime, and a small factor beside a large prime."""
    lengths = 1, 12, 400, 67, 2 * 101
    check(lambda z: {n: fft.fft(z, n) for n in lengths}, numbers(3, 300), flags=schedule)


@pytest.mark.full
def test_the_family():
    def body(x):
        z = fft.rfft2(x, norm="ortho")
        return {
            "half": z,
            "phase": fft.rfft(x).angle(),
            "back": fft.irfft2(z, (6, 9)),
            "hermitian": fft.hfft(z, dim=1, norm="forward"),
            "inverse": fft.ihfftn(x, dim=(2, 0)),
            "frequencies": fft.fftfreq(7, 0.5) + fft.rfftfreq(12),
        }

    check(body, torch.randn(2, 6, 10)).opt()


def test_spectrogram_and_back():
    def body(x):
        window = torch.hann_window(24)
        frames = torch.stft(x, 80, 8, 24, window, return_complex=True)
        aligned = torch.stft(x, 80, 8, 24, window, False, return_complex=True, align_to_window=True)
        return frames, aligned, torch.istft(frames * 1j, 80, 8, 24, window, length=190)

    check(body, torch.randn(2, 200))


@pytest.mark.full
def test_a_length_that_varies():
    feeds = [(torch.randn(2, n),) for n in (100, 2, 257, 4096)]
    check(fft.fft, *feeds[0], feeds=feeds, dynamic_shapes=[{1: Dim.DYNAMIC}])


@pytest.mark.full
@pytest.mark.parametrize("n", [2**20, 1_000_003])
def test_long_transforms(n):
    """Their whole matrices would take terabytes."""
    check(fft.ifft, numbers(n))
