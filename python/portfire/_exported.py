"""The members of an archive for ExportedPrograms, with the weights where PyTorch holds them."""

import copy
import io
import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from enum import Enum
from typing import Any

import torch
from torch._export.serde import serialize as serde
from torch._export.serde.union import _Union
from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree

from ._errors import UnsupportedError, UsageError
from ._flex import without_flex_attention
from ._model import Contents, Model
from ._operators import register_plugin_operators
from ._options import Options

NAMING = threading.Lock()


def classes_in(spec: Any) -> Iterator[Any]:
    if not spec.is_leaf():
        yield spec.context if spec.type is pytree.namedtuple else spec.type  # type: ignore[attr-defined]
    for child in spec.children() if hasattr(spec, "children") else spec.children_specs:
        yield from classes_in(child)


@contextmanager
def lending_a_name(kind: Any) -> Iterator[None]:
    """PyTorch's serialiser refuses a class without a serialised name, such as most named tuples."""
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


def fields_of(value: Any) -> object:
    """Of one of the schema's dataclasses."""
    if isinstance(value, _Union):
        return {value.type: value.value}
    return value.value if isinstance(value, Enum) else vars(value)


def as_json(value: object) -> bytes:
    return json.dumps(value, default=fields_of, check_circular=False).encode()


class Archive:
    def __init__(self) -> None:
        self.members: dict[str, Contents] = {"archive_format": b"pt2"}
        self.files: dict[object, str] = {}  # by storage, so that tied weights stay tied

    def add_program(
        self, name: str, program: bytes, weights: Mapping[str, torch.Tensor], samples: bytes = b""
    ) -> None:
        entries = {key: self.add_weight(weight) for key, weight in weights.items()}
        self.members |= {
            f"models/{name}.json": program,
            f"data/sample_inputs/{name}.pt": samples,
            f"data/weights/{name}_weights_config.json": as_json({"config": entries}),
            f"data/constants/{name}_constants_config.json": as_json({"config": {}}),
        }

    def add_weight(self, weight: torch.Tensor) -> dict[str, Any]:
        is_absent = weight.is_meta or isinstance(weight, FakeTensor)
        is_subclass = not is_absent and type(weight.data) is not torch.Tensor
        plain = weight if is_absent or is_subclass else weight.detach().resolve_conj().resolve_neg()
        storage: Any = None if is_absent or is_subclass else plain.untyped_storage()
        key = (
            id(weight)
            if storage is None
            else (storage.device, storage.data_ptr(), storage.nbytes())
        )
        if key not in self.files:
            self.files[key] = f"weight_{len(self.files)}"
            contents = pickled(weight) if is_subclass else b"" if is_absent else storage.cpu()
            self.members[f"data/weights/{self.files[key]}"] = contents
        meta = None if is_subclass else serde.serialize_tensor_meta(plain)
        return {"path_name": self.files[key], "use_pickle": is_subclass, "tensor_meta": meta}


def pickled(value: object) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def add_exported(archive: Archive, name: str, exported: Any, with_samples: bool) -> None:
    constants = exported.constants
    tensors = {key: each for key, each in constants.items() if isinstance(each, torch.Tensor)}
    # PyTorch's serialiser would pickle the weights.
    hollow = copy.copy(exported)
    hollow._state_dict, hollow._constants = {}, dict.fromkeys(constants)
    hollow.validate = lambda: None
    hollow._example_inputs = exported.example_inputs if with_samples else None
    artifact = serde.serialize(hollow)
    weights = {**exported.state_dict, **tensors}
    archive.add_program(name, artifact.exported_program, weights, artifact.example_inputs)


@contextmanager
def model_of(programs: Mapping[str, object], options: Options) -> Iterator[Model]:
    """Within it, every class of their arguments and results has a serialised name."""
    register_plugin_operators(options)
    archive = Archive()
    with NAMING, ExitStack() as stack:
        for name, exported in programs.items():
            if not isinstance(exported, torch.export.ExportedProgram):
                raise UsageError(
                    "compile() takes what torch.export.export returns, not a "
                    f"{type(exported).__name__}; for a file, use load()"
                )
            specs = exported.call_spec.in_spec, exported.call_spec.out_spec
            for kind in {kind for spec in specs for kind in classes_in(spec)}:
                stack.enter_context(lending_a_name(kind))
            try:
                plain = without_flex_attention(exported)
                add_exported(archive, name, plain, with_samples=options.get("tune", 0) > 0)
            except Exception as error:
                raise UnsupportedError(f"PyTorch cannot save this program: {error}") from error
        yield Model(archive.members)
