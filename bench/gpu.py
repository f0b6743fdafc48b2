"""Checks a GPU with Portfire, and times it beside PyTorch.

    python bench/gpu.py [--device hip:0] [--dtype float16] [--models mlp,resnet18]

Runs `portfire conform`, then exports public architectures with random weights, compares each one's
answer with eager's, and prints a table. It needs torch and safetensors; torchvision and
transformers add models. The exit status is 1 if anything is wrong.
"""

import argparse
import importlib
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

# The error allowed in an element, as a share of its magnitude plus the answer's root mean square.
TOLERANCE = {"float32": 2e-4, "float16": 1e-2, "bfloat16": 6e-2}
COLUMNS = "{:<14} {:<6} {:>8} {:>10} {:>12} {:>11} {:>9}"

Case = tuple[nn.Module, Tensor]


def mlp(batch: int) -> Case:
    layers = nn.Linear(512, 1024), nn.GELU(), nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 100)
    return nn.Sequential(*layers), torch.randn(32 * batch, 512)


def convnet(batch: int) -> Case:
    layers: list[nn.Module] = []
    for before, after in (3, 32), (32, 64), (64, 128):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
        layers += [nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(128 * 8 * 8, 10)]
    return nn.Sequential(*layers), torch.randn(batch, 3, 64, 64)


def encoder(batch: int) -> Case:
    layers = [nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(2)]
    return nn.Sequential(*layers), torch.randn(batch, 128, 256)


def vision(name: str, batch: int) -> Case:
    model = importlib.import_module("torchvision.models").get_model(name)
    return model, torch.randn(batch, 3, 224, 224)


