"""torch.compile(model, backend="portfire").

AOTAutograd hands over graphs without writes, whose weights are inputs: one for inference, or a
forward and a backward one for training. Each is compiled at its first call.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis, SkipFrame
from torch._functorch import config as aot_config
from torch._functorch.aot_autograd import (  # type: ignore[attr-defined]
    SerializableAOTDispatchCompiler,
)
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from .._flex import spell_out_flex_attention
from .._operators import register_plugin_operators
from .._options import FORKED, is_forked_child
from .cache import CachedGraph, GraphCache
from .checkpoints import save_random_numbers
from .corrections import correcting_tracer
from .decompositions import decompositions
from .graph import CompiledGraph, Purpose, pausing_collection
from .layouts import holding_overlaps
from .optimisers import optimiser_decompositions
from .settings import Settings, first_line, leave_to_pytorch, source_line, told


class Compilers:
    """What AOTAutograd calls for one of Dynamo's graphs."""

    def __init__(self, settings: Settings, cache: GraphCache | None) -> None:
        self.settings, self.cache = settings, cache
        self.results = 0  # of the forward graph; the rest of its outputs are saved for backward
        self.writes = False

    def partition(self, joint: GraphModule, inputs: Any, **keywords: Any) -> Any:
        self.results = keywords["num_fwd_outputs"]
        save_random_numbers(joint)
        # A view costs nothing to take again, and its base can stay in any layout, on any device.
        with aot_config.patch(recompute_views=True):
            return min_cut_rematerialization_partition(joint, inputs, **keywords)

    def graph(self, purpose: Purpose, module: GraphModule) -> CompiledGraph:
        if purpose == Purpose.BACKWARD:
            return CompiledGraph(module, self.settings, purpose, [], slice(0))
        facts = torch._guards.TracingContext.get().fw_metadata
        assert facts
        # No saved activation is overwritten, so retain_graph is always allowed.
        facts.bw_donated_idxs = []
        written = set(facts.mutated_inp_runtime_indices)
        self.writes |= bool(written)
        weights = [k for k in facts.static_input_indices if k not in written]
        # The outputs are tokens, the written inputs' new values, the results, and what is saved.
        first = len(facts.tokens) + len(written)
        results = slice(first, self.results if purpose == Purpose.FORWARD else None)
        return CompiledGraph(module, self.settings, purpose, weights, results)

    def compiler(self, purpose: Purpose) -> Any:
        def compile(module: GraphModule, _: object) -> Any:
            graph = self.graph(purpose, module)
            return self.cache.add(graph, self.writes) if self.cache else graph

        return SerializableAOTDispatchCompiler(CachedGraph, compile) if self.cache else compile


def traced(module: GraphModule, inputs: list[Any], settings: Settings) -> Callable[..., Any]:
    spell_out_flex_attention(module)
    cache = GraphCache.of(module, inputs, settings)
    compilers = Compilers(settings, cache)
    trace = aot_autograd(
        inference_compiler=compilers.compiler(Purpose.INFERENCE),
        fw_compiler=compilers.compiler(Purpose.FORWARD),
        bw_compiler=compilers.compiler(Purpose.BACKWARD),
        partition_fn=compilers.partition,
        decompositions=decompositions() | optimiser_decompositions(),
    )
    serving = cache.serving(module, inputs) if cache else nullcontext()
    with pausing_collection(), correcting_tracer(), serving:
        function = trace(module, inputs)
    if (cache or compilers).writes:
        return holding_overlaps(function, module, inputs, settings)
    return function


def backend(
    module: GraphModule,
    example_inputs: list[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are load()'s, and fallback and check_weights. Every `mode` compiles alike."""
    if is_forked_child():  # such as a DataLoader's worker
        leave_to_pytorch([f"every graph: {FORKED}"], (options or {}).get("fallback", True))
        return module.forward
    settings = Settings.of(options or {}, example_inputs)
    register_plugin_operators(settings.options)
    try:
        return traced(module, example_inputs, settings)
    except (RestartAnalysis, SkipFrame):
        raise  # these steer Dynamo
    except Exception as error:
        place = next(filter(None, map(source_line, module.graph.nodes)), "")
        part = f"the graph that starts{place}, which cannot be traced: {first_line(error)}"
        leave_to_pytorch([part], settings.fallback)
        return module.forward


# torch.compiler.reset() calls this.
backend.reset = told.clear  # type: ignore[attr-defined]
