"""The keywords of load() and compile(), and the library's messages about them."""

import ctypes
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict

from . import _library
from ._errors import Notice, UsageError
from ._library import decode

if TYPE_CHECKING:
    from ._device import Device

FilePath = str | os.PathLike[str]

log = logging.getLogger("portfire")
# The first process to open a device; a child forked from it inherits this.
driver_process: list[int] = []
FORKED = (
    "this process was forked after Portfire opened a device, and drivers do not survive that; "
    "start it with multiprocessing's 'spawn' or 'forkserver'"
)


class Options(TypedDict, total=False):
    """The keywords of load() and compile(); `tune` is in seconds."""

    device: "str | Device | None"
    schedule: Literal["cpu", "gpu"] | None
    matmul: Literal["generated", "library"]
    tune: float
    plugins: Sequence[FilePath]
    cache_directory: FilePath | None
    state_group: str | None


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


def c_options(options: Options) -> _library.COptions:
    for key in options.keys() - Options.__annotations__.keys():
        raise UsageError(f"there is no option '{key}'; use {', '.join(Options.__annotations__)}")
    plugins, device = options.get("plugins", ()), options.get("device")
    if isinstance(plugins, str | os.PathLike):
        plugins = [plugins]
    settings = _library.COptions(
        size=ctypes.sizeof(_library.COptions),
        schedule=position_in(_library.SCHEDULES, options, "schedule"),
        matmul=position_in(_library.MATMULS, options, "matmul"),
        tune_seconds=options.get("tune", 0),
        plugins=encode(",".join(os.fspath(each) for each in plugins) or None),
        cache_directory=encode(options.get("cache_directory")),
        state_group=encode(options.get("state_group")),
    )
    if device is not None and not isinstance(device, str):
        settings.on_device = device._place.pointer
    elif settings.state_group is not None:
        raise UsageError("programs share state only on one device; give a portfire.Device too")
    else:
        settings.device = encode(device)
    return settings


def is_forked_child() -> bool:
    return bool(driver_process) and driver_process[0] != os.getpid()


def refuse_forked_child() -> None:
    if is_forked_child():
        raise UsageError(FORKED)
    if not driver_process:
        driver_process.append(os.getpid())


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


class Listener:
    """Logs progress at once. Notices wait, since a warning may be raised as an error."""

    def __init__(self, settings: _library.COptions) -> None:
        notices = self.notices = list[str]()

        def listen(_: object, kind: int, text: bytes) -> None:
            if kind == _library.MESSAGE_NOTICE:
                notices.append(decode(text))
            elif text:
                log.info("%s", decode(text))

        settings.listen = self.function = _library.Listen(listen)

    def pass_on(self) -> None:
        while self.notices:
            warn(self.notices.pop(0))
