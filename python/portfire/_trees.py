"""How arguments and results nest, read from the tree specs that PyTorch puts in an archive.

PyTorch's own reader needs PyTorch, and imports any module that an archive names. Here a class is
used only if it has already been registered with PyTorch in this process.
"""

import json
import sys
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, cast

from ._errors import BadInputError

Build = Callable[[list[Any]], Any]

SEQUENCES: dict[str, Build] = {
    "builtins.tuple": tuple,
    "builtins.list": list,
    "collections.deque": deque,
    "torch.fx.immutable_collections.immutable_list": list,
}
MAPPINGS: dict[str, Callable[[Any], Any]] = {
    "builtins.dict": dict,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": lambda pairs: defaultdict(None, pairs),
    "torch.fx.immutable_collections.immutable_dict": dict,
}


class Fields(dict[str, Any]):
    """Stands in for a class that is not registered: `result.logits` or `result["logits"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


@dataclass(frozen=True)
class Tree:
    """A container. Its items are trees, or None for leaves."""

    items: list["Tree | None"]
    build: Build
    keys: Sequence[Any] | None = None  # or fields' names; None if items go by position
    absent: Sequence[str] = ()  # the fields that export saw as None
    # For a registered class: gives an instance's items, and None for anything else.
    split: Callable[[Any, str], list[Any] | None] = lambda value, path: None

    def items_of(self, value: Any, path: str) -> list[Any]:
        if (items := self.split(value, path)) is not None:
            return items
        if isinstance(value, tuple) and self.keys and hasattr(value, "_asdict"):
            value = value._asdict()
        if self.keys is None:
            if not isinstance(value, tuple | list | deque):
                raise mismatch(path, describe(value), f"a sequence of {len(self.items)}")
            return list(value)
        if isinstance(value, Mapping):
            given = [key for key in value if key not in self.absent or value[key] is not None]
            if set(given) != set(self.keys):
                raise mismatch(path, f"a mapping of {given}", f"one of {list(self.keys)}")
            return [value[key] for key in self.keys]
        if isinstance(value, type(None) | tuple | list) or not all(
            isinstance(key, str) and hasattr(value, key) for key in self.keys
        ):
            raise mismatch(path, describe(value), f"a mapping or object with {list(self.keys)}")
        for name in self.absent:
            if getattr(value, name, None) is not None:
                raise mismatch(f"{path}.{name}", describe(getattr(value, name)), "None")
        return [getattr(value, key) for key in self.keys]


def describe(value: object) -> str:
    return "None" if value is None else f"of type {type(value).__name__}"


def mismatch(path: str, given: str, wanted: str) -> BadInputError:
    return BadInputError(
        f"argument {path} is {given}, but the model takes {wanted}; nest it as at export"
    )


def flatten(tree: Tree | None, value: object, path: str) -> Iterator[Any]:
    if tree is None:
        yield value
        return
    items = tree.items_of(value, path)
    if len(items) != len(tree.items):
        raise mismatch(path, f"a sequence of {len(items)}", f"one of {len(tree.items)}")
    for key, subtree, item in zip(tree.keys or range(len(items)), tree.items, items, strict=True):
        yield from flatten(subtree, item, f"{path}[{key!r}]")


def nest(tree: Tree | None, leaves: Iterator[Any]) -> Any:
    return next(leaves) if tree is None else tree.build([nest(each, leaves) for each in tree.items])


def count_leaves(tree: Tree | None) -> int:
    return 1 if tree is None else sum(map(count_leaves, tree.items))


def as_key(value: Any) -> Any:
    """Undoes JSON: lists were tuples, and objects were members of enums."""
    if isinstance(value, list):
        return tuple(map(as_key, value))
    if not isinstance(value, dict):
        return value
    module, _, path = value["fqn"].partition(":")
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    is_enum = isinstance(found, type) and issubclass(found, Enum)
    return found[value["name"]] if is_enum else value["name"]


def registered_class(name: str) -> Any:
    pytree = sys.modules.get("torch.utils._pytree")
    return pytree and pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name)


def is_names(context: object) -> bool:
    return isinstance(context, list) and all(isinstance(each, str) for each in context)


def stand_in(items: list[Tree | None], context: Any) -> Tree:
    """A dataclass's context is [fields, fields that are None], and a ModelOutput's is its keys."""
    if isinstance(context, list) and len(context) == 2 and all(map(is_names, context)):
        keys, absent = context
    elif is_names(context) and len(context) == len(items):
        keys, absent = context, []
    else:
        return Tree(items, tuple)
    nones = dict.fromkeys(absent)
    return Tree(items, lambda values: Fields(zip(keys, values, strict=True), **nones), keys, absent)


def other_class(items: list[Tree | None], name: str, stored: Any) -> Tree:
    kind = registered_class(name)
    try:
        context = json.loads(stored)
    except (TypeError, ValueError):
        context = None
    plain = stand_in(items, context)
    if not kind:
        return plain
    pytree = sys.modules["torch.utils._pytree"]
    node, codec = pytree.SUPPORTED_NODES[kind], pytree.SUPPORTED_SERIALIZED_TYPES[kind]
    dump = codec.to_dumpable_context or (lambda own: json.dumps(own, cls=pytree.EnumEncoder))
    if codec.from_dumpable_context:
        context = codec.from_dumpable_context(stored)

    def split(value: Any, path: str) -> list[Any] | None:
        if type(value) is not kind:
            return None
        values, own = node.flatten_fn(value)
        if json.loads(json.dumps(dump(own))) != stored:
            raise mismatch(path, f"a {name} with {dump(own)}", f"one with {stored}")
        return list(values)

    def build(values: list[Any]) -> Any:
        return node.unflatten_fn(values, context)

    return Tree(items, build, plain.keys, plain.absent, split)


def named_tuple(items: list[Tree | None], name: str, fields: list[str]) -> Tree:
    kind = registered_class(name)
    if list(getattr(kind, "_fields", [None])) != fields:
        title = name.rpartition(".")[2]
        kind = cast(Any, namedtuple)(title if title.isidentifier() else "_", fields, rename=True)

    def split(value: Any, _: str) -> list[Any] | None:
        return list(value) if type(value) in (tuple, list) else None

    return Tree(items, kind._make, fields, split=split)


def parse(spec: Any, tuples: Mapping[str, Any]) -> Tree | None:
    """`tuples` has the fields of named tuples, by their classes' names."""
    name, context = spec["type"], spec["context"]
    if name is None:
        return None
    items = [parse(child, tuples) for child in spec["children_spec"]]
    if name in SEQUENCES:
        return Tree(items, SEQUENCES[name])
    if name in MAPPINGS:
        keys = as_key(json.loads(context) if isinstance(context, str) else context["dict_context"])
        tree = Tree(items, lambda values: MAPPINGS[name](zip(keys, values, strict=True)), keys)
    elif name == "collections.namedtuple":
        tree = named_tuple(items, context, tuples[context]["field_names"])
    else:
        tree = other_class(items, name, context)
    if tree.keys is not None and len(set(tree.keys)) != len(items):
        raise ValueError(f"{len(items)} items have the keys {tree.keys}")
    return tree


