"""Where results go, in which format, and that nothing else is lost to them."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load

from harness import BAD_INPUT, COMMAND, UNSUPPORTED, USAGE, export, portfire, refused

X = torch.arange(3.0)


@pytest.fixture(scope="module")
def tripling():
    return export(lambda x, k: x * k, X, 3)


@pytest.fixture(autouse=True)
def in_a_new_folder(tripling, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(tripling.path, "m.pt2")


def piped(line, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([COMMAND, *line.split()], check=True, **streams).stdout


def is_tripled(contents):
    return torch.equal(load(contents)["output_0"], X * 3)


@pytest.mark.parametrize("line", ["run m.pt2 -o", "bench m.pt2 --runs 1 --trace"])
def test_an_open_file_is_appended_to(line):
    Path("link").symlink_to("/proc/self/fd/1")
    Path("log").write_text("earlier\n")
    with Path("log").open("ab") as log:
        piped(f"{line} link", stdout=log)
    earlier, added = Path("log").read_bytes().split(b"\n", 1)
    assert earlier == b"earlier"
    assert Path("link").is_symlink()
    assert is_tripled(added) if "run " in line else json.loads(added)


def test_a_dash_is_standard_output_and_holds_only_the_file():
    assert is_tripled(piped("run m.pt2 -o -"))
    Path("m.pfx").write_bytes(piped("compile m.pt2 --target cpu -o -"))
    Path("opt.pt2").write_bytes(piped("opt m.pt2 --stats -o -"))
    np.save("x.npy", X)
    for model in "m.pfx", "opt.pt2":
        assert is_tripled(piped(f"run {model} -i - -o -", input=Path("x.npy").read_bytes()))
    assert not Path("-").exists()
    refused(["run", "m.pt2", "-o", "-", "--save-state", "-"], USAGE, "standard output")


def test_a_link_to_a_new_file_is_written_through():
    Path("link").symlink_to("new")
    refused(["run", "m.pt2", "-o", "link", "--save-state", "new"], USAGE, "the output")
    portfire("run", "m.pt2", "-o", "link")
    assert is_tripled(Path("new").read_bytes())


def test_the_extension_gives_the_format():
    for name in "OUT.NPY", "out.Npz", "out.dat", ".csv":
        portfire("run", "m.pt2", "-o", name)
    assert np.load("OUT.NPY").tolist() == np.load("out.Npz")["output_0"].tolist() == [0, 3, 6]
    assert is_tripled(Path("out.dat").read_bytes())


@pytest.mark.parametrize(
    "line",
    [
        *(f"run m.pt2 -o out.{extension}" for extension in ("csv", "JSON", "pt", "pt2")),
        "run m.pt2 -o out --save-state state.pth",
        "compile m.pt2 -o out.pt2",
        "opt m.pt2 -o out.onnx",
        "bench m.pt2 --trace out.csv",
    ],
)
def test_the_extension_of_another_format_is_refused(line):
    refused(line.split(), USAGE, "names a format")
    assert [path.name for path in Path().iterdir()] == ["m.pt2"]


def test_emitting_spares_the_model_and_the_output():
    shutil.copy("m.pt2", "kernels.bin")
    refused(["compile", "kernels.bin", "--emit", "."], USAGE, "the model")
    refused(["compile", "m.pt2", "--emit", "new", "-o", "new/kernels.cl"], USAGE, "emitted")
    assert Path("kernels.bin").read_bytes() == Path("m.pt2").read_bytes()


def test_opt_keeps_what_was_packaged_with_the_program():
    with zipfile.ZipFile("m.pt2", "a") as archive:
        archive.writestr("model/data/aotinductor/model/kernels.so", "code")
    portfire("opt", "m.pt2", "-o", "m.pt2")
    with zipfile.ZipFile("m.pt2") as archive:
        assert archive.read("archive/data/aotinductor/model/kernels.so") == b"code"


def test_a_literal_is_no_file():
    np.save("x.npy", X)
    portfire("run", "m.pt2", "-i", "args_0=x.npy", "-i", "args_1=3", "-o", "3")
    assert is_tripled(Path("3").read_bytes())


def test_a_float64_that_float32_cannot_hold_is_refused():
    np.save("held.npy", [np.inf, np.nan, 3e38])
    np.save("large.npy", [np.inf, -1e300, 1])
    portfire("run", "m.pt2", "-i", "held.npy")
    refused(["run", "m.pt2", "-i", "large.npy"], BAD_INPUT, "element 1", "-1e+300")


@pytest.mark.parametrize(("version", "member"), [("1", "json"), ("5.1", "pt"), ("7.3", "pt")])
def test_an_older_schema_is_named(version, member):
    with zipfile.ZipFile("old.pt2", "w") as archive:
        archive.writestr("serialized_exported_program.json", "{}")
        archive.writestr(f"serialized_state_dict.{member}", "")
        archive.writestr("version", version)
    refused(["run", "old.pt2"], UNSUPPORTED, f"schema version {version[0]}", "PyTorch 2.6")


def test_the_cpu_needs_no_home_folder(tmp_path):
    bare = {"HOME": "/proc/none", "PATH": os.environ["PATH"], "TMPDIR": str(tmp_path)}
    for more in {}, {"POCL_CACHE_DIR": ""}:
        assert is_tripled(piped("run m.pt2 --device cpu -o -", env=bare | more))
