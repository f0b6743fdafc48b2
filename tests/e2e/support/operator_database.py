"""PyTorch's operator database (OpInfo), as programs that each hold many of its samples."""

import fnmatch
import random
import re
import subprocess
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from safetensors.torch import load_file
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from harness import BAD_INPUT, COMMAND, UNSUPPORTED, as_tensor, difference, export

# Random, uninitialised, or one of several right answers, such as the signs of eigenvectors.
NO_SINGLE_ANSWER = re.compile(
    r"empty|rand|dropout|rrelu|bernoulli|multinomial|normal$|normal\.|uniform|cauchy$|geometric"
    r"|^exponential|resize|unpool|fractional|lowrank|svd|eig|qr|ldl|lstsq|hash|sparse|jiterator"
)
# Which of several equal elements these point to is unspecified, so only their values count.
TIES_UNSPECIFIED = {"topk", "kthvalue", "mode"}


@dataclass(frozen=True)
class Sample:
    name: str
    function: Callable  # from the tensors to a list of tensors
    tensors: list

    def eager(self, convert=torch.clone):
        with torch.no_grad():
            return self.function(*map(convert, self.tensors))


def name_of(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def operators(dtype, patterns=("*",)):
    return [
        op
        for op in op_db
        if dtype in op.supported_dtypes("cpu")
        and not NO_SINGLE_ANSWER.search(name_of(op))
        and any(fnmatch.fnmatchcase(name_of(op), pattern) for pattern in patterns)
    ]


def sample_of(op, given, name):
    leaves, structure = pytree.tree_flatten((given.input, given.args, given.kwargs))

    def function(*tensors):
        supply = iter(tensors)
        filled = [next(supply) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        first, args, kwargs = pytree.tree_unflatten(filled, structure)
        results = [r for r in pytree.tree_leaves(op(first, *args, **kwargs)) if torch.is_tensor(r)]
        return results[:1] if op.name in TIES_UNSPECIFIED else results

    dense = lambda t: t.detach().clone(memory_format=torch.contiguous_format)
    return Sample(name, function, [dense(leaf) for leaf in leaves if torch.is_tensor(leaf)])


class NoDropout(TorchDispatchMode):
    """Some samples of attention drop weights at random, so they have no single answer."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if re.search("bernoulli|native_dropout", str(operator)):
            raise ValueError("the sample is random")
        return operator(*args, **(kwargs or {}))


def is_traceable(sample):
    """Cheaper than finding out by exporting. safetensors cannot hold complex128."""
    try:
        with NoDropout():
            results = sample.eager()
        with FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True) as mode:
            sample.eager(mode.from_tensor)
    except Exception:
        return False
    return bool(results) and all(t.dtype != torch.complex128 for t in [*sample.tensors, *results])


def samples(op, dtype, seed, count=None):
    """Up to `count` of the operator's samples, or all of them."""
    given = list(enumerate(op.sample_inputs("cpu", dtype)))
    random.Random(f"{seed} {name_of(op)}").shuffle(given)
    named = (sample_of(op, one, f"{name_of(op)}#{number}") for number, one in given[:count])
    return [sample for sample in named if is_traceable(sample)]


def export_together(pack):
    def function(*tensors):
        supply = iter(tensors)
        return [sample.function(*[next(supply) for _ in sample.tensors]) for sample in pack]

    return export(function, *[tensor for sample in pack for tensor in sample.tensors])


def answers_in_float32(sample):
    """Eager rounds to a half type after each of its steps; rounding only once is right too."""
    halves = (torch.float16, torch.bfloat16)
    if not any(tensor.dtype in halves for tensor in sample.tensors):
        return None
    try:
        return sample.eager(lambda t: t.float() if t.dtype in halves else t.clone())
    except RuntimeError:  # its other arguments name the half type
        return None


def fault_of(sample, got):
    """Says how these outputs are wrong, or gives None."""
    for k, (mine, want) in enumerate(zip(got, sample.eager(), strict=True)):
        fault = difference(mine, as_tensor(want))
        exact = answers_in_float32(sample) if fault else None
        if fault and (exact is None or difference(mine, exact[k].to(want.dtype))):
            return f"output {k}: {fault}"
    return None


class Verdicts:
    """Each sample ends up right, refused, wrong, crashed or unexportable, with a reason."""

    def __init__(self, flags=()):
        self.flags = flags
        self.of = defaultdict(dict)

    def judge(self, pack):
        try:
            program = export_together(pack)
        except Exception as error:
            self.narrow_down(pack, "unexportable", str(error))
            return
        inputs = program.write_feed(program.sample)
        outputs = inputs.with_name("out.safetensors")
        line = [COMMAND, "run", program.path, "-i", inputs, "-o", outputs, *self.flags]
        done = subprocess.run(line, capture_output=True, text=True, timeout=600)
        if done.returncode:
            refusal = done.returncode in (BAD_INPUT, UNSUPPORTED)
            self.narrow_down(pack, "refused" if refusal else "crashed", done.stderr)
        else:
            self.compare(pack, load_file(outputs))

    def narrow_down(self, pack, verdict, reason):
        if len(pack) == 1:
            self.of[verdict][pack[0].name] = " ".join(reason.split())[:200]
        else:
            self.judge(pack[: len(pack) // 2])
            self.judge(pack[len(pack) // 2 :])

    def compare(self, pack, outputs):
        supply = (outputs[f"output_{k}"] for k in range(len(outputs)))
        for sample in pack:
            fault = fault_of(sample, [next(supply) for _ in sample.eager()])
            self.of["wrong" if fault else "right"][sample.name] = fault

    def listing(self, *verdicts):
        return "\n".join(
            f"{verdict} {name}: {reason}"
            for verdict in verdicts
            for name, reason in self.of[verdict].items()
        )
