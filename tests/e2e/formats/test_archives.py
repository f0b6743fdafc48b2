"""What `portfire opt` reads and writes again, with PyTorch on both sides."""

import collections
import json
import math
import runpy
import shutil
import zipfile

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch._higher_order_ops import map as map_over
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.utils import _pytree as pytree

from harness import BAD_INPUT, ROOT, call_on_copies, compare, export, portfire, refused

FIXTURES = ROOT / "tests/fixtures/archives"
PASSES = ["none", "functionalize,decompose"]

Pair = collections.namedtuple("Pair", ["left", "right"])
pytree._register_namedtuple(Pair, serialized_type_name="test_archives.Pair")


def rewrite(path, passes, folder):
    portfire("opt", path, "--passes", passes, "-o", folder / "out.pt2")
    return folder / "out.pt2"


def numbered(result):
    return {f"output_{k}": leaf for k, leaf in enumerate(pytree.tree_leaves(result))}


@pytest.mark.parametrize("release", ["2.6", "2.8", "2.16"])
def test_each_container_layout(release, tmp_path):
    source = runpy.run_path(FIXTURES / "make.py")
    path = FIXTURES / f"torch-{release}.pt2"
    extra = {"note.txt": ""}
    loaded = torch.export.load(rewrite(path, PASSES[1], tmp_path), extra_files=extra)
    assert extra == {"note.txt": "kept"}
    args, kwargs = source["sample"](7)
    compare(numbered(loaded.module()(*args, **kwargs)), source["Model"]()(*args, **kwargs))

    portfire("run", path, "-o", tmp_path / "out.safetensors")
    args, kwargs = source["sample"](4)
    compare(load_file(tmp_path / "out.safetensors"), source["Model"]()(*args, **kwargs))


def test_an_archive_that_was_unzipped_and_zipped_again(tmp_path):
    with zipfile.ZipFile(FIXTURES / "torch-2.16.pt2") as original:
        original.extractall(tmp_path / "files/my model é")
    again = shutil.make_archive(tmp_path / "again", "zip", tmp_path / "files")
    from_again = rewrite(again, "none", tmp_path).read_bytes()
    assert from_again == rewrite(FIXTURES / "torch-2.16.pt2", "none", tmp_path).read_bytes()


def test_members_beyond_four_gibibytes(tmp_path):
    source, path = FIXTURES / "torch-2.16.pt2", tmp_path / "sparse.pt2"
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(path, "w") as sparse:
        for name in original.namelist():
            sparse.writestr(name, original.read(name))
            sparse.start_dir = max(sparse.start_dir, 2**32)  # leaves a hole in the file
    from_sparse = rewrite(path, "none", tmp_path).read_bytes()
    path.unlink()
    assert from_sparse == rewrite(source, "none", tmp_path).read_bytes()


def graphs(program):
    modules = program.graph_module.modules()
    return [module.graph for module in modules if isinstance(module, torch.fx.GraphModule)]


def tags(program, operator):
    nodes = [node for graph in graphs(program) for node in graph.nodes]
    return [json.dumps(node.meta.get("custom")) for node in nodes if operator in str(node.target)]


@pytest.mark.parametrize("passes", PASSES)
def test_tags_survive_saving_loading_and_export_again(passes, tmp_path):
    def model(x):
        return torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x.exp(),)).tanh()

    program = export(model, torch.randn(3))
    awkward = {"text": '"\\\n\0é😀\ud800*/', "numbers": [10**30, -0.0, math.nan], "none": None}
    wanted = {"aten.sin": awkward, "aten.exp": {"id": 1}, "aten.cos": {"id": [[], {}]}}
    program.exported.graph_module.meta["custom"] = awkward
    for graph in graphs(program.exported):
        for node in graph.nodes:
            if tag := wanted.get(str(node.target).removesuffix(".default")):
                node.meta["custom"] = tag
    torch.export.save(program.exported, program.path)

    loaded = program.opt(passes).exported
    assert json.dumps(loaded.graph_module.meta["custom"]) == json.dumps(awkward)
    torch.export.save(loaded, tmp_path / "saved.pt2")
    reloaded = torch.export.load(rewrite(tmp_path / "saved.pt2", "none", tmp_path))
    for result in (loaded, reloaded, torch.export.export(loaded.module(), program.sample)):
        for operator, tag in wanted.items():
            assert tags(result, operator) == [json.dumps(tag)]
        assert tags(result, "aten.tanh") == ["null"]
    (before,), (after,) = (
        p.graph.find_nodes(op="call_function", target=torch.ops.aten.exp.default)
        for p in (program.exported, loaded)
    )
    assert after.meta["stack_trace"] == before.meta["stack_trace"]
    assert after.meta["nn_module_stack"] == before.meta["nn_module_stack"]


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 4))
        self.tied = self.weight
        self.frozen = nn.Parameter(torch.randn(9)[2::2], requires_grad=False)
        self.register_buffer("total", torch.zeros(4))
        self.register_buffer("scratch", torch.ones(4), persistent=False)

    def forward(self, pair, table, factor, mode, *, shift):
        self.total.add_(pair.left.sum(0))
        shift.mul_(2)
        y = pair.left @ self.weight @ self.tied.t() * self.frozen + self.scratch + self.total
        if pair.left.shape[0] % 2 == 0 and mode == "even":
            y = y * factor + shift
        return {"y": y, "rest": [None, Pair(pair.right.sum() + table[3], 5)]}


