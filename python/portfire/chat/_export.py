"""From Transformers' model and tokenizer to a .pfx file."""

import inspect
import logging
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, GenerationConfig
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

from .._errors import UnsupportedError, UsageError
from ._file import Vocabulary, compile_file, export_decoder
from ._quantise import quantise
from ._source import Recipe, loading, tokens_of

USUAL_CONTEXT = 8192

log = logging.getLogger("portfire")


class Decoder(nn.Module):
    """Transformers' own recipe for export, which keeps keys and values in buffers."""

    def __init__(self, model: Any, context: int) -> None:
        super().__init__()
        if "logits_to_keep" in inspect.signature(model.forward).parameters:
            model.register_forward_pre_hook(
                lambda _, args, kwargs: (args, kwargs | {"logits_to_keep": 1}), with_kwargs=True
            )
        model.generation_config = GenerationConfig(use_cache=True, cache_implementation="static")
        self.cached = TorchExportableModuleWithStaticCache(model, 1, context)

    def forward(self, tokens: Tensor, position: Tensor) -> Tensor:
        logits: Tensor = self.cached(input_ids=tokens[None], cache_position=position[None])
        return logits[0, -1].float()


def load_model(recipe: Recipe) -> Any:
    dtype = getattr(torch, recipe.dtype)
    with loading(recipe.model):
        model = AutoModelForCausalLM.from_pretrained(recipe.model, dtype=dtype).eval()
    if recipe.quantize:
        log.info("quantising to %s", recipe.quantize)
        quantise(model, recipe.quantize, dtype)
    return model


def context_of(model: Any, wanted: int | None) -> int:
    most = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if wanted and most and wanted > most:
        raise UsageError(f"--context is {wanted}, but the model takes at most {most} tokens")
    return wanted or min(most or USUAL_CONTEXT, USUAL_CONTEXT)


def pieces_of(tokenizer: Any) -> list[bytes]:
    """Decoding tokens one by one would lose the parts of a character that several tokens spell."""
    # A byte-level vocabulary spells the bytes that do not print as characters from 256 on.
    printing = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printing]
    byte_of = {chr(b): b for b in printing} | {chr(256 + k): b for k, b in enumerate(others)}
    spellings = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    is_byte_level, added = chr(256 + 32) in spellings, set(tokenizer.added_tokens_decoder)

    def piece(token: int, spelling: str) -> bytes:
        if is_byte_level and token not in added:
            return b"".join(bytes([byte_of[c]]) if c in byte_of else c.encode() for c in spelling)
        if re.fullmatch("<0x[0-9A-F]{2}>", spelling):
            return bytes.fromhex(spelling[3:5])
        return spelling.replace("\N{LOWER ONE EIGHTH BLOCK}", " ").encode()

    return [piece(token, spelling or "") for token, spelling in enumerate(spellings)]


def vocabulary_of(model: Any, tokenizer: Any) -> Vocabulary:
    ends = model.generation_config.eos_token_id
    ends = tokenizer.eos_token_id if ends is None else ends
    one, other = (tokens_of(tokenizer, [{"role": "user", "content": text}]) for text in "ab")
    differing = [k for k, (a, b) in enumerate(zip(one, other, strict=False)) if a != b]
    first, last = (differing[0], differing[-1]) if differing else (len(one), len(one))
    ends = [] if ends is None else [ends] if isinstance(ends, int) else ends
    return Vocabulary(pieces_of(tokenizer), ends, one[:first], one[last + 1 :])


def build(recipe: Recipe, tokenizer: Any, path: Path) -> None:
    log.info("loading %s", recipe.model)
    model = load_model(recipe)
    vocabulary, context = vocabulary_of(model, tokenizer), context_of(model, recipe.context)
    log.info("exporting, with a context of %d tokens", context)
    try:
        decoder = export_decoder(Decoder(model, context), context)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        raise UnsupportedError(
            f"{type(model).__name__} cannot be exported with a static cache ({cause})"
        ) from error
    compile_file(path, decoder, vocabulary, context, recipe.device)
