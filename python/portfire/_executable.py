"""A pf_program, with flat inputs and outputs."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from . import _arrays, _library
from ._device import Place, Tensor, as_numpy, as_torch
from ._library import DTYPES, Handle, Kind, Role, decode, library
from ._model import Model
from ._options import Listener, Options, c_options, postponing_interrupts, refuse_forked_child

# A smaller result is copied out sooner than its memory is handed over.
LEAST_SHARED_BYTES = 64 << 10


class Port(NamedTuple):
    key: bytes
    name: str
    kind: Kind
    dtype: str | None  # of a tensor


class Executable:
    def __init__(self, model: Model, options: Options) -> None:
        refuse_forked_child()
        c, settings = library(), c_options(options)
        self.listener, self.lock = Listener(settings), threading.Lock()
        if settings.tune_seconds > 0:
            samples = Handle(c.pf_tensors_free, c.pf_model_samples, model.handle)
            settings.inputs = samples._as_parameter_
        with postponing_interrupts():
            self.handle = Handle(c.pf_program_free, c.pf_compile, model.handle, settings)
        self.place = Place.of(c.pf_program_device(self.handle))
        self.inputs, self.outputs = self.ports(Role.INPUTS), self.ports(Role.OUTPUTS)
        self.listener.pass_on()

    def ports(self, role: Role) -> list[Port]:
        c = library()
        count = c.pf_port_count(self.handle, role)
        return [
            Port(p.name, decode(p.name), Kind(p.kind), None if p.kind else DTYPES[p.dtype - 1])
            for p in (c.pf_port_at(self.handle, role, k)[0] for k in range(count))
        ]

    def state_bytes(self) -> int:
        c = library()
        count = c.pf_port_count(self.handle, Role.STATE)
        ports = (c.pf_port_at(self.handle, Role.STATE, k)[0] for k in range(count))
        return sum(map(_arrays.count_bytes, ports))

    @contextmanager
    def turn(self) -> Iterator[ctypes.CDLL]:
        """A handle is for one thread at a time. The methods below need the turn."""
        refuse_forked_child()
        with self.lock:
            yield library()

    def statistics(self) -> _library.Statistics:
        statistics = _library.Statistics(ctypes.sizeof(_library.Statistics))
        library().pf_program_statistics(self.handle, statistics)
        return statistics

    def take(self, index: int, role: Role = Role.OUTPUTS) -> Tensor:
        return Tensor(self.place, library().pf_take_result, self.handle, role, index)

    def host_tensor(self, index: int, torch: bool, role: Role = Role.OUTPUTS) -> Any:
        """A result of a finished run, as the caller's own torch tensor or NumPy array."""
        c = library()
        view = (c.pf_output if role == Role.OUTPUTS else c.pf_mutated_input)(self.handle, index)[0]
        size = _arrays.count_bytes(view)
        if size and (not view.data or (self.place.shares_memory and size >= LEAST_SHARED_BYTES)):
            return (as_torch if torch else as_numpy)(self.take(index, role))
        return _arrays.to_torch(view) if torch else _arrays.to_numpy(view)

    def number(self, index: int) -> Any:
        """An output of a finished run that is no tensor to the caller."""
        kind = self.outputs[index].kind
        if kind == Kind.NONE:
            return None
        array = self.host_tensor(index, torch=False)
        return decode(array.tobytes()) if kind == Kind.STRING else array.item()
