"""Seeded random graphs of splits, joins, views and writes keep their values and their tags.

PORTFIRE_REWRITE_GRAPHS sets how many are tried.
"""

import os
import random
from contextlib import suppress

import pytest
import torch

from harness import difference, portfire
from recording import Recorder, Replay

aten = torch.ops.aten

GRAPHS, SHARES = int(os.environ.get("PORTFIRE_REWRITE_GRAPHS", "400")), 4
PIPELINES = [
    "functionalize",
    "functionalize,split-cat",
    "functionalize,split-cat,batch-fusion",
    "batch-fusion,cse,split-cat",
    "functionalize,decompose,split-cat,batch-fusion",
    "functionalize,drop-identities,split-cat,batch-fusion,decompose,drop-identities,cse,dce",
]
UNARY = [aten.tanh.default, aten.sin.default, aten.sigmoid.default]
# The operators that compute, and the only ones whose tags their nodes may have afterwards.
KINDS = {"tanh": {"tanh"}, "sin": {"sin"}, "sigmoid": {"sigmoid"}, "sub": {"sub"}}
KINDS |= {name: {"linear"} for name in ("linear", "addmm", "mm", "bmm", "baddbmm")}
KINDS |= {name: {"layer_norm"} for name in ("layer_norm", "native_layer_norm")}
COMPUTING = {"tanh", "sin", "sigmoid", "sub", "linear", "layer_norm", "add", "mul"}


def kind(op):
    return op._schema.name.removeprefix("aten::")


def close(a, b):
    return (a.dtype == b.dtype and torch.equal(a, b)) or difference(a, b) is None


