"""The commands as a user meets them: what they print, and what they say to bad input."""

import json
import os
import pty
import shutil
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.export import Dim

import record_values
from harness import (
    BAD_INPUT,
    COMMAND,
    MISMATCH,
    SYSTEM,
    USAGE,
    call_on_copies,
    compare,
    export,
    portfire,
    refused,
)

HOSTILE = '*/ "\\N <b>&amp;\n\x1b[2J\u202e'


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(20, 8)
        self.head = torch.nn.Linear(8, 12)

    def forward(self, x, ids):
        return self.head((x + self.embed(ids)).relu_()).softmax(-1)


class Everything(torch.nn.Module):
    """Every kind of input and output."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(2, 3))

    def forward(self, x, odd, k, scale, flag, mode):
        self.total.add_(x)
        x.mul_(k)
        return x + scale, None, odd.shape[0] + 1, odd[:0], k


@pytest.fixture(scope="module")
def classifier():
    torch.manual_seed(0)
    batch = {0: Dim("batch", min=2, max=16)}
    sample = torch.randn(3, 8), torch.tensor([1, 19, 4])
    return export(Classifier(), *sample, dynamic_shapes=(batch, batch))


@pytest.fixture(scope="module")
def everything():
    shapes = (None, {0: 2 * Dim("half", min=1, max=9) + 1}, None, None, None, None)
    sample = torch.arange(6.0).view(2, 3), torch.zeros(5), 3, 0.5, True, "sum"
    return export(Everything(), *sample, dynamic_shapes=shapes)


@pytest.fixture(scope="module")
def hostile(classifier, tmp_path_factory):
    """The classifier, with a tag and a module path that try to break out of any quoting."""
    program = torch.export.load(classifier.path)
    for node in program.graph.nodes:
        if node.name == "linear":
            node.meta["custom"] = {"note": HOSTILE}
            node.meta["nn_module_stack"] = {"key": ("a" + HOSTILE.replace(";", ""), "Linear")}
    path = tmp_path_factory.mktemp("hostile") / "model.pt2"
    torch.export.save(program, path)
    return path


def saved(folder, **tensors):
    save_file(tensors, folder / "in.safetensors")
    return folder / "in.safetensors"


def test_help_and_version():
    overview = portfire("--help").stdout
    for command in ("run", "bench", "opt", "inspect", "diff", "devices"):
        assert f"  {command} " in overview
        assert portfire(command, "--help").stdout.startswith(f"usage: portfire {command}")
    assert portfire("--version").stdout.startswith("portfire 0.")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "usage: portfire COMMAND"),
        ("walk", "no command 'walk'"),
        ("run", "name a model"),
        ("run MODEL MODEL", "too many"),
        ("run MODEL --fast", "no option --fast"),
        ("run MODEL -o", "needs a value"),
        ("run MODEL -o a --output=b", "--output is given twice"),
        ("opt MODEL --stats --passes cse --passes dce", "takes one value: A,B"),
        ("run MODEL --schedule tpu", "cpu or gpu"),
        ("run MODEL --device cuda:0", "opencl:N"),
        ("run MODEL --passes fuse", "fuse"),
        ("bench MODEL --runs 0", "--runs"),
        ("bench MODEL --json=yes", "takes no value"),
        ("opt MODEL", "-o OUT.pt2"),
        ("opt MODEL --print-after=cse,fuse", "no pass 'fuse'"),
        ("inspect MODEL --dot --json", "choose one"),
        ("inspect --ops --json", "no other view"),
        ("diff MODEL --tolerance nan", "positive"),
    ],
)
def test_wrong_usage(classifier, line, words):
    refused([classifier.path if word == "MODEL" else word for word in line.split()], USAGE, words)


def test_missing_devices(classifier, tmp_path):
    assert "opencl:0" in portfire("devices").stdout
    refused(["run", classifier.path, "--device", "opencl:99"], SYSTEM, "portfire devices")
    no_drivers = {"OCL_ICD_VENDORS": str(tmp_path), "HIP_VISIBLE_DEVICES": "-1"}
    refused(["run", classifier.path], SYSTEM, "no device", "pocl-opencl-icd", env=no_drivers)
    refused(["devices"], SYSTEM, "no device", env=no_drivers)


def test_summary_of_the_samples(classifier):
    done = portfire("run", classifier.path)
    assert "sample inputs" in done.stderr
    assert "\x1b" not in done.stderr
    assert done.stdout.startswith("output_0: float32[3, 12]\n")
    top = done.stdout.split("top of row 1:")[1].splitlines()[0]
    want = call_on_copies(classifier.module, classifier.sample)[1].topk(5).indices
    assert [int(entry.split()[0]) for entry in top.split(",")] == want.tolist()


def test_progress_shows_on_a_terminal(classifier):
    ours, theirs = pty.openpty()
    line = [COMMAND, "run", classifier.path]
    env = {**os.environ, "TERM": "xterm"}
    subprocess.run(line, stdout=subprocess.DEVNULL, stderr=theirs, env=env, check=True)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"generating kernels..." in shown


def test_numpy_inputs_are_converted(classifier, tmp_path):
    x, ids = torch.randn(5, 8), torch.tensor([0, 1, 2, 3, 19])
    np.save(tmp_path / "é x.npy", np.asfortranarray(x.numpy().astype(">f8")))
    np.save(tmp_path / "ids.npy", ids.int().numpy())
    inputs = "-i", f"x={tmp_path}/é x.npy", "-i", f"ids={tmp_path}/ids.npy"
    done = portfire("run", classifier.path, *inputs, "-o", tmp_path / "out.safetensors")
    assert "'x' from float64 to float32" in done.stderr
    assert "'ids' from int32 to int64" in done.stderr
    compare(load_file(tmp_path / "out.safetensors"), call_on_copies(classifier.module, (x, ids)))
    refused(["run", classifier.path, "-i", tmp_path / "ids.npy"], BAD_INPUT, "-i NAME=FILE.npy")


X, IDS = torch.zeros(3, 8), torch.zeros(3, dtype=torch.int64)


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"x": X}, "give it 'ids' (int64["),
        ({"x": X, "ids": IDS, "mask": IDS + 1}, "no input named 'mask'; it takes 'x'"),
        ({"x": X.half(), "ids": IDS}, "convert it with .to(torch.float32)"),
        ({"x": X[0], "ids": IDS}, "reshape it to 2 dimensions"),
        ({"x": torch.zeros(3, 9), "ids": IDS}, "dimension 1 in dynamic_shapes"),
        ({"x": torch.zeros(17, 8), "ids": IDS}, "dimension 0 of input 'x' is 17"),
        ({"x": torch.zeros(4, 8), "ids": IDS}, "dimension 0 of input 'ids' is 3"),
        ({"x": X, "ids": IDS + 20}, "embedding"),
    ],
)
def test_inputs_that_do_not_fit(classifier, tmp_path, tensors, words):
    line = ["run", classifier.path, "-i", saved(tmp_path, **tensors), "-o", tmp_path / "out"]
    refused(line, BAD_INPUT, words)
    assert not (tmp_path / "out").exists()


def test_missing_files(classifier, tmp_path):
    refused(["run", tmp_path / "absent.pt2"], BAD_INPUT, "absent.pt2")
    refused(["run", classifier.path, "-i", "x=absent.npy"], BAD_INPUT, "absent.npy")
    refused(["run", classifier.path, "-o", tmp_path / "absent/out"], BAD_INPUT, "absent/out")
    refused(["bench", classifier.path, "--trace", tmp_path / "absent/out"], BAD_INPUT, "absent/out")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run m.pt2 -o m.pt2", "writing m.pt2 would replace the model m.pt2"),
        ("compile link -o ./m.pt2", "the model link"),
        ("bench m.pt2 --trace link", "the model"),
        ("run m.pt2 -i in -o in", "the input in"),
        ("run m.pt2 -i k=3 -i x=in --save-state in", "the input in"),
        ("run m.pt2 --plugin a.so,in -o in", "the plugin in"),
        ("run m.pt2 -o new --save-state ./new", "the output new"),
        ("compile weights.bin --emit .", "the model"),
    ],
)
def test_an_output_spares_the_commands_other_files(classifier, tmp_path, monkeypatch, line, words):
    monkeypatch.chdir(tmp_path)
    for name in "m.pt2", "in", "weights.bin":
        shutil.copy(classifier.path, name)
    (tmp_path / "link").symlink_to("m.pt2")
    refused(line.split(), USAGE, words)
    assert {path.read_bytes() for path in tmp_path.iterdir()} == {classifier.path.read_bytes()}


def test_opt_works_in_place(classifier, tmp_path):
    path = shutil.copy(classifier.path, tmp_path / "model.pt2")
    for output in tmp_path / "apart.pt2", path:
        portfire("opt", path, "-o", output)
    assert path.read_bytes() == (tmp_path / "apart.pt2").read_bytes()
    assert path.read_bytes() != classifier.path.read_bytes()


def test_every_kind_of_result(everything, tmp_path):
    x = torch.randn(2, 3)
    given = "-i", saved(tmp_path, x=x, odd=torch.zeros(7))
    fixed = "-i", "k=3", "-i", "scale=0.5", "-i", "flag=True", "-i", "mode='sum'"
    files = "-o", tmp_path / "out", "--save-state", tmp_path / "state"
    portfire("run", everything.path, *given, *fixed, *files)
    got = load_file(tmp_path / "out")
    assert set(got) == {"output_0", "output_2", "output_3", "output_4", "x"}
    compare(got, (3 * x + 0.5, None, 8, torch.zeros(0), 3))
    torch.testing.assert_close(got["x"], 3 * x)
    torch.testing.assert_close(load_file(tmp_path / "state"), {"total": 1 + x})
    assert "output_1: None\n" in portfire("run", everything.path).stdout


@pytest.mark.parametrize(
    ("word", "words"),
    [
        ("k=4", "'k' is 4, but export fixed it to 3"),
        ("scale=0.25", "'scale' is 0.25, but export fixed it to 0.5"),
        ("flag=False", "'flag' is False, but export fixed it to True"),
        ("mode='max'", "'mode' is 'max', but export fixed it to 'sum'"),
    ],
)
def test_specialised_inputs_stay_fixed(everything, tmp_path, word, words):
    given = saved(tmp_path, x=torch.zeros(2, 3), odd=torch.zeros(7))
    refused(["run", everything.path, "-i", given, "-i", word], BAD_INPUT, words)


def test_a_derived_size_must_fit(everything, tmp_path):
    given = saved(tmp_path, x=torch.zeros(2, 3), odd=torch.zeros(6))
    refused(["run", everything.path, "-i", given], BAD_INPUT, "dimension 0 of input 'odd' is 6")


def test_bench_and_the_cache(classifier, tmp_path):
    def bench():
        line = "bench", classifier.path, "--runs", 3, "--json"
        return json.loads(portfire(*line, env={"PORTFIRE_CACHE_DIR": str(tmp_path)}).stdout)

    cold = bench()
    assert cold["runs"] == 3
    assert 0 < cold["min_ms"] <= cold["median_ms"] <= cold["max_ms"]
    assert cold["compile_s"] > 0
    steps = portfire("inspect", classifier.path, "--kernels").stdout
    assert steps.startswith(f"{cold['kernels']} kernels")
    assert 0 < cold["launches"] < steps.count(" groups of ")  # those of one size class
    assert cold["peak_device_bytes"] > cold["weight_bytes"] >= 4 * (20 * 8 + 8 * 12)
    assert (cold["from_cache"], bench()["from_cache"]) == (False, True)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert (bench()["from_cache"], bench()["from_cache"]) == (False, True)


def test_profile_and_trace(classifier, tmp_path):
    trace = tmp_path / "trace.json"
    table = portfire("bench", classifier.path, "--runs", 2, "--profile", "--trace", trace).stdout
    assert "GFLOP/s" in table
    assert "linear" in table
    events = json.loads(trace.read_text())["traceEvents"]
    assert all(event["ph"] == "X" and event["dur"] >= 0 for event in events)
    # Of two runs, the medians are means.
    fastest = sum(event["args"]["fastest_dur"] for event in events)
    assert 0 < fastest <= sum(event["dur"] + 0.001 for event in events)
    head = [e for e in events if any(node["module"] == "head" for node in e["args"]["nodes"])]
    assert max(event["args"]["flops"] for event in head) >= 2 * 3 * 8 * 12


def test_inspect(everything, classifier):
    facts = json.loads(portfire("inspect", everything.path, "--json").stdout)
    assert [row["name"] for row in facts["inputs"]] == ["x", "odd", "k", "scale", "flag", "mode"]
    (half,) = facts["sizes"]
    assert (half["min"], half["max"]) == (1, 9)
    assert facts["inputs"][1]["shape"] == [f"2*{half['name']} + 1"]
    assert [row["name"] for row in facts["state"] + facts["mutated_inputs"]] == ["total", "x"]
    assert "1 aten.linear.default" in portfire("inspect", classifier.path).stdout
    assert "aten.linear" not in portfire("inspect", classifier.path, "--passes=decompose").stdout
    assert (
        "aten.linear.default  in head" in portfire("inspect", classifier.path, "--kernels").stdout
    )
    assert "aten.linear.default " in portfire("inspect", "--ops").stdout


def test_an_archives_text_stays_text(hostile, tmp_path):
    for view in ("--graph", "--kernels", "--source", "--dot", "--json"):
        shown = portfire("inspect", hostile, view).stdout
        assert "<b>" in shown
        assert not {"\x1b", "\u202e"} & set(shown), view
    (linear,) = (node for node in json.loads(shown)["nodes"] if node["name"] == "linear")
    assert json.loads(linear["tag"]) == {"note": HOSTILE}
    table = portfire("bench", hostile, "--runs", 1, "--profile", "--trace", tmp_path / "t").stdout
    assert "\x1b" not in table
    events = json.loads((tmp_path / "t").read_text())["traceEvents"]
    assert linear["tag"] in {node["tag"] for event in events for node in event["args"]["nodes"]}


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_reads_the_drawing(hostile):
    drawing = portfire("inspect", hostile, "--dot").stdout
    done = subprocess.run(["dot", "-Tjson"], input=drawing, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    objects = json.loads(done.stdout)["objects"]
    clustered = [objects[i] for cluster in objects for i in cluster.get("nodes", [])]
    lines = [op["text"] for node in clustered for op in node["_ldraw_"] if "text" in op]
    assert "linear = aten.linear.default" in lines
    assert json.dumps({"note": HOSTILE}) in lines


def test_opt_shows_its_work(classifier, tmp_path):
    flags = "--passes", "decompose", "--stats", "--print-after", "decompose"
    kept = "--keep", "aten.linear", "--keep", "aten.softmax.int"
    done = portfire("opt", classifier.path, *flags, *kept, "-o", tmp_path / "out.pt2")
    assert "\ndecompose " in done.stdout
    assert done.stderr.count("# after") == 1
    targets = {str(node.target) for node in torch.export.load(tmp_path / "out.pt2").graph.nodes}
    assert {"aten.linear.default", "aten.softmax.int"} <= targets
    assert "decompose " in portfire("opt", "--list-passes").stdout


def test_diff_against_pytorch(classifier, tmp_path):
    values = tmp_path / "values.safetensors"
    record_values.main([str(classifier.path), "-o", str(values)])
    assert "all 5 values agree" in portfire("diff", classifier.path, "--against", values).stdout

    recorded = load_file(values)
    for key in ("value/linear", "value/softmax"):
        recorded[key][1, 2] += 1
    save_file(recorded, tmp_path / "changed")
    line = "diff", classifier.path, "--against", tmp_path / "changed"
    report = portfire(*line, status=MISMATCH).stdout
    for words in ("linear (aten.linear.default)", "module: head", "SQNR", "at [1, 2]"):
        assert words in report
    assert "source: test_commands.py:" in report
    refused([*line, "-i", saved(tmp_path, x=X, ids=IDS)], BAD_INPUT, "another input")


def test_diff_joins_versions_by_their_handles(classifier, tmp_path):
    program = torch.export.load(classifier.path)
    for handle, node in enumerate(n for n in program.graph.nodes if n.op == "call_function"):
        node.meta["custom"] = {"numeric_debug_handle": handle}
    torch.export.save(program, tmp_path / "tagged.pt2")
    record_values.main([str(tmp_path / "tagged.pt2"), "-o", str(tmp_path / "values")])
    portfire("opt", tmp_path / "tagged.pt2", "--passes", "decompose", "-o", tmp_path / "core.pt2")
    report = portfire("diff", tmp_path / "core.pt2", "--against", tmp_path / "values").stdout
    assert "all 5 values agree" in report
    refused(["diff", classifier.path, "--against", tmp_path / "values"], BAD_INPUT, "same archive")


def test_diff_of_passes_on_and_off(classifier):
    assert "all 5 values agree" in portfire("diff", classifier.path).stdout


def test_the_recorder_leaves_out_what_is_undefined():
    program = export(lambda x: (x + torch.rand(3), torch.empty(3).copy_(x), x * 2), torch.ones(3))
    recorded = record_values.record(program.exported, {"args_0": torch.ones(3)})
    assert set(recorded) == {"value/copy_", "value/mul", "input/args_0"}
