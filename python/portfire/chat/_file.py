"""The two programs of a chat's .pfx file, which docs/guides/language-models.md describes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, export

from .._exported import model_of
from .._library import Handle, library
from .._options import Listener, c_options, encode, postponing_interrupts

# Longer pieces of a prompt run no faster, and take more memory.
MOST_TOKENS_A_RUN = 512


@dataclass(frozen=True)
class Vocabulary:
    pieces: Sequence[bytes]  # each token's text
    ends: Sequence[int]  # the tokens that end an answer
    before: Sequence[int]  # the chat template's tokens around a first question
    after: Sequence[int]


class Facts(nn.Module):
    def __init__(self, vocabulary: Vocabulary, context: int, most_tokens: int) -> None:
        super().__init__()
        self.facts = nn.Module()
        for name, numbers in {
            "limits": [context, most_tokens],
            "ends": vocabulary.ends,
            "before": vocabulary.before,
            "after": vocabulary.after,
        }.items():
            self.facts.register_buffer(name, torch.tensor(numbers, dtype=torch.int64))
        self.facts.starts = nn.Buffer(torch.tensor([0, *map(len, vocabulary.pieces)]).cumsum(0))
        text = list(b"".join(vocabulary.pieces))
        self.facts.text = nn.Buffer(torch.tensor(text, dtype=torch.uint8))

    def forward(self) -> tuple[Tensor, ...]:
        return tuple(each.clone() for each in self.facts.buffers())


def export_decoder(decoder: nn.Module, context: int) -> ExportedProgram:
    """`decoder(tokens, position)` gives the logits that follow the last token."""
    most = min(context, MOST_TOKENS_A_RUN)
    sample = torch.zeros(min(most, 4), dtype=torch.int64), torch.tensor(0)
    with torch.no_grad():
        return export(decoder, sample, dynamic_shapes=({0: Dim("tokens", min=1, max=most)}, None))


def compile_file(
    path: Path, decoder: ExportedProgram, vocabulary: Vocabulary, context: int, device: str | None
) -> None:
    facts = export(Facts(vocabulary, context, min(context, MOST_TOKENS_A_RUN)), ())
    c, settings = library(), c_options({"device": device})
    listener = Listener(settings)
    with model_of({"model": decoder, "facts": facts}, {}) as model, postponing_interrupts():
        Handle(c.pf_text_free, c.pf_emit, model.handle, settings, encode(path), None)
    listener.pass_on()
