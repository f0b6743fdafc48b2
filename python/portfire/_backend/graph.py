"""One of AOTAutograd's graphs as a function, compiled as far as Portfire can."""

import gc
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock
from torch.fx import GraphModule, Node

from .._library import VIEW_KERNELS
from .._options import c_options
from .assembly import CANNOT_COMPILE, Assembly, SegmentFailure, Source
from .excerpt import Excerpt, model_of
from .function import Function
from .layouts import base_of, strided_inputs, strided_over_gaps
from .linear_algebra import match_factors, unwrap_checks
from .nodes import (
    is_item,
    is_symbolic,
    is_view,
    memory_order,
    replace_casts,
    value_of,
)
from .partition import Partition, Side, obstacle
from .runnable import Runnable
from .settings import Settings, describe, first_line

UNKNOWN_OPERATOR = ""  # as a reason, which goes without saying


class Purpose(Enum):
    INFERENCE = auto()
    FORWARD = auto()
    BACKWARD = auto()


@dataclass(frozen=True)
class Specialisation:
    """A graph compiled with one set of weights as constants, which is usually empty."""

    runnable: Runnable
    versions: dict[int, object]  # of those weights, by position
    watchers: list[Any]  # weak references, which remove it when one is freed


def version_of(weight: torch.Tensor) -> object:
    return weight.data_ptr(), None if weight.is_inference() else weight._version


@contextmanager
def pausing_collection() -> Iterator[None]:
    """Compiling makes so many lasting objects that Python would search them for cycles often."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CompiledGraph:
    def __init__(
        self,
        module: GraphModule,
        settings: Settings,
        purpose: Purpose,
        weights: Sequence[int],
        results: slice,
    ) -> None:
        """`weights` are positions among the inputs. `results` are the outputs for the user."""
        self._boxed_call = True  # not the class's, since wrappers copy only these attributes
        replace_casts(module)
        unwrap_checks(module)
        match_factors(module)
        self.module, self.settings = module, settings
        self.inputs: list[Node] = module.graph.find_nodes(op="placeholder")
        weights = [k for k in weights if isinstance(value_of(self.inputs[k]), torch.Tensor)]
        self.packed = [
            k
            for k in weights
            if settings.packs_weights and purpose == Purpose.INFERENCE
            if not any(map(is_symbolic, value_of(self.inputs[k]).shape))
        ]
        outputs = module.graph.find_nodes(op="output")[0].args[0]
        saved = set(outputs[results.stop :]) - set(outputs[: results.stop])
        self.source = Source(
            settings,
            purpose == Purpose.BACKWARD,
            {self.inputs[k] for k in weights},
            saved if purpose == Purpose.FORWARD else set(),
            {base_of(each) for each in outputs[results] if isinstance(each, Node)},
        )
        self.refused = dict.fromkeys(  # each with the reason
            strided_over_gaps(module), "as_strided reads a tensor that does not fill its storage"
        )
        # Dynamo uses one graph for all modules with the same code and shapes.
        self.specialisations: dict[tuple[int, ...], Specialisation] = {}
        self.lock = threading.Lock()
        self.when_compiled: Callable[[], None] = lambda: None
        self.is_repeatable = True  # unless another device or library might compile more of it

    def __call__(self, inputs: list[Any]) -> Any:
        return self.specialisation_for(inputs).runnable(inputs)

    def specialisation_for(self, inputs: list[Any]) -> Specialisation:
        key = tuple(id(inputs[k]) for k in self.packed)
        with self.lock:
            specialisation = self.specialisations.get(key)
            now = {
                k: version_of(inputs[k])
                for k in (specialisation.versions if specialisation else self.packed)
            }
            if specialisation and now == specialisation.versions:
                return specialisation
            if specialisation:  # what has changed once may again, so it becomes an input
                now = {k: each for k, each in now.items() if each == specialisation.versions[k]}
            specialisations = self.specialisations
            watchers = [
                weakref.ref(inputs[k], lambda _: specialisations.pop(key, None))
                for k in self.packed
            ]
            with compile_lock, pausing_collection():
                runnable = self.compile(inputs, {self.inputs[k]: inputs[k] for k in now})
                specialisation = specialisations[key] = Specialisation(runnable, now, watchers)
                self.when_compiled()
        return specialisation

    def compile(self, inputs: list[Any], constants: Mapping[Node, torch.Tensor]) -> Runnable:
        examples = dict(zip(self.inputs, inputs, strict=True))
        for node in self.module.graph.nodes:
            is_operator = node.op == "call_function" and not is_item(node)
            if is_operator and (why := obstacle(node, self.settings.device._place)):
                self.refused[node] = why
        while True:
            whole = Partition(self.module, self.refused)
            try:
                function = Assembly(self.source, whole, examples, constants).function()
                break
            except SegmentFailure as failure:
                culprits = self.find_culprits(whole, failure.nodes)
                self.is_repeatable &= set(culprits.values()) == {UNKNOWN_OPERATOR}
                self.refused |= culprits or dict.fromkeys(failure.nodes, str(failure.error))
        left = [
            describe(node, why)
            for node, why in self.refused.items()
            if whole.sides[node] == Side.PYTORCH and not is_item(node) and not is_view(node)
        ]
        orders = [memory_order(value_of(node)) for node in self.inputs]
        return Runnable(
            function,
            Function(self.module.graph, self.module),
            self.settings,
            left,
            strided_inputs(self.module),
            orders if self.source.is_backward else None,
        )

    def find_culprits(self, whole: Partition, nodes: Sequence[Node]) -> dict[Node, str]:
        """Tries the nodes one at a time, after the views and scalars that they use."""
        suspects, pending = set(nodes), list(nodes)
        while pending:
            used = {
                each for each in pending.pop().all_input_nodes if whole.sides[each] == Side.EITHER
            }
            pending += used - suspects
            suspects |= used
        verdicts: dict[str, str | None] = {}
        culprits: dict[Node, str] = {}
        for node in whole.sides:
            if node not in suspects or node.op != "call_function" or is_item(node):
                continue
            operands = torch.fx.map_arg(
                (node.args, node.kwargs),
                lambda each: value_of(each) if each.op != "get_attr" else each.name,
            )
            likeness = f"{node.target}{operands}"
            if likeness not in verdicts:
                verdicts[likeness] = self.try_alone(whole, node)
            if (why := verdicts[likeness]) is not None:
                culprits[node] = why
                whole = (
                    Partition(self.module, self.refused | culprits)
                    if whole.sides[node] == Side.EITHER
                    else whole
                )
        return culprits

    def try_alone(self, whole: Partition, node: Node) -> str | None:
        items = [user for user in node.users if is_item(user)]
        results = items or (
            [] if value_of(node) is None or isinstance(value_of(node), tuple | list) else [node]
        )
        try:
            excerpt = Excerpt(whole, [node, *items], dict.fromkeys(results), {}, {})
            model_of(excerpt.program(), {}).describe(VIEW_KERNELS, c_options(self.settings.options))
        except CANNOT_COMPILE as error:
            return UNKNOWN_OPERATOR if "not supported:\n" in str(error) else first_line(error)
        return None
