"""Compiling an ExportedProgram, by way of a temporary archive."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ._errors import UnsupportedError, UsageError
from ._program import Options, Program

NAMING = threading.Lock()


def classes_in(spec: Any) -> Iterator[Any]:
    if not spec.is_leaf():
        yield spec.context if spec.type is pytree.namedtuple else spec.type  # type: ignore[attr-defined]
    for child in spec.children() if hasattr(spec, "children") else spec.children_specs:
        yield from classes_in(child)


@contextmanager
def lending_a_name(kind: Any) -> Iterator[None]:
    """torch.export.save refuses a class without a serialised name, such as most named tuples."""
    codecs, classes = pytree.SUPPORTED_SERIALIZED_TYPES, pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE
    before = codecs.get(kind)
    if before and before.serialized_type_name != pytree.NO_SERIALIZED_TYPE_NAME_FOUND:
        yield
        return
    name = f"{id(kind)}.{kind.__name__}"
    blank = pytree._SerializeNodeDef(kind, name, None, None)
    codecs[kind], classes[name] = (before or blank)._replace(serialized_type_name=name), kind
    try:
        yield
    finally:
        del codecs[kind], classes[name]
        if before:
            codecs[kind] = before


def compile_exported(exported: object, options: Options) -> Program:
    if not isinstance(exported, torch.export.ExportedProgram):
        raise UsageError(
            f"compile() takes what torch.export.export returns, not a {type(exported).__name__}; "
            "for a file, use load()"
        )
    specs = exported.call_spec.in_spec, exported.call_spec.out_spec
    with NAMING, ExitStack() as stack:
        for kind in {kind for spec in specs for kind in classes_in(spec)}:
            stack.enter_context(lending_a_name(kind))
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.pt2")
        try:
            torch.export.save(exported, path)
        except OSError:
            raise
        except Exception as error:
            raise UnsupportedError(f"torch.export.save refuses this program: {error}") from error
        return Program(path, options)
