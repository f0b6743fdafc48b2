"""torch.compile(model, backend="portfire").

AOTAutograd hands over a graph without writes, whose weights are inputs. It is exported at its first
call with the weights as constants, since only those are folded and packed. Later calls may bring
other weights, or the same with other contents, so each call checks.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.convert_frame import compile_lock
from torch.export import Dim
from torch.fx import GraphModule

from ._arrays import GRADIENTS_REFUSED
from ._errors import BadInputError, UnsupportedError
from ._exported import compile_exported
from ._layouts import check_strided, holding_overlaps, strided_inputs
from ._library import library
from ._program import Options, Program, c_options
from ._views import Parts


def fingerprint(weight: torch.Tensor, by_contents: bool) -> object:
    """The version misses writes through .data or NumPy, so only the contents can be trusted."""
    if not by_contents:
        return weight.data_ptr(), None if weight.is_inference() else weight._version
    steps = ((n - 1) * step for n, step in zip(weight.shape, weight.stride(), strict=True))
    span = sum(steps) + 1 if weight.numel() else 0
    return library().XXH3_64bits(weight.data_ptr(), span * weight.element_size())


def draws_random_numbers(module: GraphModule) -> bool:
    graphs = (each.graph for each in module.modules() if isinstance(each, GraphModule))
    targets = {node.target for graph in graphs for node in graph.nodes}
    # It is tagged as random, but has no dropout.
    targets.discard(torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default)
    return any(torch.Tag.nondeterministic_seeded in getattr(each, "tags", ()) for each in targets)


def replace_casts(module: GraphModule) -> None:
    """Dynamo passes a float that varies as a tensor, and casts it with an operator outside ATen."""
    cast_operator = torch.ops.prims.convert_element_type.default
    for node in module.graph.nodes:
        if node.target is cast_operator:
            node.target = torch.ops.aten._to_copy.default
            node.args, node.kwargs = node.args[:1], {"dtype": node.meta["val"].dtype}


def sizes_of(inputs: Sequence[Any]) -> list[Any]:
    return [getattr(each, "shape", each) for each in inputs]


def is_symbolic(size: object) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


class WithWeights(torch.nn.Module):
    """Takes those inputs of a graph that are not fixed."""

    def __init__(self, graph: GraphModule, count: int, weights: dict[int, torch.Tensor]) -> None:
        super().__init__()
        self.graph, self.count = graph, count
        for position, weight in weights.items():
            self.register_buffer(f"weight_{position}", weight.detach())

    def forward(self, *given: Any) -> Any:
        rest = iter(given)
        fixed = [getattr(self, f"weight_{position}", None) for position in range(self.count)]
        return self.graph(*(next(rest) if weight is None else weight for weight in fixed))


@dataclass(frozen=True)
class Variant:
    """A graph compiled with one set of weights."""

    program: Program
    fingerprints: dict[int, object]  # of the inputs that it holds as constants, by position
    sizes: list[Any]  # of the inputs that it was exported with
    watchers: list[Any]  # weak references, which remove it when a weight is freed

    def varying(self, inputs: Sequence[Any]) -> list[Any]:
        return [each for k, each in enumerate(inputs) if k not in self.fingerprints]


class CompiledGraph:
    _boxed_call = True

    def __init__(self, module: GraphModule, options: Options, check_contents: bool) -> None:
        self.parts, self.options, self.check_contents = Parts(module), options, check_contents
        self.random = draws_random_numbers(module)
        facts = torch._guards.TracingContext.get().fw_metadata
        assert facts
        self.writes = bool(facts.mutated_inp_runtime_indices)
        self.strided = strided_inputs(self.parts.kernels)
        self.weights = [
            k
            for k in facts.static_input_indices
            if k not in facts.mutated_inp_runtime_indices
            and isinstance(self.parts.examples[k], torch.Tensor)
            and not any(map(is_symbolic, self.parts.examples[k].shape))
        ]
        # Dynamo uses one graph for all modules with the same code and shapes.
        self.variants: dict[tuple[int, ...], Variant] = {}
        self.lock = threading.Lock()

    def __call__(self, inputs: list[Any]) -> Any:
        if self.parts.only_views:
            return self.parts.finish(inputs, [])
        for k in self.strided:
            check_strided(inputs[k])
        variant = self.variant_for(inputs)
        try:
            return self.run(variant, inputs)
        except BadInputError:
            # Export may have assumed more about the sizes than Dynamo did.
            if sizes_of(inputs) == variant.sizes:
                raise
        return self.run(self.compile(inputs, variant.fingerprints), inputs)

    def run(self, variant: Variant, inputs: list[Any]) -> Any:
        seed = int(torch.randint(2**63 - 1, (), device="cpu")) if self.random else None
        return self.parts.finish(inputs, variant.program._run(variant.varying(inputs), True, seed))

    def key(self, inputs: list[Any]) -> tuple[int, ...]:
        return tuple(id(inputs[k]) for k in self.weights)

    def variant_for(self, inputs: list[Any]) -> Variant:
        with self.lock:
            variant = self.variants.get(self.key(inputs))
            fixed = variant.fingerprints if variant else self.weights
            now = {k: fingerprint(inputs[k], self.check_contents) for k in fixed}
            if variant and now == variant.fingerprints:
                return variant
            if variant:
                # What has changed once may again, so it becomes an input.
                now = {k: mark for k, mark in now.items() if mark == variant.fingerprints[k]}
            return self.compile(inputs, now)

    def compile(self, inputs: list[Any], fingerprints: dict[int, object]) -> Variant:
        module = WithWeights(self.parts.kernels, len(inputs), {k: inputs[k] for k in fingerprints})
        varying = [k for k in range(len(inputs)) if k not in fingerprints]
        samples = tuple(detached(inputs[k]) for k in varying)
        shapes = tuple(dynamic_sizes(self.parts.examples[k]) for k in varying)
        with compile_lock:
            exported = torch.export.export(
                module, samples, dynamic_shapes=(shapes,) if samples else None, strict=False
            )
        key, variants = self.key(inputs), self.variants
        watchers = [weakref.ref(inputs[k], lambda _: variants.pop(key, None)) for k in self.weights]
        program = compile_exported(exported, self.options)
        variants[key] = variant = Variant(program, fingerprints, sizes_of(inputs), watchers)
        return variant


def detached(value: Any) -> Any:
    """Export takes one tensor that is passed twice for one input, so each gets its own object."""
    return value.detach() if isinstance(value, torch.Tensor) else value


def dynamic_sizes(example: Any) -> Any:
    if isinstance(example, torch.Tensor):
        return {dim: Dim.AUTO for dim, size in enumerate(example.shape) if is_symbolic(size)}
    return Dim.AUTO if is_symbolic(example) else None


def refuse_gradients(*_: object) -> Any:
    raise UnsupportedError(GRADIENTS_REFUSED)


def backend(
    module: GraphModule,
    example_inputs: list[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are load()'s, and check_weights. Every `mode` compiles alike."""
    chosen = dict(options or {})
    check_contents = chosen.pop("check_weights", True)
    c_options(cast(Options, chosen))
    for node in module.graph.nodes:
        value = node.meta.get("example_value")
        if isinstance(value, torch.Tensor) and not value.is_cpu:
            raise UnsupportedError(
                f"{node.name} is on {value.device}; keep the model and its inputs on the CPU, and "
                'choose a device with options={"device": ...}'
            )

    graphs: list[CompiledGraph] = []

    def compile_graph(graph: GraphModule, _: object) -> CompiledGraph:
        replace_casts(graph)
        graphs.append(CompiledGraph(graph, cast(Options, chosen), check_contents))
        return graphs[-1]

    compiler = aot_autograd(fw_compiler=refuse_gradients, inference_compiler=compile_graph)
    function = compiler(module, example_inputs)
    if any(graph.writes for graph in graphs):
        return holding_overlaps(function, example_inputs)
    return function
