"""Each file that cannot be used gets one message, with the cause and the remedy."""

import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from harness import BAD_INPUT, ROOT, UNSUPPORTED, copy_with_program, export, portfire, refused

GOOD = ROOT / "tests/fixtures/archives/torch-2.16.pt2"


def future_schema(path):
    copy_with_program(GOOD, path, lambda program: program["schema_version"].update(major=9))


def input_outside_the_call(path):
    def edit(program):
        module, value = program["graph_module"], {"as_float": 0.125}
        module["graph"]["inputs"].append(value)
        module["signature"]["input_specs"].append({"constant_input": {"name": "k", "value": value}})

    copy_with_program(GOOD, path, edit)


def on_meta_device(path):
    with torch.device("meta"):
        torch.export.save(torch.export.export(nn.Linear(2, 2), (torch.ones(2),)), path)


def failed_save(path):
    program = torch.export.export(nn.ReLU(), (torch.ones(2),))
    program.graph_module.meta["custom"] = {"not JSON": object()}
    with pytest.raises(Exception, match="custom"):
        torch.export.save(program, path)


def compiled_package(path):
    """The members that AOTInductor writes; compiling a real one takes half a minute."""
    with zipfile.ZipFile(path, "w") as package:
        package.writestr("model/archive_format", "pt2")
        package.writestr("model/data/aotinductor/model/kernels.wrapper.so", "\x7fELF")


def old_torch_save(path):
    torch.save(torch.ones(1), path, _use_new_zipfile_serialization=False)


def cut(path):
    path.write_bytes(GOOD.read_bytes()[:-9000])


def changed_byte(path):
    path.write_bytes(GOOD.read_bytes().replace(b"aten.sin", b"aten.tan"))


FILES = {
    "missing": (lambda path: None, BAD_INPUT, "No such file"),
    "empty": (lambda path: path.touch(), BAD_INPUT, "empty", "torch.export.save"),
    "text": (lambda path: path.write_text("<html>"), BAD_INPUT, "not a zip", "torch.export.save"),
    "cut": (cut, BAD_INPUT, "cut short", "again"),
    "changed": (changed_byte, BAD_INPUT, "checksum", "again"),
    "torch.save": (lambda path: torch.save({}, path), BAD_INPUT, "torch.save", "torch.export.save"),
    "old torch.save": (old_torch_save, BAD_INPUT, "torch.save", "torch.export.save"),
    "weights": (lambda path: save_file({"w": torch.ones(1)}, path), BAD_INPUT, "safetensors"),
    "compiled": (compiled_package, BAD_INPUT, "AOTInductor", "torch.export.save"),
    "meta": (on_meta_device, BAD_INPUT, "weight", "meta device", "load the real weights"),
    "failed save": (failed_save, BAD_INPUT, "no program", "save again"),
    "schema": (future_schema, UNSUPPORTED, "schema version 9", "update Portfire"),
    "stray input": (input_outside_the_call, BAD_INPUT, "0.125", "no place in the signature"),
}


@pytest.mark.parametrize("kind", FILES)
def test_files_that_are_no_usable_archive(kind, tmp_path):
    make, status, *words = FILES[kind]
    path = tmp_path / "model.pt2"
    make(path)
    message = refused(["opt", path, "-o", tmp_path / "out.pt2"], status, str(path))
    assert all(word in message.replace(str(path), "") for word in words), message
    assert message.count("\n") == 1
    assert not (tmp_path / "out.pt2").exists()


@torch.library.custom_op("tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_fake(torch.empty_like)


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.linalg.eigvals(twice(twice(x)).diag()).abs()


def test_unsupported_operators_are_listed_at_once():
    program = export(nn.Sequential(nn.ReLU(), nn.Sequential(Spectrum())), torch.ones(4))
    where = f"in 1.0 at test_bad_files.py:{Spectrum.forward.__code__.co_firstlineno + 1}"
    program.refused(
        UNSUPPORTED,
        f"tests.twice.default {where}, and 1 more",
        f"aten.linalg_eigvals.default {where}",
    )


@pytest.mark.parametrize("dtype", ["complex32"])
def test_unsupported_dtypes_are_named(dtype):
    export(lambda x: x.to(getattr(torch, dtype)), torch.ones(2)).refused(UNSUPPORTED, dtype)


def test_numpy_files_in_and_out(tmp_path):
    x = np.arange(6, dtype=">f4").reshape(2, 3)
    program = export(lambda a: a + 1, torch.zeros(2, 3))
    np.save(tmp_path / "x é.npy", np.asfortranarray(x))
    np.savez_compressed(tmp_path / "x.npz", args_0=x)
    portfire("run", program.path, "-i", f"args_0={tmp_path}/x é.npy", "-o", tmp_path / "y.npz")
    portfire("run", program.path, "-i", tmp_path / "x.npz", "-o", tmp_path / "y.npy")
    portfire("run", program.path, "-i", tmp_path / "x.npz", "-o", tmp_path / "y.safetensors")
    assert np.array_equal(np.load(tmp_path / "y.npz")["output_0"], x + 1)
    assert np.array_equal(np.load(tmp_path / "y.npy"), x + 1)
    assert np.array_equal(load_file(tmp_path / "y.safetensors")["output_0"], x + 1)