class Strand:
    """Grows a graph from inputs of one dtype. Two strands share no value."""

    def __init__(self, call, rng, dtype):
        self.call, self.rng, self.dtype = call, rng, dtype
        shape = [rng.choice([1, 2, 3, 4, 6, 6, 12]) for _ in range(rng.randint(1, 4))]
        self.pool = [self.fresh(shape)]
        self.pieces = list(self.pool)

    def fresh(self, shape):
        return self.call.input(torch.randn(shape, dtype=self.dtype))

    def recent(self):
        return self.rng.choice(self.pool[-3:] if self.rng.random() < 0.7 else self.pool)

    def dim(self, rank):
        return self.rng.randrange(-rank, rank) if rank else 0

    def sections(self, size):
        marks = sorted(self.rng.randint(0, size) for _ in range(self.rng.randint(0, 3)))
        return [end - start for start, end in zip([0, *marks], [*marks, size], strict=True)]

    def shape_like(self, x):
        """Another shape with as many elements."""
        left, shape = x.numel(), []
        while left and len(shape) < 3 and self.rng.random() < 0.7:
            shape.append(self.rng.choice([d for d in range(1, min(left, 12) + 1) if not left % d]))
            left //= shape[-1]
        return [*shape, left]

    def cut(self, x, dim):
        rng, call, size = self.rng, self.call, x.shape[dim]
        start = rng.randint(0, size)
        ways = [
            lambda: call(aten.split.Tensor, x, rng.randint(1, 4), dim),
            lambda: call(aten.split_with_sizes.default, x, self.sections(size), dim),
            lambda: call(aten.chunk.default, x, rng.randint(1, 6), dim),
            lambda: call(aten.unbind.int, x, dim),
            lambda: call(aten.tensor_split.indices, x, [start, rng.randint(0, size)], dim),
            lambda: [call(aten.select.int, x, dim, i - size) for i in range(size)],
            lambda: [
                call(aten.slice.Tensor, x, dim, None, start),
                call(aten.narrow.default, x, dim, start, size - start),
            ],
        ]
        return rng.choices(ways, [4, 4, 1, 4, 1, 1, 1])[0]() if size else [x]

    def split(self):
        x = self.recent()
        self.along = self.dim(x.dim())
        self.pieces = self.cut(x, self.along)
        self.pool += self.rng.sample(self.pieces, min(2, len(self.pieces)))

    def usual_dim(self, rank):
        return getattr(self, "along", 0) if self.rng.random() < 0.6 else self.dim(rank)

    def split_again(self):
        dim = self.usual_dim(self.pieces[0].dim())
        nested = [self.cut(p, dim) if self.rng.random() < 0.7 else [p] for p in self.pieces[:4]]
        self.pieces = [piece for pieces in nested for piece in pieces][:12]

    def each(self):
        rng, call, first = self.rng, self.call, self.pieces[0]
        unary, shape, width = rng.choice(UNARY), self.shape_like(first), rng.randint(1, 3)
        dim, biased = self.usual_dim(first.dim()), rng.random() < 0.7
        shared = rng.random() < 0.3

        def maybe(*shape):
            return self.fresh(shape) if biased else None

        def linear(p):
            p = first if shared else p
            return call(aten.linear.default, p, self.fresh([width, p.shape[-1]]), maybe(width))

        def norm(p):
            size = p.shape[-1]
            return call(aten.layer_norm.default, p, [size], self.fresh([size]), maybe(size), 0.1)

        def subtract(p):
            other = first if shared else self.fresh(p.shape[width - 1 :])
            return call(aten.sub.Tensor, p, other, alpha=width)

        ways = [
            lambda p: call(unary, p),
            lambda p: call(aten.reshape.default, p, shape),
            lambda p: call(aten.squeeze.dim, p, dim),
            lambda p: call(aten.unsqueeze.default, p, dim),
            linear,
            norm,
            subtract,
        ]
        way = rng.choices(ways, [3, 3, 1, 1, 2, 1, 1])[0]
        self.pieces = [way(piece) for piece in self.pieces]

    def join(self):
        rng, parts = self.rng, list(self.pieces)
        while rng.random() < 0.4:
            at = rng.randrange(len(parts))
            edits = [
                parts[at:],
                parts[: at + 1],
                [*parts[:at], self.fresh(parts[at].shape), *parts[at:]],
                [*parts, parts[at]],
                [*parts[at:], *parts[:at]],
            ]
            parts = rng.choice(edits)
        op = rng.choice([aten.cat.default, aten.cat.default, aten.stack.default])
        self.along = self.usual_dim(parts[0].dim() + (op is aten.stack.default))
        self.pool.append(self.call(op, parts, self.along))
        if rng.random() < 0.3:
            self.pieces = self.cut(self.pool[-1], self.along)

    def view(self):
        rng, call, x = self.rng, self.call, self.recent()
        a, b = self.dim(x.dim()), self.dim(x.dim())
        ways = [
            lambda: call(aten.transpose.int, x, a, b),
            lambda: call(aten.permute.default, x, rng.sample(range(x.dim()), x.dim())),
            lambda: call(aten.reshape.default, x, self.shape_like(x)),
            lambda: call(aten.view.default, x, self.shape_like(x)),
            lambda: call(aten.flatten.using_ints, x, a),
            lambda: call(aten.contiguous.default, x),
            lambda: call(aten.clone.default, x),
            lambda: call(aten.to.dtype, x, x.dtype, False, rng.random() < 0.5),
            lambda: call(aten.slice.Tensor, x, a, rng.randint(-3, 2), 99, rng.randint(1, 3)),
            lambda: call(aten.diagonal.default, x, rng.randint(-1, 1), a, b),
            lambda: call(aten.unfold.default, x, a, 2, rng.randint(2, 3)),
            lambda: call(aten.as_strided.default, x, [2, 2], [1, 3]),
            lambda: call(aten.select.int, call(aten.expand.default, x, [2, *x.shape]), 0, 1),
        ]
        self.pool.append(rng.choice(ways)())

    def write(self):
        rng, call = self.rng, self.call
        x = rng.choice([self.recent(), rng.choice(self.pieces)])
        ways = [
            lambda: call(aten.add_.Tensor, x, self.fresh(x.shape[1:])),
            lambda: call(aten.mul_.Tensor, x, rng.uniform(-2, 2)),
            lambda: call(aten.copy_.default, x, self.fresh(x.shape)),
            lambda: call(aten.sin_.default, x),
        ]
        rng.choice(ways)()

    def grow(self, writes):
        moves = [self.split, self.split_again, self.each, self.join, self.view, self.write]
        weights = [3, 1, 3, 4, 2 + writes, writes]
        for move in [self.split, *self.rng.choices(moves, weights, k=self.rng.randint(2, 9))]:
            with suppress(RuntimeError, IndexError):  # PyTorch refused the arguments
                move()
        candidates = self.pool[1:] + self.pieces
        return [self.pool[-1], *self.rng.sample(candidates, min(3, len(candidates)))]


