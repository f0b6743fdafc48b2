"""What an archive cannot make Portfire do, and what may be done to an archive without harm."""

import json
import os
import pickle
import re
import resource
import shutil
import subprocess
import zipfile
import zlib
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from harness import (
    BAD_INPUT,
    COMMAND,
    ROOT,
    UNSUPPORTED,
    compare,
    copy_with_program,
    export,
    portfire,
    refused,
)

FIXTURES = ROOT / "tests/fixtures/archives"
GOOD = FIXTURES / "torch-2.16.pt2"


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return path


def with_member(path, name, change):
    members = members_of(GOOD)
    name = f"torch-2.16/{name}"
    return write_zip(path, {**members, name: change(members.get(name))})


def with_weights_edited(path, **fields):
    def change(text):
        config = json.loads(text)
        entry = config["config"]["strided"]
        for key, value in fields.items():
            (entry if key in entry else entry["tensor_meta"])[key] = value
        return json.dumps(config)

    return with_member(path, "data/weights/model_weights_config.json", change)


def rewritten(path, folder):
    portfire("opt", path, "--passes", "none", "-o", folder / "out.pt2")
    return members_of(folder / "out.pt2")


def test_text_reaches_kernels_only_in_comments_and_never_names_a_file(tmp_path):
    text = '../*/ }\r\n#error INJECTED \\\n??/\n\u2028"); INJECTED\0/*'

    def edit(program):
        renamed = json.dumps(program)
        for name in "linear", "sin", "peak", "add_2":
            renamed = renamed.replace(f'"{name}"', json.dumps(text + name))
        program.update(json.loads(renamed))
        for node in program["graph_module"]["graph"]["nodes"]:
            node["metadata"] = {
                "stack_trace": f'File "{text}", line 1, in {text}\n    {text}',
                "nn_module_stack": f"{text},{text},{text}",
                "custom": json.dumps({text: text}),
            }

    path, emitted = tmp_path / "model.pt2", tmp_path / "deep/emitted"
    copy_with_program(GOOD, path, edit)
    portfire("compile", path, "--target", "cpu", "--emit", emitted)
    files = [file for file in tmp_path.rglob("*") if file.is_file() and file != path]
    assert all(file.parent == emitted and "INJECTED" not in file.name for file in files)
    (source,) = emitted.glob("*.cl")
    lines = [line for line in source.read_text().splitlines() if "INJECTED" in line]
    assert lines
    assert all(line.startswith("//") and line.isascii() for line in lines)

    portfire("run", path, "-o", tmp_path / "got.safetensors")
    portfire("run", GOOD, "-o", tmp_path / "want.safetensors")
    want = load_file(tmp_path / "want.safetensors")
    compare(load_file(tmp_path / "got.safetensors"), [want["output_0"], want["output_1"]])


def test_names_are_only_looked_up_in_the_archive(tmp_path):
    outside = tmp_path / "outside"
    outside.write_bytes(bytes(80))
    for name in str(outside), "../../../outside", "../" * 30 + str(outside):
        path = with_weights_edited(tmp_path / "model.pt2", path_name=name)
        refused(["inspect", path], BAD_INPUT, "member", "is missing")


def test_a_pickle_calls_nothing(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    saved = write_zip(tmp_path / "saved", {"top/data.pkl": pickle.dumps(MakesAFolder(), 2)})
    for name in "data/sample_inputs/model.pt", "data/weights/model.pt":
        path = with_member(tmp_path / "model.pt2", name, lambda _: saved.read_bytes())
        refused(["run", path], UNSUPPORTED, "posix.mkdir")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "fields",
    [
        {"storage_offset": {"as_int": 18}},
        {"storage_offset": {"as_int": -1}},
        {"strides": [{"as_int": 10}]},
        {"strides": [{"as_int": -1}]},
        {"strides": [{"as_int": 2**63 - 1}]},
        {"sizes": [{"as_int": 2**62}], "strides": [{"as_int": 4}]},
        {"dtype": 8},
    ],
    ids=str,
)
def test_a_weight_must_lie_in_its_storage(fields, tmp_path):
    path = with_weights_edited(tmp_path / "model.pt2", **fields)
    refused(["inspect", path], BAD_INPUT, "weight strided", "damaged")


def test_a_size_found_in_one_branch_means_nothing_in_another(tmp_path):
    def two_conditions(x):
        rows = x.shape[0]
        found = torch.cond(x[0] > 0, lambda t: t.nonzero().sum(), lambda t: t.long().sum(), (x,))
        return found, torch.cond(
            x[1] > 0, lambda t: t.new_ones(rows).sum(), lambda t: t.sum(), (x,)
        )

    def edit(program):
        nodes = program["graph_module"]["graph"]["nodes"]
        first, second = [node for node in nodes if node["target"].endswith(".cond")]
        found = re.search(r"Symbol\('u\d+'", json.dumps(first))[0]
        edited, count = re.subn(r"Symbol\('s\d+'", found, json.dumps(second))
        assert count
        second.update(json.loads(edited))

    x = torch.tensor([1.0, 1, 0, 0, 0])
    program = export(two_conditions, x, dynamic_shapes=({0: torch.export.Dim("rows", min=3)},))
    copy_with_program(program.path, tmp_path / "model.pt2", edit)
    replace(program, path=tmp_path / "model.pt2").check()


