"""From questions to answers, as text."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._arrays import Array
from ._generate import Answer, Generator
from ._source import tokens_of

log = logging.getLogger("portfire")


def text_of(tokenizer: Any, tokens: list[int]) -> str:
    return str(
        tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    )


@dataclass
class TextStream:
    """Shows each character once its tokens have all come."""

    tokenizer: Any
    show: Callable[[str], object]
    # Decoded again with what follows, since some tokenizers drop a space at the start of a text.
    shown: list[int] = field(default_factory=list)
    waiting: list[int] = field(default_factory=list)

    def waiting_text(self) -> str:
        text = text_of(self.tokenizer, self.shown + self.waiting)
        return text[len(text_of(self.tokenizer, self.shown)) :]

    def put(self, token: int) -> None:
        self.waiting.append(token)
        text = self.waiting_text()
        if text and not text.endswith("\N{REPLACEMENT CHARACTER}"):
            self.show(text)
            self.shown, self.waiting = self.waiting, []


@dataclass
class Conversation:
    tokenizer: Any
    generator: Generator
    most_new_tokens: int
    sample: Callable[[Array], int]
    messages: list[dict[str, str]] = field(default_factory=list)

    def ask(
        self, question: str, show: Callable[[str], object] = lambda _: None
    ) -> tuple[str, Answer]:
        """Forgets the oldest turns to leave room for the answer. A failure changes nothing."""
        context = self.generator.context
        longest = context - min(self.most_new_tokens, context // 4)
        messages = [*self.messages, {"role": "user", "content": question}]
        while len(prompt := tokens_of(self.tokenizer, messages)) > longest and len(messages) > 1:
            del messages[:2]
        if len(messages) <= len(self.messages) and len(prompt) <= context:
            log.info("forgetting the oldest turns, to fit the context of %d tokens", context)
        stream = TextStream(self.tokenizer, show)
        answer = self.generator.answer(prompt, self.most_new_tokens, self.sample, stream.put)
        show(stream.waiting_text())
        text = text_of(self.tokenizer, answer.tokens)
        self.messages = [*messages, {"role": "assistant", "content": text}]
        return text, answer
