"""A pf_model, from a file or from memory."""

import ctypes
from collections.abc import Mapping
from typing import Any

from ._library import Handle, Member, decode, library
from ._options import FilePath, encode

# The contents of an archive's member: bytes, or a storage of PyTorch's in host memory.
Contents = Any


class Model:
    def __init__(self, source: FilePath | Mapping[str, Contents]) -> None:
        """`source` is a path, or the members of an archive by name."""
        c = library()
        self.source = source
        if isinstance(source, Mapping):
            members = (Member * len(source))(*map(lend, source, source.values()))
            self.handle = Handle(c.pf_model_free, c.pf_model_from_members, members, len(source))
        else:
            self.handle = Handle(c.pf_model_free, c.pf_model_load, encode(source))

    def program_names(self) -> list[bytes]:
        c = library()
        count = c.pf_model_program_count(self.handle)
        return [c.pf_model_program_name(self.handle, k) for k in range(count)]

    def select(self, name: str | bytes) -> None:
        library().pf_model_select(self.handle, encode(name) if isinstance(name, str) else name)

    def describe(self, view: int, settings: object) -> str:
        c = library()
        text = Handle(c.pf_text_free, c.pf_model_describe, self.handle, view, settings)
        return decode(ctypes.string_at(text._as_parameter_))


def lend(name: str, contents: Contents) -> Member:
    if isinstance(contents, bytes):
        return Member(encode(name), ctypes.cast(contents, ctypes.c_void_p), len(contents))  # type: ignore[arg-type]
    return Member(encode(name), contents.data_ptr(), contents.nbytes())
