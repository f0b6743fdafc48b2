"""Programs for several ranks, exported with no process group, which plain operators do not need."""

import shutil

import torch
from safetensors.torch import save_file

from harness import export, new_folder
from ranks import mpirun

ops = torch.ops._c10d_functional
wait = ops.wait_tensor


def total(x, group="0", op="sum"):
    return wait(ops.all_reduce(x, op, group))


class Job:
    """An archive and an input for each rank."""

    def __init__(self, *models, sample=None, **options):
        sample = sample or (torch.ones(4),)
        self.folder, self.count = new_folder(), len(models)
        self.outputs = self.folder / "out"
        self.outputs.mkdir()
        paths = {model: export(model, *sample, **options).path for model in set(models)}
        for rank, model in enumerate(models):
            shutil.copy(paths[model], self.folder / f"model.{rank}.pt2")
            self.feed(rank, *sample)
        self.model = self.folder / "model.{rank}.pt2"

    def feed(self, rank, *tensors):
        named = {f"args_{k}": tensor for k, tensor in enumerate(tensors)}
        save_file(named, self.folder / f"in.{rank}")

    def arguments(self, output="{rank}"):
        return "run", self.model, "-i", self.folder / "in.{rank}", "-o", self.outputs / output

    def files(self):
        return [path for path in self.outputs.rglob("*") if path.is_file()]

    def fails(self, status, *words, count=None, flags=(), output="{rank}"):
        mpirun(count or self.count, *self.arguments(output), *flags, status=status, words=words)
        assert not self.files()
