"""A compiled model as a callable."""

import ctypes
import json
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from . import _arrays, _library, _trees
from ._errors import BadInputError, Notice, UsageError
from ._library import DTYPES, Handle, Kind, Role, decode, library

FilePath = str | os.PathLike[str]

log = logging.getLogger("portfire")
# The first process to open a device; a child forked from it inherits this.
driver_process: list[int] = []


class Options(TypedDict, total=False):
    """The keywords of load() and compile(); `tune` is in seconds."""

    device: str | None
    schedule: Literal["cpu", "gpu"] | None
    matmul: Literal["generated", "library"]
    tune: float
    plugins: Sequence[FilePath]
    cache_directory: FilePath | None


class Port(NamedTuple):
    key: bytes
    name: str
    kind: Kind
    dtype: str | None  # of a tensor


def position_in(choices: Sequence[str | None], options: Options, key: str) -> int:
    value = options.get(key, choices[0])
    if value not in choices:
        raise UsageError(f"{key} is one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices.index(value)


def encode(text: FilePath | None) -> bytes | None:
    encoded = None if text is None else os.fsencode(text)
    if encoded and b"\0" in encoded:
        raise UsageError(f"{text!r} holds a null character")
    return encoded


def c_options(options: Options) -> _library.Options:
    for key in options.keys() - Options.__annotations__.keys():
        raise UsageError(f"there is no option '{key}'; use {', '.join(Options.__annotations__)}")
    plugins = options.get("plugins", ())
    if isinstance(plugins, str | os.PathLike):
        plugins = [plugins]
    return _library.Options(
        size=ctypes.sizeof(_library.Options),
        device=encode(options.get("device")),
        schedule=position_in(_library.SCHEDULES, options, "schedule"),
        matmul=position_in(_library.MATMULS, options, "matmul"),
        tune_seconds=options.get("tune", 0),
        plugins=encode(",".join(os.fspath(each) for each in plugins) or None),
        cache_directory=encode(options.get("cache_directory")),
    )


def refuse_forked_child() -> None:
    if not driver_process:
        driver_process.append(os.getpid())
    if driver_process[0] != os.getpid():
        raise UsageError(
            "this process was forked after Portfire opened a device, and drivers do not survive "
            "that; start it with multiprocessing's 'spawn' or 'forkserver'"
        )


@contextmanager
def postponing_interrupts() -> Iterator[None]:
    """Ctrl-C would be raised in the listener, where ctypes prints an exception and drops it."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    caught: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            signal.raise_signal(signal.SIGINT)


def warn(text: str) -> None:
    """As if from the line that called into this package."""
    level, package = 1, str(Path(__file__).parent)
    while Path(sys._getframe(level - 1).f_code.co_filename).is_relative_to(package):
        level += 1
    warnings.warn(text, Notice, stacklevel=level)


class Program:
    """A model compiled for one device, as load() and compile() give it. Call it like the model."""

    __module__ = "portfire"

    def __init__(self, path: FilePath, options: Options) -> None:
        refuse_forked_child()
        c, notices = library(), list[str]()

        def listen(_: object, kind: int, text: bytes) -> None:
            if kind == _library.MESSAGE_NOTICE:
                notices.append(decode(text))
            elif text:
                log.info("%s", decode(text))

        self._notices, self._listen, self._lock = notices, _library.Listen(listen), threading.Lock()
        settings = c_options(options)
        settings.listen = self._listen
        model = Handle(c.pf_model_free, c.pf_model_load, encode(path))
        if settings.tune_seconds > 0:
            samples = Handle(c.pf_tensors_free, c.pf_model_samples, model)
            settings.inputs = samples._as_parameter_
        with postponing_interrupts():
            self._handle = Handle(c.pf_program_free, c.pf_compile, model, settings)
        self._inputs, self._outputs = self._ports(Role.INPUTS), self._ports(Role.OUTPUTS)
        keys = [port.key for port in self._inputs]
        self._mutated = [keys.index(port.key) for port in self._ports(Role.MUTATED_INPUTS)]
        view = Handle(c.pf_text_free, c.pf_model_describe, model, _library.VIEW_JSON, settings)
        facts = json.loads(decode(ctypes.string_at(view._as_parameter_)))
        self._signature = _trees.Signature(facts, len(self._inputs), len(self._outputs))
        for k, output in enumerate(facts["outputs"]):
            # A float that the data decides is a tensor to the device.
            if output.get("type") == "float":
                self._outputs[k] = self._outputs[k]._replace(kind=Kind.FLOAT)
        self._pass_on_notices()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Gives torch tensors if any argument is one, and else NumPy arrays."""
        leaves = self._signature.flatten(args, kwargs)
        results = self._run(leaves, as_torch=any(map(_arrays.is_torch, leaves)))
        return _trees.nest(self._signature.result, iter(results))

    def __repr__(self) -> str:
        return f"<portfire.Program {self._signature} on {self.device}>"

    @property
    def device(self) -> str:
        """Such as "opencl:0"."""
        statistics = _library.Statistics(ctypes.sizeof(_library.Statistics))
        with self._turn() as c:
            c.pf_program_statistics(self._handle, statistics)
        return decode(statistics.device)

    def state(self) -> dict[str, _arrays.Array]:
        """A copy of the buffers that the model writes to, by their qualified names."""
        with self._turn() as c:
            state = Handle(c.pf_tensors_free, c.pf_state_read, self._handle)
        return {
            decode(c.pf_tensors_name(state, k)): _arrays.to_numpy(c.pf_tensors_at(state, k)[0])
            for k in range(c.pf_tensors_count(state))
        }

    def reset(self) -> None:
        """Gives the state the contents that it had at export, and restarts the random numbers."""
        with self._turn() as c:
            c.pf_state_reset(self._handle)

    def seed(self, seed: int) -> None:
        """Starts the sequence of random numbers that belongs to this seed. At first it is 0."""
        if not 0 <= seed < 2**64:
            raise UsageError(f"a seed is from 0 to 2**64 - 1, not {seed}")
        with self._turn() as c:
            c.pf_seed(self._handle, int(seed))

    @contextmanager
    def _turn(self) -> Iterator[ctypes.CDLL]:
        """A handle is for one thread at a time."""
        refuse_forked_child()
        with self._lock:
            yield library()

    def _pass_on_notices(self) -> None:
        while self._notices:
            warn(self._notices.pop(0))

    def _ports(self, role: Role) -> list[Port]:
        c = library()
        count = c.pf_port_count(self._handle, role)
        return [
            Port(p.name, decode(p.name), Kind(p.kind), None if p.kind else DTYPES[p.dtype - 1])
            for p in (c.pf_port_at(self._handle, role, k)[0] for k in range(count))
        ]

    def _check_inputs(self, leaves: list[Any]) -> dict[int, _arrays.Elements]:
        """Gives those that are to be bound, by position."""
        given = {}
        for k, (port, leaf) in enumerate(zip(self._inputs, leaves, strict=True)):
            if leaf is None and port.kind == Kind.NONE:
                continue
            if leaf is None or (
                isinstance(leaf, str) and port.kind not in (Kind.STRING, Kind.NONE)
            ):
                wanted = port.kind.name.lower()
                raise BadInputError(
                    f"input '{port.name}' is {leaf!r}, but was a {wanted} at export"
                )
            given[k] = _arrays.elements_of(port.name, leaf)
        for k in self._mutated:
            name = self._inputs[k].name
            _arrays.check_writable(name, leaves[k])
            for other in given.keys() - {k}:
                if np.shares_memory(given[k].array, given[other].array):
                    raise BadInputError(
                        f"the model writes to input '{name}', which shares memory with "
                        f"'{self._inputs[other].name}'; give it a copy"
                    )
        return given

    def _output(self, index: int, as_torch: bool) -> Any:
        kind = self._outputs[index].kind
        if kind == Kind.NONE:
            return None
        tensor = library().pf_output(self._handle, index)[0]
        if kind == Kind.TENSOR:
            return _arrays.to_torch(tensor) if as_torch else _arrays.to_numpy(tensor)
        array = _arrays.to_numpy(tensor)
        return decode(array.tobytes()) if kind == Kind.STRING else array.item()

    def _run(self, leaves: list[Any], as_torch: bool, seed: int | None = None) -> list[Any]:
        given = self._check_inputs(leaves)
        lent = {k: each.lend(self._inputs[k].dtype) for k, each in given.items()}
        with self._turn() as c:
            for k, (tensor, _) in lent.items():
                c.pf_bind(self._handle, self._inputs[k].key, tensor)
            # Before the run, so that a notice which is made an error leaves the state as it was.
            self._pass_on_notices()
            if seed is not None:
                c.pf_seed(self._handle, seed)
            c.pf_run(self._handle)
            results = [self._output(k, as_torch) for k in range(len(self._outputs))]
            for index, k in enumerate(self._mutated):
                _arrays.write_back(leaves[k], c.pf_mutated_input(self._handle, index)[0])
        return results