def nested_sample(rows):
    pair = Pair(torch.randn(rows, 4), torch.randn(rows + 1))
    return (pair, {3: torch.randn(2)}, 0.1, "even"), {"shift": torch.randn(4)}


@pytest.mark.parametrize("passes", PASSES)
def test_structure_state_ranges_and_guards_survive(passes, tmp_path):
    model = Nested()
    rows = Dim.DYNAMIC(min=4, max=40)
    shapes = {"pair": Pair({0: rows}, {0: Dim.DYNAMIC}), "table": {3: None}}
    shapes |= dict.fromkeys(["factor", "mode", "shift"])
    original = torch.export.export(model, *nested_sample(6), dynamic_shapes=shapes)
    original.example_inputs = None
    torch.export.save(original, tmp_path / "in.pt2")
    loaded = torch.export.load(rewrite(tmp_path / "in.pt2", passes, tmp_path))

    assert loaded.call_spec == original.call_spec
    assert loaded.graph_signature.user_inputs == original.graph_signature.user_inputs
    assert repr(loaded.range_constraints) == repr(original.range_constraints)
    assert loaded._guards_code == original._guards_code != []
    assert loaded.state_dict.keys() == original.state_dict.keys()
    assert loaded.state_dict["tied"].data_ptr() == loaded.state_dict["weight"].data_ptr()
    assert [loaded.state_dict[name].requires_grad for name in ("tied", "frozen")] == [True, False]

    module = loaded.module()
    for rows in (4, 10):
        args, kwargs = nested_sample(rows)
        shift = kwargs["shift"].clone()
        got, want = module(*args, shift=shift), model(*args, **kwargs)
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(shift, kwargs["shift"])


def test_guards_and_ranges_are_enforced():
    def model(x, pair):
        return x.sum() + pair.right.sum() if pair.right.shape[1] % 3 == 0 else x

    def feed(rows, columns):
        return torch.randn(rows), Pair(torch.randn(1), torch.randn(2, columns))

    shapes = ({0: 2 * Dim("half", min=3, max=8) + 1}, Pair(None, {1: Dim.DYNAMIC}))
    program = export(model, *feed(9, 6), dynamic_shapes=shapes)
    for each in (program, program.opt("none")):
        each.check(feeds=[feed(7, 3), feed(17, 12)])
        each.refused(BAD_INPUT, "right.size()[1] % 3", feed=feed(9, 7))
        for rows in (5, 8, 19):
            each.refused(BAD_INPUT, "args_0", feed=feed(rows, 6))


def test_a_batch_of_one_is_accepted_as_pytorch_accepts_it():
    program = export(nn.Linear(3, 2), torch.randn(4, 3), dynamic_shapes=({0: Dim.AUTO},))
    program.opt("none", feeds=[(torch.randn(1, 3),)]).check(feeds=[(torch.randn(1, 3),)])


