"""A compiled model as a callable."""

import ctypes
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from . import _arrays, _library, _trees
from ._device import HostView, Tensor, as_torch, imported, is_on_gpu
from ._errors import BadInputError, Error, UsageError
from ._executable import Executable
from ._library import Handle, Kind, Role, decode, library
from ._model import Model
from ._options import Options, encode


class Form(Enum):
    """What a call gives for the tensors among its results."""

    NUMPY = auto()
    TORCH = auto()
    TORCH_ON_GPU = auto()
    DEVICE = auto()


def form_for(leaves: list[Any], on_device: list[int]) -> Form:
    if not all(_arrays.is_torch(leaves[k]) for k in on_device):
        return Form.DEVICE
    if on_device:
        return Form.TORCH_ON_GPU
    return Form.TORCH if any(map(_arrays.is_torch, leaves)) else Form.NUMPY


@dataclass
class StartedRun:
    """A run that has started."""

    leaves: list[Any]
    form: Form
    lent: object  # the host memory that it reads
    results: list[Any]  # once it has ended; before that, those that stay on the device
    error: Error | None = None
    ended: bool = False


class RunSlot:
    """A program's latest run, if nobody has waited for it. Copies of the program share this."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.pending: StartedRun | None = None

    def __del__(self, process: Any = os.getpid) -> None:
        if self.pending and self.handle.owner == process():
            try:  # noqa: SIM105 (contextlib may be gone at exit)
                library().pf_wait(self.handle)
            except Error:
                pass


class Run:
    """What Program.submit() gives."""

    __module__ = "portfire"

    def __init__(self, program: "Program", started: StartedRun) -> None:
        self._program, self._started = program, started

    def wait(self) -> Any:
        """Gives the results when the run has ended, or raises its error."""
        started = self._started
        with self._program._executable.turn():
            if not started.ended:
                self._program._finish()
        if started.error:
            raise started.error
        return _trees.nest(self._program._signature.result, iter(started.results))

    @property
    def results(self) -> Any:
        """The same without waiting, if all are tensors. They mean nothing if wait() then fails."""
        kinds = {port.kind for port in self._program._executable.outputs}
        if self._started.ended or kinds - {Kind.TENSOR, Kind.NONE}:
            return self.wait()
        return _trees.nest(self._program._signature.result, iter(self._started.results))


class Program:
    """A model compiled for one device, as load() and compile() give it. Call it like the model."""

    __module__ = "portfire"

    def __init__(self, model: Model, options: Options) -> None:
        own = self._executable = Executable(model, options)
        self._slot = RunSlot(own.handle)
        keys = [port.key for port in own.inputs]
        self._mutated = [keys.index(port.key) for port in own.ports(Role.MUTATED_INPUTS)]
        facts = json.loads(model.describe(_library.VIEW_JSON, None))
        self._signature = _trees.Signature(facts, len(own.inputs), len(own.outputs))
        for k, output in enumerate(facts["outputs"]):
            # A float that the data decides is a tensor to the device.
            if output.get("type") == "float":
                own.outputs[k] = own.outputs[k]._replace(kind=Kind.FLOAT)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Gives the kind of tensors that it was given: Portfire's, PyTorch's or NumPy's."""
        leaves = self._signature.flatten(args, kwargs)
        with self._turn():
            started = self._start(leaves, None)
            self._finish()
        return _trees.nest(self._signature.result, iter(started.results))

    def submit(self, /, *args: Any, **kwargs: Any) -> Run:
        """Starts a run whose results stay on the device. Leave the arguments alone till it ends."""
        leaves = self._signature.flatten(args, kwargs)
        with self._turn():
            return Run(self, self._start(leaves, Form.DEVICE))

    def __repr__(self) -> str:
        return f"<portfire.Program {self._signature} on {self.device}>"

    @property
    def device(self) -> str:
        """Such as "opencl:0"."""
        return self._executable.place.name

    def statistics(self) -> dict[str, Any]:
        """The fields of pf_statistics, such as weight_bytes, launches and device_bytes."""
        with self._executable.turn():
            found = self._executable.statistics()
        values = {name: getattr(found, name) for name, *_ in found._fields_[1:]}
        return {k: decode(each) if isinstance(each, bytes) else each for k, each in values.items()}

    def state(self) -> dict[str, _arrays.Array]:
        """A copy of the buffers that the model writes to, by their qualified names."""
        with self._turn() as c:
            state = Handle(c.pf_tensors_free, c.pf_state_read, self._executable.handle)
        return {
            decode(c.pf_tensors_name(state, k)): _arrays.to_numpy(c.pf_tensors_at(state, k)[0])
            for k in range(c.pf_tensors_count(state))
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restores what state() gave."""
        with self._turn() as c:
            dtypes = {port.name: port.dtype for port in self._executable.ports(Role.STATE)}
            tensors = Handle(c.pf_tensors_free, c.pf_tensors_new)
            for name, value in state.items():
                tensor, _kept = _arrays.elements_of(name, value).lend(dtypes.get(name))
                c.pf_tensors_add(tensors, encode(name), tensor)
            c.pf_state_write(self._executable.handle, tensors)

    def reset(self) -> None:
        """Gives the state the contents that it had at export, and restarts the random numbers."""
        with self._turn() as c:
            c.pf_state_reset(self._executable.handle)

    def seed(self, seed: int) -> None:
        """Starts the sequence of random numbers that belongs to this seed. At first it is 0."""
        if not 0 <= seed < 2**64:
            raise UsageError(f"a seed is from 0 to 2**64 - 1, not {seed}")
        with self._turn() as c:
            c.pf_seed(self._executable.handle, int(seed))

    @contextmanager
    def _turn(self) -> Iterator[ctypes.CDLL]:
        """A run that nobody has waited for ends first, so that its error is not lost."""
        with self._executable.turn() as c:
            self._finish()
            yield c

    def _sort_inputs(
        self, leaves: list[Any]
    ) -> tuple[dict[int, _arrays.Elements], dict[int, Tensor]]:
        """Gives those that are to be bound, by position: from the host, and on the device."""
        on_host, on_device = {}, {}
        for k, (port, leaf) in enumerate(zip(self._executable.inputs, leaves, strict=True)):
            if leaf is None and port.kind == Kind.NONE:
                continue
            if leaf is None or (
                isinstance(leaf, str) and port.kind not in (Kind.STRING, Kind.NONE)
            ):
                wanted = port.kind.name.lower()
                raise BadInputError(
                    f"input '{port.name}' is {leaf!r}, but was a {wanted} at export"
                )
            if isinstance(leaf, Tensor) or is_on_gpu(leaf):
                on_device[k] = imported(self._executable.place, port.name, leaf)
            else:
                on_host[k] = _arrays.elements_of(port.name, leaf)
        return on_host, on_device

    def _check_mutated(self, leaves: list[Any], on_host: dict[int, _arrays.Elements]) -> None:
        if not self._mutated:
            return
        ports, arrays = self._executable.inputs, {k: each.array for k, each in on_host.items()}
        for k, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor) and leaf._place.shares_memory:
                arrays[k] = np.asarray(HostView(leaf, f"V{_arrays.element_bytes(leaf.dtype)}"))
        for k in self._mutated:
            _arrays.check_writable(ports[k].name, leaves[k])
            for other in set(range(len(leaves))) - {k}:
                if (
                    np.shares_memory(arrays[k], arrays[other])
                    if k in arrays and other in arrays
                    else _arrays.overlap_on_gpu(leaves[k], leaves[other])
                ):
                    raise BadInputError(
                        f"the model writes to input '{ports[k].name}', which shares memory with "
                        f"'{ports[other].name}'; give it a copy"
                    )

    def _start(self, leaves: list[Any], form: Form | None) -> StartedRun:
        own, c = self._executable, library()
        on_host, on_device = self._sort_inputs(leaves)
        self._check_mutated(leaves, on_host)
        lent = {k: each.lend(own.inputs[k].dtype) for k, each in on_host.items()}
        form = form or form_for(leaves, list(on_device))
        stays = form in (Form.DEVICE, Form.TORCH_ON_GPU)
        try:
            for k, (tensor, _) in lent.items():
                c.pf_bind(own.handle, own.inputs[k].key, tensor)
            for k, resident in on_device.items():
                c.pf_bind_device(own.handle, own.inputs[k].key, resident._handle)
            # Before the run, so that a notice which is made an error leaves the state as it was.
            own.listener.pass_on()
            started = self._slot.pending = StartedRun(leaves, form, lent, [None] * len(own.outputs))
            try:
                c.pf_submit(own.handle, stays or own.place.shares_memory)
            except Error:
                self._slot.pending = None
                raise
        finally:
            if on_device:
                c.pf_unbind(own.handle)
        for k, port in enumerate(own.outputs if stays else ()):
            started.results[k] = own.take(k) if port.kind == Kind.TENSOR else None
        return started

    def _finish(self) -> None:
        started, self._slot.pending = self._slot.pending, None
        if not started:
            return
        try:
            library().pf_wait(self._executable.handle)
            self._collect(started)
        except Error as error:
            started.error = error
            raise
        finally:
            started.ended, started.leaves, started.lent = True, [], None

    def _collect(self, started: StartedRun) -> None:
        own = self._executable
        for k, port in enumerate(own.outputs):
            if port.kind != Kind.TENSOR:
                started.results[k] = own.number(k)
            elif started.form == Form.TORCH_ON_GPU:
                started.results[k] = as_torch(started.results[k], on_gpu=True)
            elif started.form != Form.DEVICE:
                started.results[k] = own.host_tensor(k, started.form == Form.TORCH)
        for index, k in enumerate(self._mutated):
            leaf, role = started.leaves[k], Role.MUTATED_INPUTS
            if is_on_gpu(leaf):
                leaf.detach().copy_(as_torch(own.take(index, role), on_gpu=True))
            elif _arrays.is_torch(leaf):
                leaf.detach().copy_(own.host_tensor(index, True, role))
            else:
                np.copyto(leaf, own.host_tensor(index, False, role), casting="unsafe")