class Signature:
    def __init__(self, facts: Mapping[str, Any], inputs: int, outputs: int) -> None:
        """`facts` is PF_VIEW_JSON; the counts are the program's."""
        try:
            tuples = json.loads(facts["named_tuples"] or "{}")
            arguments, self.result = (
                parse(json.loads(facts[key])[1], tuples) for key in ("input_tree", "output_tree")
            )
            if (count_leaves(arguments), count_leaves(self.result)) != (inputs, outputs):
                raise ValueError("the graph has another number of them")
            args, kwargs = arguments.items if arguments else (None, None)
            if not args or not kwargs or kwargs.keys is None:
                raise ValueError("they are not (args, kwargs)")
            names = json.loads(facts["argument_names"] or "[]")[: len(args.items)]
            names += [f"args_{k}" for k in range(len(names), len(args.items))]
            self.positional: list[str] = list(map(str, names))
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise BadInputError(
                f"the archive is damaged where it nests inputs and outputs: {error!r}; export the "
                "model again"
            ) from None
        self.names = [*self.positional, *kwargs.keys]
        self.trees = [*args.items, *kwargs.items]

    def __str__(self) -> str:
        keywords = [f"{name}=..." for name in self.names[len(self.positional) :]]
        return f"({', '.join([*self.positional, *keywords])})"

    def flatten(self, args: Sequence[object], kwargs: Mapping[str, object]) -> list[Any]:
        rest = self.names[len(args) :]
        if len(args) > len(self.positional) or set(rest) != set(kwargs):
            raise BadInputError(
                f"the call has {len(args)} positional arguments and the keywords {list(kwargs)}, "
                f"but the model takes {self}; give all of those, and no others"
            )
        given = zip(self.trees, [*args, *(kwargs[name] for name in rest)], self.names, strict=True)
        return [leaf for each in given for leaf in flatten(*each)]