def sizes(x, count):
    n, picked, k = x.shape[0], x[x > 0], count.item()
    torch._check(k >= 0)
    torch._check(k <= 9)
    return {
        "joined": torch.cat([x, x[1:]]).t().reshape(-1)[::2] * n,
        "pooled": nn.functional.avg_pool1d(x.t(), 3, 2, ceil_mode=True),
        "chunk": x[: n // 2].flatten().roll(1) / math.sqrt(4) / (n / 3),
        "picked": picked.cumsum(0) + picked.shape[0],
        "filled": torch.full((k + 1, 2), 1.5) * x.sum().item(),
        "size": 2 * n + 1,
    }


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("passes", PASSES)
def test_symbolic_sizes_are_written_as_scalar_nodes(passes, decompose):
    feeds = [(torch.randn(rows, 3), torch.tensor(k)) for rows, k in ((8, 2), (13, 0))]
    program = export(sizes, *feeds[0], dynamic_shapes=({0: Dim.DYNAMIC}, None), decompose=decompose)
    program.opt(passes, feeds=feeds).opt("none", feeds=feeds)


def control_flow(x, w):
    def step(total, row):
        return total + row @ w, (total * row).clone()

    n = x.shape[0]
    with torch.no_grad():
        scaled = x * n
    return {
        "cond": torch.cond(n > 4, lambda t: t.reshape(-1) * n, lambda t: t.t().flatten(), (x,)),
        "while": while_loop(
            lambda i, t: i < 3, lambda i, t: (i + 1, t @ w), (torch.tensor(0), scaled)
        ),
        "scan": scan(step, torch.zeros(3), x),
        "map": map_over(lambda row, m: row @ m, x, w),
    }


@pytest.mark.parametrize("passes", PASSES)
def test_control_flow(passes):
    feeds = [(torch.randn(rows, 3), torch.randn(3, 3)) for rows in (6, 3)]
    program = export(control_flow, *feeds[0], dynamic_shapes=({0: Dim.DYNAMIC}, None))
    program.opt(passes, feeds=feeds).opt("none", feeds=feeds)


def test_autocast_rounds_where_eager_does(tmp_path):
    def model(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            low = nn.functional.linear(x @ w, w, w[0])
            normed = nn.functional.layer_norm(low, (8,), w[1], w[2])
            with torch.autocast("cpu", enabled=False):
                full = low.float() @ w
            loss = nn.functional.mse_loss(low, x)
            return low, normed, full, loss, low + x, low * w[0, 0], torch.cat([low, x])

    # Sums of small integers are exact once the thousandths are rounded away, and not otherwise.
    sample = [torch.randint(1, 3, (8, 8)) + 0.003 for _ in range(2)]
    program = export(model, *sample)
    loaded = torch.export.load(rewrite(program.path, "functionalize", tmp_path))
    got, want = loaded.module()(*sample), call_on_copies(program.module, sample)
    torch.testing.assert_close(got, want, rtol=0, atol=0)
    program.check()


def test_views_that_pytorch_could_not_take_in_place():
    def model(x):
        y = x.t() + 1
        return y.reshape(-1), x[1:].as_strided((2, 2), (1, 3)), y.as_strided((3,), (2,), 1)

    export(model, torch.randn(3, 4)).opt("functionalize,decompose").check()


def test_folded_constants_are_stored():
    model = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3))
    model[1].running_mean.normal_()
    rewritten = export(model, torch.randn(1, 2, 4, 4)).opt()
    assert rewritten.exported.constants
    assert not any("batch_norm" in name for name in rewritten.operators())


def test_a_size_that_pytorch_finds_only_when_it_runs():
    export(lambda x: torch.combinations(x, 2), torch.randn(4)).opt("none")


class Keywords(nn.Module):
    def forward(self, x, count, **rest):
        assert x.shape[0] % 2 == 0
        assert count % 3 == 0
        assert rest["more"][1].shape[0] % 5 == 0
        return x.sum() * count + rest["more"][1].sum()


@pytest.mark.parametrize("strict", [False, True])
def test_guards_on_ints_and_keyword_arguments(strict, tmp_path):
    sample = (torch.ones(4), 3), {"more": [torch.ones(1), torch.ones(5)]}
    shapes = {"x": {0: Dim.DYNAMIC}, "count": Dim.DYNAMIC}
    shapes["rest"] = {"more": [None, {0: Dim.DYNAMIC}]}
    program = torch.export.export(Keywords(), *sample, dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, tmp_path / "in.pt2")
    path = rewrite(tmp_path / "in.pt2", "none", tmp_path)
    module = torch.export.load(path).module(check_guards=False)  # it cannot check those on **rest
    assert module(torch.ones(2), 6, more=sample[1]["more"]) == 17
    portfire("run", path, "-o", tmp_path / "out.safetensors")
    assert load_file(tmp_path / "out.safetensors")["output_0"] == 17
    for rows, count, more, words in ((3, 3, 5, "% 2"), (2, 4, 5, "% 3"), (2, 3, 6, "% 5")):
        feed = torch.ones(rows), torch.tensor(count), torch.ones(1), torch.ones(more)
        names = program.graph_signature.user_inputs
        save_file(dict(zip(names, feed, strict=True)), tmp_path / "in.safetensors")
        refused(["run", path, "-i", tmp_path / "in.safetensors"], BAD_INPUT, words)
