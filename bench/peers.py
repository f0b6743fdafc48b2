"""One peer at work on one model, in a process of its own.

    python peers.py PEER FOLDER TORCH_DEVICE

It prints a line of JSON about its first answer, then one with a time for each line that it reads.
"""

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timing import error_of, take_turn

CORES = len(os.sched_getaffinity(0))

# From inputs in host memory to the answer in host memory.
Run = Callable[[], NDArray[Any]]


class Job:
    def __init__(self, folder: Path, device: str) -> None:
        self.device = device
        self.onnx = folder / "onnx/model.onnx"
        self.facts = json.loads((folder / "case.json").read_text())
        self.inputs = list(np.load(folder / "inputs.npz").values())
        self.start_clock()

    def start_clock(self) -> None:
        """Imports, and building the PyTorch model, do not count towards the first answer."""
        self.started = time.perf_counter()

    def torch_model(self) -> tuple[Any, Any]:
        import_module("torch").set_num_threads(CORES)
        recipe = (self.facts[key] for key in ("name", "batch", "dtype"))
        model, inputs = import_module("models").build(*recipe)
        return model.to(self.device), inputs

    def torch_run(self, model: Any, inputs: Any) -> Run:
        return lambda: model(*(x.to(self.device) for x in inputs)).cpu().numpy()


def eager(job: Job) -> list[Run]:
    torch = import_module("torch")
    model, inputs = job.torch_model()
    runs = [job.torch_run(model, inputs)]
    if inputs[0].dim() == 4:
        twin = job.torch_model()[0].to(memory_format=torch.channels_last)
        last = [x.to(memory_format=torch.channels_last) if x.dim() == 4 else x for x in inputs]
        runs.append(job.torch_run(twin, last))
    job.start_clock()
    return [torch.inference_mode()(run) for run in runs]


def inductor(job: Job) -> list[Run]:
    torch = import_module("torch")
    import_module("torch._inductor.config").freezing = True  # type: ignore[attr-defined]
    model, inputs = job.torch_model()
    job.start_clock()
    return [torch.no_grad()(job.torch_run(torch.compile(model, dynamic=False), inputs))]


def onnxruntime(job: Job) -> list[Run]:
    library = import_module("onnxruntime")
    options = library.SessionOptions()
    options.intra_op_num_threads = CORES
    job.start_clock()
    session = library.InferenceSession(job.onnx, options, providers=["CPUExecutionProvider"])
    feed = dict(zip((port.name for port in session.get_inputs()), job.inputs, strict=True))
    return [lambda: session.run(None, feed)[0]]


IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
    # Fused layer norms pass the default limit.
    f"--iree-llvmcpu-stack-allocation-limit={1 << 20}",
]


def iree(job: Job) -> list[Run]:
    compiler, runtime = import_module("iree.compiler"), import_module("iree.runtime")
    importer = import_module("iree.compiler.tools.import_onnx.__main__")
    key = f"{job.onnx}{IREE_FLAGS}{import_module('iree.compiler.version').VERSION}"
    binary = Path(os.environ["XDG_CACHE_HOME"], hashlib.sha256(key.encode()).hexdigest() + ".vmfb")
    job.start_clock()
    if not binary.exists():
        source, draft = binary.with_suffix(".mlir"), binary.with_suffix(".draft")
        try:
            importer.main(importer.parse_arguments([str(job.onnx), "-o", str(source)]))
            compiler.compile_file(str(source), output_file=str(draft), extra_args=IREE_FLAGS)
        finally:
            source.unlink(missing_ok=True)
        draft.rename(binary)
    runtime.flags.parse_flags(
        f"--task_topology_max_group_count={CORES}", f"--task_worker_stack_size={8 << 20}"
    )
    module = runtime.load_vm_flatbuffer_file(str(binary), driver="local-task")
    function = module.main_graph
    return [lambda: np.asarray(function(*job.inputs).to_host())]


def tinygrad(job: Job) -> list[Run]:
    os.environ["DEV"] = "CL"
    library, onnx = import_module("tinygrad"), import_module("tinygrad.nn.onnx")
    job.start_clock()
    runner = onnx.OnnxRunner(job.onnx)
    # Its short cut for a Gather by constant indices fails on a matrix of them, such as BERT's.
    values = runner.graph_values.items()
    runner.const_names -= {name for name, value in values if getattr(value, "ndim", 0) > 1}

    def forward(*inputs: Any) -> Any:
        results = runner(dict(zip(runner.graph_inputs, inputs, strict=True)))
        return next(iter(results.values())).realize()

    # The second call records the kernels, and pruning leaves out those that only read weights.
    replay = library.TinyJit(forward, prune=True)
    return [lambda: replay(*(library.Tensor(x).realize() for x in job.inputs)).numpy()]


@dataclass(frozen=True)
class Peer:
    title: str
    package: str
    start: Callable[[Job], list[Run]]  # gives its ways of running, of which the fastest counts
    reads_onnx: bool = False


PEERS = {
    "eager": Peer("Eager", "torch", eager),
    "inductor": Peer("Inductor", "torch", inductor),
    "onnxruntime": Peer("ONNX Runtime", "onnxruntime", onnxruntime, reads_onnx=True),
    "iree": Peer("IREE", "iree-base-compiler", iree, reads_onnx=True),
    "tinygrad": Peer("tinygrad", "tinygrad", tinygrad, reads_onnx=True),
}


def serve(peer: str, folder: Path, device: str) -> None:
    # What the peer itself prints must not get among the replies.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    job, want = Job(folder, device), np.load(folder / "want.npy")
    try:
        runs = PEERS[peer].start(job)
        runs[0]()
        seconds = time.perf_counter() - job.started
        # The answer to check is one like those that are timed, after any tracing.
        runs[0]()
        error = float(np.max([error_of(run(), want) for run in runs]))
    except Exception as failure:
        lines = f"{type(failure).__name__}: {failure}".splitlines()
        reason = next((line for line in lines if "error:" in line), lines[0])
        print(json.dumps({"failure": reason.split("error:")[-1].strip()}), file=replies)
        raise
    print(json.dumps({"first_answer_s": seconds, "error": error}), file=replies)
    for _ in sys.stdin:
        print(json.dumps({"ms": min(map(take_turn, runs))}), file=replies)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
