"""Compiling an excerpt."""

from .._executable import Executable
from .excerpt import Excerpt
from .settings import Settings


def load_or_compile(excerpt: Excerpt, settings: Settings) -> Executable:
    return Executable(excerpt.model(), settings.options)
