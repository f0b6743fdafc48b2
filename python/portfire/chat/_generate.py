"""Generating tokens with a compiled chat."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import load
from .._arrays import Array
from .._errors import BadInputError


@dataclass(frozen=True)
class Answer:
    tokens: list[int]  # with the one that ended it, if any did
    prefill_tokens_per_s: float
    decode_tokens_per_s: float  # 0 for an answer of one token


def sampler(temperature: float, seed: int | None) -> Callable[[Array], int]:
    generator = np.random.default_rng(seed)

    def sample(logits: Array) -> int:
        if temperature:  # the greatest of logits with Gumbel noise follows their softmax
            logits = logits + temperature * generator.gumbel(size=logits.shape)
        return int(logits.argmax())

    return sample


class Generator:
    def __init__(self, path: Path, device: str | None) -> None:
        self.program = load(path, program="model", device=device)
        limits, ends, *_ = load(path, program="facts", device=self.program.device)()
        self.context, self.most_tokens = map(int, limits)
        self.ends = set(ends.tolist())
        self.cached: list[int] = []  # the tokens whose keys and values the program holds

    def feed(self, tokens: Sequence[int]) -> Array:
        """Gives the logits that follow."""
        for start in range(0, len(tokens), self.most_tokens):
            piece = tokens[start : start + self.most_tokens]
            logits: Array = self.program(np.array(piece, np.int64), np.int64(len(self.cached)))
            self.cached += piece
        return logits

    def answer(
        self,
        prompt: list[int],
        most: int,
        sample: Callable[[Array], int],
        on_token: Callable[[int], object] = lambda _: None,
    ) -> Answer:
        """Runs only the part of the prompt that differs from what came before."""
        if not prompt:
            raise BadInputError("the prompt is empty")
        if len(prompt) > self.context:
            raise BadInputError(
                f"the prompt has {len(prompt)} tokens, and the context holds {self.context}; "
                "shorten it, or raise --context if the model allows"
            )
        same = [a == b for a, b in zip(self.cached, prompt[:-1], strict=False)]
        del self.cached[[*same, False].index(False) :]
        fresh = prompt[len(self.cached) :]
        start = time.perf_counter()
        tokens = [sample(self.feed(fresh))]
        prefilled = time.perf_counter()
        on_token(tokens[-1])
        while len(tokens) < most and tokens[-1] not in self.ends and not self.is_full():
            tokens.append(sample(self.feed(tokens[-1:])))
            on_token(tokens[-1])
        decoding = time.perf_counter() - prefilled
        return Answer(tokens, len(fresh) / (prefilled - start), (len(tokens) - 1) / decoding)

    def is_full(self) -> bool:
        return len(self.cached) == self.context

    def cache_bytes(self) -> int:
        """Of the keys and values for the whole context."""
        return self.program._executable.state_bytes()

    def weight_bytes(self) -> int:
        return int(self.program.statistics()["weight_bytes"]) - self.cache_bytes()
