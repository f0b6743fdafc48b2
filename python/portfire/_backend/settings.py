"""The backend's options, and telling the user what stays in PyTorch."""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch.fx import Node

from .._device import Device
from .._errors import UnsupportedError
from .._options import FilePath, Options, c_options, warn

# What a notice has named already.
told: set[str] = set()


@functools.cache
def shared_device(name: str | None, plugins: tuple[FilePath, ...]) -> Device:
    """One for all graphs, so that what a forward graph saves can stay on it."""
    return Device(name, plugins=plugins)


@dataclass(frozen=True)
class Settings:
    options: Options
    device: Device
    fallback: bool
    packs_weights: bool

    @classmethod
    def of(cls, given: Mapping[str, Any], inputs: Iterable[Any]) -> "Settings":
        rest = dict(given)
        fallback, checks = rest.pop("fallback", True), rest.pop("check_weights", True)
        options = cast(Options, rest)
        plugins = c_options(options).plugins
        device = options.get("device")
        if not isinstance(device, Device):
            gpus = (x.device.index for x in inputs if isinstance(x, torch.Tensor) and x.is_cuda)
            name = device or next((f"hip:{index}" for index in gpus), None)
            device = shared_device(name, tuple(plugins.decode().split(",")) if plugins else ())
        return cls(options | {"device": device}, device, bool(fallback), not checks)


def leave_to_pytorch(parts: Iterable[str], fallback: bool) -> None:
    """Says so once for each, or fails if there is to be no fallback."""
    new = list(dict.fromkeys(part for part in parts if not fallback or part not in told))
    lines = "".join(f"\n  {part}" for part in new)
    if new and not fallback:
        raise UnsupportedError(f"Portfire cannot run these, and fallback is off:{lines}")
    if new:
        told.update(new)
        warn(f"Portfire leaves these to PyTorch:{lines}")


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(":")


def source_line(node: Node) -> str:
    """The innermost frame outside PyTorch, such as " at model.py:12"; or ""."""
    frames = re.findall(r'File "([^"]*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if "/torch/" not in frame[0]] or frames
    return f" at {own[-1][0]}:{own[-1][1]}" if own else ""


def describe(node: Node, reason: str = "") -> str:
    # Operators with side effects, and random ones under a checkpoint, come inside a wrapper.
    target = next((x for x in node.args if isinstance(x, torch._ops.OpOverload)), node.target)
    name = target if hasattr(target, "namespace") else getattr(target, "__name__", "")
    reason = re.sub(rf"^{re.escape(str(name))}( at \S+)?: ", "", reason)
    return f"{name}{source_line(node)}{': ' if reason else ''}{reason}"
