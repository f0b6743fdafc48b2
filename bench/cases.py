"""A model's files: its archive, its inputs, eager's answer and its ONNX form. Each is made once."""

import hashlib
import importlib.metadata
import json
import os
import shutil
import sys
import threading
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

import models
import networks

STORE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "portfire-dev/bench"
# PyTorch traces one program at a time.
EXPORTING = threading.Lock()


class NoResultError(Exception):
    """Why a contender has no time: a verdict of a few words, then the reason."""


def first_line(error: BaseException) -> str:
    """Of the innermost cause."""
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {error}".splitlines()[0]


def versions(*packages: str) -> dict[str, str]:
    """Of those that are installed."""
    found = (importlib.metadata.distributions(name=package) for package in packages)
    return {each.name: each.version for named in found for each in named}


@dataclass(frozen=True)
class Case:
    name: str
    batch: int = 1
    dtype: str = "float32"
    dynamic: bool = False  # whether the inputs' first two sizes may vary

    @property
    def title(self) -> str:
        return models.MODELS[self.name].title

    def folder(self) -> Path:
        """Holds model.pt2, case.json, inputs.npz and want.npy."""
        makers = versions("torch", "torchvision", "transformers")
        sources = [Path(str(module.__file__)).read_text() for module in (models, networks)]
        recipe = f"{sources}{makers}{self}"
        folder = STORE / f"{self.name}-{hashlib.sha256(recipe.encode()).hexdigest()[:10]}"
        with EXPORTING:
            if not folder.exists():
                draft = folder.with_suffix(".draft")
                draft.mkdir(parents=True, exist_ok=True)
                self.export(draft)
                draft.rename(folder)
        return folder

    def export(self, folder: Path) -> None:
        print(f"exporting {self.name}", file=sys.stderr, flush=True)
        model, inputs = models.build(self.name, self.batch, self.dtype)
        sizes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
        for tensor in inputs if self.dynamic else ():
            sizes[tensor] = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
        program = torch.export.export(model, inputs, dynamic_shapes=sizes)
        torch.export.save(program, folder / "model.pt2")
        # The reference has the same rounded weights, but computes in float32.
        model, inputs = models.cast((model, inputs), torch.float32)
        np.save(folder / "want.npy", model(*inputs).numpy())
        np.savez(folder / "inputs.npz", *(tensor.numpy() for tensor in inputs))
        facts = asdict(self) | {"input": "x".join(map(str, inputs[0].shape))}
        (folder / "case.json").write_text(json.dumps(facts))

    def convert_to_onnx(self) -> None:
        """Adds onnx/model.onnx to the folder."""
        folder = self.folder()
        draft = folder / "onnx.draft"
        with EXPORTING, warnings.catch_warnings(action="ignore"):
            if (folder / "onnx").exists():
                return
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                program = torch.export.load(folder / "model.pt2")
                torch.onnx.export(program, f=draft / "model.onnx", verbose=False)
            except Exception as error:
                raise NoResultError("does not export", first_line(error)) from error
            draft.rename(folder / "onnx")