@pytest.mark.parametrize("release", ["2.6", "2.16"])
def test_a_damaged_weight_is_refused(release, tmp_path):
    weight = (torch.arange(9) / 8).numpy().tobytes()
    sound = (FIXTURES / f"torch-{release}.pt2").read_bytes()
    at = sound.index(weight) + 5
    path = tmp_path / "model.pt2"
    path.write_bytes(sound[:at] + b"\1" + sound[at + 1 :])
    for command in ["run"], ["opt", "--passes", "none"], ["compile"]:
        refused([*command, path, "-o", tmp_path / "out"], BAD_INPUT, "fails its checksum")
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("release", ["2.6", "2.8", "2.16"])
def test_archives_that_were_zipped_again(release, tmp_path):
    source = FIXTURES / f"torch-{release}.pt2"
    members, want = members_of(source), rewritten(source, tmp_path)
    top = "" if release == "2.6" else f"torch-{release}/"
    bare = {name.removeprefix(top): contents for name, contents in members.items()}
    litter = {}
    for name in bare:
        folder, _, base = f"model/{name}".rpartition("/")
        for extra in f"__MACOSX/{folder}/._{base}", f"{folder}/._{base}", f"{folder}/.DS_Store":
            litter[extra] = b"\0\5\x16\7"
    variants = {
        "bare": bare,
        "macos": litter | {f"model/{name}": bare[name] for name in bare},
        "windows": {f"model/{name}".replace("/", "\\"): bare[name] for name in bare},
    }
    for name, variant in variants.items():
        path = write_zip(tmp_path / name, variant, zipfile.ZIP_DEFLATED)
        assert rewritten(path, tmp_path) == want, name

    if not shutil.which("zip"):
        pytest.skip("zip is not installed")
    shutil.unpack_archive(tmp_path / "bare", tmp_path / "files/model", "zip")
    for folder, flags in ("files", []), ("files/model", ["-0"]), ("files", ["-fz"]):
        path = tmp_path / "again.zip"
        subprocess.run(["zip", "-qr", *flags, path, "."], cwd=tmp_path / folder, check=True)
        assert rewritten(path, tmp_path) == want, (folder, flags)
        path.unlink()
    # Into a pipe, zip puts each member's sizes after its contents.
    path.write_bytes(subprocess.check_output(["zip", "-qr", "-", "."], cwd=tmp_path / "files"))
    assert rewritten(path, tmp_path) == want


def editing(edit):
    return lambda path: copy_with_program(GOOD, path, lambda program: edit(program["graph_module"]))


def many_nodes(path):
    node = b'{"target":"torch.ops.aten.sin.default","inputs":[]},'
    nodes = b'"nodes": [' + node * 1_000_000
    with_member(path, "models/model.json", lambda text: text.replace(b'"nodes": [', nodes, 1))


@editing
def deep_subgraphs(module):
    for _ in range(33):
        argument = {"arg": {"as_graph": {"graph": module["graph"]}}}
        node = {"target": "torch.ops.higher_order.cond", "inputs": [argument]}
        module["graph"] = {"nodes": [node]}


def with_input_sizes(*sizes):
    extents = [{"as_expr": {"expr_str": size}} for size in sizes]
    return editing(lambda module: module["graph"]["tensor_values"]["x"].update(sizes=extents))


def deep_json(path):
    with_member(path, "models/model.json", lambda _: b"[" * 1_000_000)


def inflating(name, megabytes):
    def make(path):
        packer = zlib.compressobj(wbits=-15)
        block = packer.compress(bytes(1_000_000)) + packer.flush(zlib.Z_FULL_FLUSH)
        members = members_of(GOOD) | {f"torch-2.16/{name}": block * megabytes + packer.flush()}
        with zipfile.ZipFile(path, "w") as archive:
            for member, contents in members.items():
                archive.writestr(member, contents)
            entry = archive.getinfo(f"torch-2.16/{name}")
            entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, megabytes * 1_000_000

    return make


def long_pickle(path):
    saved = write_zip(path, {"top/data.pkl": b"N" * (2**26 + 1)}, zipfile.ZIP_DEFLATED).read_bytes()
    with_member(path, "data/weights/model.pt", lambda _: saved)


BEYOND_LIMITS = {
    "nodes": (many_nodes, UNSUPPORTED, "limit of 1000000 nodes"),
    "subgraphs": (deep_subgraphs, UNSUPPORTED, "limit of 32"),
    "rank": (with_input_sizes(*["1"] * 17), UNSUPPORTED, "limit is 16"),
    "elements": (with_input_sizes("2**30", "2**30"), BAD_INPUT, "limit of 2^56"),
    "nested size": (with_input_sizes("(" * 10**5 + "1"), UNSUPPORTED, "is not understood"),
    "growing size": (with_input_sizes("((a+b+c+d+e+f)**8)**8"), UNSUPPORTED, "too complex"),
    "json": (deep_json, UNSUPPORTED, "limit of 256 levels"),
    "pickle": (long_pickle, UNSUPPORTED, "limit of 64 MiB"),
    "inflating json": (inflating("models/model.json", 3000), UNSUPPORTED, "PORTFIRE_MEMORY_MB"),
    "inflating weight": (inflating("data/weights/weight_0", 3000), UNSUPPORTED, "MB of host"),
}


@pytest.mark.parametrize("kind", BEYOND_LIMITS)
def test_limits_refuse_within_little_memory_and_time(kind, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    make, status, words = BEYOND_LIMITS[kind]
    make(tmp_path / "model.pt2")
    line = [COMMAND, "opt", tmp_path / "model.pt2", "-o", tmp_path / "out.pt2"]
    done = subprocess.run(line, capture_output=True, text=True, preexec_fn=cap, check=False)
    assert done.returncode == status, done.stderr
    assert words in done.stderr