def ids_in(tag):
    return [part["k"] for part in tag.get("portfire.merged", [tag])] if tag else []


def check_values(call, outputs, after):
    for want, name in zip(outputs, after.outputs, strict=True):
        assert close(after.values[name], want), f"output {name}"
    for name, original in call.inputs.items():
        got = after.updates.get(name, original)
        assert close(got, call.tensors[name]), f"input {name}"


def check_no_tag_leaked(call, after):
    last_with = {}
    for step in after.steps:
        sources = [call.steps[k] for k in ids_in(step.tag)]
        assert sources or kind(step.op) == "clone", f"{step.names} has no tag"
        assert len(sources) == len({source.tag["k"] for source in sources})
        for source in sources:
            dtype, name = step.results[0].dtype, kind(source.op).removesuffix("_")
            assert not dtype.is_floating_point or dtype == source.results[0].dtype
            assert name in KINDS.get(kind(step.op), {name}), f"{step.names} has {source.tag}"
        if len(sources) == 1:
            last_with[sources[0].tag["k"]] = step
    # What debug handles rely on.
    for k, step in last_with.items():
        source = call.steps[k]
        if source.op in UNARY:
            assert close(step.results[0], source.results[0]), f"{step.names} is not node {k}"


def check_no_tag_lost(call, outputs, after, path):
    present = {k for step in after.steps for k in ids_in(step.tag)}
    gone = [step for step in call.steps if step.tag["k"] not in present]
    # A node that computes may only go if nothing depends on it.
    if spoil := {s.names[0] for s in gone if kind(s.op).removesuffix("_") in COMPUTING}:
        spoilt = Replay(path, call.inputs, spoil).values
        for name in [*map(call.name, outputs), *call.inputs]:
            assert torch.equal(spoilt[name], call.tensors[name]), f"a tag of {spoil} is lost"
    # One that rearranges may also go if another value is the same as its own. A piece of a join,
    # or a join of a batch, may be the same as one that only the passes made: those are not judged.
    if any(kind(step.op).endswith("_") for step in call.steps):
        return
    computing = {step.tag["k"] for step in call.steps if kind(step.op) in COMPUTING}
    fused = {step.names[0] for step in after.steps if computing.intersection(ids_in(step.tag))}
    pairs = zip(outputs, after.outputs, strict=True)
    joined, returned = set(), {call.name(output) for output, name in pairs if name not in fused}
    for step in call.steps:
        dtype, joins = step.results[0].dtype, kind(step.op) in ("cat", "stack")
        if step.tag["k"] not in present and (joins or dtype not in joined):
            for name in returned.intersection(step.names):
                twins = [x for x in call.tensors.values() if torch.equal(x, call.tensors[name])]
                assert len(twins) > 1, f"the tag of {name} is lost"
        if joins:
            joined.add(dtype)


def check_graph(seed, folder):
    rng, call = random.Random(seed), Recorder()
    torch.manual_seed(seed)
    writes = rng.choice([0, 0, 2, 5])
    outputs = [
        output
        for dtype in (torch.float32, torch.float64)
        for output in Strand(call, rng, dtype).grow(writes)
    ]
    before, rewritten = folder / "before.pt2", folder / "after.pt2"
    call.save(before, outputs)
    portfire("opt", before, "--passes", PIPELINES[seed % len(PIPELINES)], "-o", rewritten)
    after = Replay(rewritten, call.inputs)
    check_values(call, outputs, after)
    check_no_tag_leaked(call, after)
    check_no_tag_lost(call, outputs, after, before)


@pytest.mark.parametrize("share", range(SHARES))
def test_random_rewrites(share, tmp_path):
    for seed in range(GRAPHS * share // SHARES, GRAPHS * (share + 1) // SHARES):
        try:
            check_graph(seed, tmp_path)
        except (AssertionError, RuntimeError) as error:
            error.add_note(f"seed {seed}; the archives are in {tmp_path}")
            raise
