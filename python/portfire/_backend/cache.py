"""Keeps compiled graphs for later processes, which then skip AOTAutograd's tracing and our export.

AOTAutograd's cache finds an entry, checks its guards and rebuilds the wrappers around it. Storing
is done here: an entry is complete only after its graphs' first calls, and it belongs in Portfire's
cache folder, within that folder's limit.
"""

import hashlib
import importlib
import io
import os
import pickle
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch._functorch import config as aot_config
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor.output_code import OutputCode
from torch.fx import GraphModule

from .._options import Options, log
from .cache_key import is_cacheable, key_tag, storage_groups
from .graph import CompiledGraph
from .runnable import Runnable
from .settings import Settings

DEFAULT_MEGABYTES = 1024  # as in runtime/cache.c


def cache_folder(options: Options) -> Path | None:
    """The one that the library keeps kernels in."""
    chosen = options.get("cache_directory")
    chosen = os.environ.get("PORTFIRE_CACHE_DIR") if chosen is None else chosen
    if chosen is not None:
        return Path(chosen).absolute() if chosen else None
    if base := os.environ.get("XDG_CACHE_HOME"):
        return Path(base, "portfire")
    return Path(home, ".cache/portfire") if (home := os.environ.get("HOME")) else None


def trim(folder: Path) -> None:
    """Graphs get the room that the kernels leave. Those that have gone unused the longest go."""
    room = int(os.environ.get("PORTFIRE_CACHE_MB") or DEFAULT_MEGABYTES) * 10**6
    room -= sum(each.stat().st_size for each in folder.glob("*.kernels"))
    entries = [(each.stat(), each) for each in folder.glob("graphs/*/*.graph")]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            path.unlink()
            with suppress(OSError):  # the key has other entries
                path.parent.rmdir()


class CachedGraph(OutputCode):
    """What AOTAutograd takes as a compiler's result, if it is to cache it."""

    def __init__(self, graph: CompiledGraph | Runnable) -> None:
        self._boxed_call, self.graph = True, graph

    def __call__(self, inputs: Any) -> Any:
        return self.graph(inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        assert isinstance(self.graph, CompiledGraph)
        return CachedGraph, (self.graph.specialisations[()].runnable,)

    def post_compile(self, *_: Any, **__: Any) -> None:
        pass


class EntryPickler(pickle.Pickler):
    def persistent_id(self, value: object) -> str | None:
        if isinstance(value, Settings):
            return ""
        return value.__name__ if isinstance(value, ModuleType) else None


class EntryUnpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> object:
        return importlib.import_module(name) if name else searching.get().settings


class Sealed:
    """An entry's file, which AOTAutograd opens with pickle.loads. zlib checks the contents."""

    def __init__(self, key: str, contents: bytes) -> None:
        self.arguments = key, zlib.compress(contents, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return unseal, self.arguments


def unseal(key: str, packed: bytes) -> object:
    """Loads the entry's programs too. A failure counts as a miss."""
    cache = searching.get()
    entry, cache.writes = EntryUnpickler(io.BytesIO(zlib.decompress(packed))).load()
    log.info("found a compiled graph in the cache")
    with suppress(OSError):
        for path in (cache.folder / "graphs" / key).glob("*.graph"):
            os.utime(path)
    return entry


class GraphCache:
    """The cache, as it serves one of Dynamo's graphs."""

    def __init__(self, folder: Path, settings: Settings, inputs: Sequence[Any]) -> None:
        self.folder, self.settings = folder, settings
        self.writes = False  # whether the graph writes to an input
        self.inputs_share_storage = storage_groups(inputs) != list(range(len(inputs)))
        self.symbols = {x.node.expr for x in inputs if isinstance(x, torch.SymInt)}
        context: Any = torch._guards.TracingContext.get()
        self.shapes = context.fake_mode.shape_env
        self.earlier_guards = len(self.shapes.guards)
        self.graphs: list[CompiledGraph] = []
        self.unwritten: tuple[str, Any] | None = None  # a key and its entry

    @classmethod
    def of(
        cls, module: GraphModule, inputs: Sequence[Any], settings: Settings
    ) -> "GraphCache | None":
        """None if the graph is not to be cached. Before 2.10 AOTAutograd caches only Inductor's."""
        folder, context = cache_folder(settings.options), torch._guards.TracingContext.try_get()
        needs_data = settings.packs_weights or settings.options.get("tune", 0) > 0
        if not folder or not context or needs_data or torch.__version__ < "2.10":
            return None
        return cls(folder, settings, inputs) if is_cacheable(module, inputs) else None

    @contextmanager
    def serving(self, module: GraphModule, inputs: Sequence[Any]) -> Iterator[None]:
        """Within it, AOTAutograd reads our folder, and hands what it would save to hold()."""
        tag, token = key_tag(module, inputs, self.settings, self.shapes), searching.set(self)
        folder = str(self.folder / "graphs")
        try:
            with (
                torch.compiler.config.patch(cache_key_tag=tag),  # type: ignore[attr-defined]
                aot_config.patch(
                    bundled_autograd_cache=True,
                    enable_remote_autograd_cache=False,
                    force_non_lazy_backward_lowering=True,  # ours still waits for its first call
                ),
                mock.patch.multiple(AOTAutogradCache, save=self.hold, _get_tmp_dir=lambda: folder),
            ):
                yield
        finally:
            searching.reset(token)

    def add(self, graph: CompiledGraph, writes: bool) -> CachedGraph:
        self.writes = writes
        self.graphs.append(graph)
        graph.when_compiled = self.write
        return CachedGraph(graph)

    def hold(self, key: str, entry: Any, remote: bool) -> None:
        """Unless a hit would lack something: guards on overlaps or on other symbols, or tokens."""
        guards = self.shapes.guards[self.earlier_guards :]
        are_kept = all(guard.expr.free_symbols <= self.symbols for guard in guards)
        has_tokens = entry.runtime_metadata.tokens or entry.runtime_metadata.num_backward_tokens
        if are_kept and not has_tokens and not (self.writes and self.inputs_share_storage):
            self.unwritten = key, entry

    def write(self) -> None:
        """The cache only saves time, so a failure is no error."""
        if not self.unwritten or not all(
            g.specialisations and g.is_repeatable for g in self.graphs
        ):
            return
        (key, entry), self.unwritten = self.unwritten, None
        try:
            buffer = io.BytesIO()
            EntryPickler(buffer).dump((entry, self.writes))
            folder = self.folder / "graphs" / key
            folder.mkdir(parents=True, exist_ok=True)
            # One file for each set of guards, so that a damaged one is replaced.
            name = hashlib.sha256(str(entry.guards_expr).encode()).hexdigest()[:32]
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix="draft-") as drafts:
                draft = Path(drafts, f"{name}.graph")
                draft.write_bytes(pickle.dumps(Sealed(key, buffer.getvalue())))
                draft.replace(folder / draft.name)
            trim(self.folder)
        except Exception as error:
            log.info("the graph was not cached: %s", error)


searching: ContextVar[GraphCache] = ContextVar("searching")