class HiddenStates(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        states: Tensor = self.model(tokens).last_hidden_state
        return states


def language(kind: str, batch: int, **sizes: int) -> Case:
    library = importlib.import_module("transformers")
    config = library.AutoConfig.for_model(kind, use_cache=False, **sizes)
    return HiddenStates(library.AutoModel.from_config(config)), torch.randint(1000, (batch, 128))


# By name: the package that it needs, and how to make it.
MODELS: dict[str, tuple[str, Callable[[int], Case]]] = {
    "mlp": ("torch", mlp),
    "convnet": ("torch", convnet),
    "encoder": ("torch", encoder),
    "resnet18": ("torchvision", partial(vision, "resnet18")),
    "resnet50": ("torchvision", partial(vision, "resnet50")),
    "convnext_tiny": ("torchvision", partial(vision, "convnext_tiny")),
    "minilm": (
        "transformers",
        partial(language, "bert", hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    ),
    "gpt2": ("transformers", partial(language, "gpt2")),
}


class RefusedError(Exception):
    """The command failed."""


@dataclass(frozen=True)
class Portfire:
    command: str
    flags: list[str]

    def start(self, *words: object) -> subprocess.CompletedProcess[str]:
        line = [self.command, *map(str, words), *self.flags]
        return subprocess.run(line, capture_output=True, text=True, check=False)

    def __call__(self, *words: object) -> str:
        done = self.start(*words)
        if done.returncode:
            raise RefusedError(f"exit status {done.returncode}: {done.stderr.strip()}")
        return done.stdout


def conform(portfire: Portfire) -> tuple[bool, str]:
    """Prints the rows that did not pass. Gives whether none failed, and the device's line."""
    print("Running portfire conform", flush=True)
    done = portfire.start("conform")
    if done.returncode not in (0, 1):
        sys.exit(done.stderr.strip() or f"portfire conform ended with status {done.returncode}")
    lines = done.stdout.splitlines()
    print(*(line for line in lines if line and not line.endswith(" ok")), sep="\n")
    return done.returncode == 0, lines[0]


def same_gpu(device_line: str) -> str:
    """PyTorch's name for the GPU that Portfire uses, or "cpu" if PyTorch cannot use it."""
    count = torch.cuda.device_count()
    alike = [k for k in range(count) if torch.cuda.get_device_name(k) in device_line]
    return f"cuda:{alike[0]}" if alike else "cpu"


def error_of(got: Tensor, want: Tensor) -> float:
    """The largest, in the unit of TOLERANCE. It is NaN if the answer has a NaN or is all zeroes."""
    if got.shape != want.shape:
        return float("inf")
    scale = want.double().abs() + want.double().square().mean().sqrt()
    return ((got.double() - want.double()).abs() / scale).max().item()


def pytorch_milliseconds(model: nn.Module, sample: Tensor, device: str, runs: int) -> float:
    """From a host input to a host output, as `portfire bench` counts."""
    model = model.to(device)
    seconds = []
    for _ in range(3 + runs):
        start = time.perf_counter()
        model(sample.to(device)).cpu()
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds[3:])


def measure(name: str, portfire: Portfire, options: argparse.Namespace, folder: Path) -> bool:
    """Prints the model's row, and gives whether its answer is right."""
    torch.manual_seed(0)
    model, sample = MODELS[name][1](options.batch)
    dtype = getattr(torch, options.dtype)
    model = model.eval().to(dtype)
    sample = sample.to(dtype) if sample.is_floating_point() else sample
    archive, answer = folder / "model.pt2", folder / "answer.safetensors"
    torch.export.save(torch.export.export(model, (sample,)), archive)

    facts = json.loads(portfire("bench", archive, "--json", "--runs", options.runs))
    portfire("run", archive, "-o", answer)
    ours = facts["median_ms"]
    theirs = pytorch_milliseconds(model, sample, options.torch_device, options.runs)
    # The reference has the same rounded weights, but computes in float32 on the CPU.
    want = model.cpu().float()(sample.float() if sample.is_floating_point() else sample)
    error = error_of(load_file(answer)["output_0"], want)
    right = error <= TOLERANCE[options.dtype]
    figures = f"{error:.1e}", f"{facts['compile_s']:.1f}", f"{ours:.2f}", f"{theirs:.2f}"
    verdict = "right" if right else "WRONG"
    print(COLUMNS.format(name, verdict, *figures, f"{theirs / ours:.2f}x"), flush=True)
    return right


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    built = Path(__file__).resolve().parents[1] / "build/portfire"
    present = [name for name, (needs, _) in MODELS.items() if importlib.util.find_spec(needs)]
    parser.add_argument("--portfire", default=str(built) if built.exists() else "portfire")
    for flag in "device", "schedule", "matmul", "plugin":
        parser.add_argument(f"--{flag}", help="as for portfire")
    parser.add_argument("--torch-device", help="default: the GPU of the same name, else cpu")
    parser.add_argument("--models", default=",".join(present), help="default: %(default)s")
    parser.add_argument("--dtype", choices=TOLERANCE, default="float32")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    if options.batch < 1 or options.runs < 1:
        parser.error("--batch and --runs are at least 1")
    for name in options.models.split(","):
        if name not in MODELS:
            parser.error(f"there is no model '{name}'; choose from {', '.join(MODELS)}")
        if name not in present:
            parser.error(f"{name} needs {MODELS[name][0]}, which is not installed")
    return options


def main() -> int:
    options = parse_options()
    given = [flag for flag in ("device", "schedule", "matmul", "plugin") if getattr(options, flag)]
    portfire = Portfire(options.portfire, [f"--{flag}={getattr(options, flag)}" for flag in given])
    try:
        sound, device_line = conform(portfire)
    except OSError as error:
        sys.exit(f"cannot start portfire: {error}; build it with `make`, or give --portfire")
    options.torch_device = options.torch_device or same_gpu(device_line)
    print(f"\n{options.dtype}, batch {options.batch}, median of {options.runs} runs;", end=" ")
    print(f"PyTorch {torch.__version__} eager on {options.torch_device}")
    titles = "model", "answer", "error", "compile s", "Portfire ms", "PyTorch ms", "speed-up"
    print(COLUMNS.format(*titles), flush=True)
    for name in options.models.split(","):
        try:
            with tempfile.TemporaryDirectory() as folder, torch.no_grad():
                sound &= measure(name, portfire, options, Path(folder))
        except RefusedError as error:
            print(f"{name:<14} FAILED {error}", flush=True)
            sound = False
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
