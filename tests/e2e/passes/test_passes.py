"""What each pass promises. PyTorch loads and runs every result."""

import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from harness import BAD_INPUT, UNSUPPORTED, USAGE, difference, export, new_folder, portfire, refused

x = torch.randn


def count(program, word):
    return sum(n for name, n in program.operators().items() if name.split(".")[1:2] == [word])


def calls(graph):
    """PyTorch gives each getitem its producer's tag, so they are left out."""
    return [n for n in graph.nodes if n.op == "call_function" and "getitem" not in str(n.target)]


def tagged(program, tag=lambda node: {"of": node.name}):
    """The same program, with a tag on the graph and on each node, in subgraphs too."""
    program.exported.graph_module.meta["custom"] = {"graph": [1, None, "é"]}
    for module in program.exported.graph_module.modules():
        for node in calls(module.graph):
            if custom := tag(node):
                node.meta["custom"] = custom
    path = new_folder() / "model.pt2"
    torch.export.save(program.exported, path)
    return replace(program, path=path)


def tags(graph):
    return [(str(node.target).split(".")[-2:][0], node.meta.get("custom")) for node in calls(graph)]


def merged(*names):
    return {"portfire.merged": [{"of": name} for name in names]}


def writes(a, half):
    out = {}
    b = a * 1
    b.view(torch.int32)[1].bitwise_and_(0x7FFFFFFF)
    out["through another dtype"] = b
    b = a.t() * 1
    b[1:].as_strided((2, 2), (1, 3), 2).mul_(2)
    out["storage of a transposed tensor"] = b
    out["offset taken from the view"] = (a * 1)[1:].as_strided((2, 2), (1, 2))
    b = (a * 1)[:, None]
    b.squeeze_(1).t_()[0].neg_()
    out["in-place views"] = b
    out["dtype stays"] = (half * 1).add_(a[0] / 3)
    b = a * 1
    b.t().reshape(-1).zero_()
    b.t().contiguous().zero_()
    b.to(torch.float64).zero_()
    b.reshape(-1)[::5].zero_()
    b.contiguous().to(torch.float32)[0].add_(1)
    F.dropout(b, 0.5, training=False)[1].pow_(2)
    out["only true views are written"] = b
    row = a[0] * 1
    grid = torch.meshgrid(row, row, indexing="ij")[0]
    grid.reshape(-1).zero_()
    row.add_(1)
    out["views in a list"] = grid * 1
    b = a * 1
    torch.einsum("ij->j", b[:1]).zero_()
    torch.cartesian_prod(b[1]).zero_()
    for shape in [(4, 1, 2, 3), (4, 6, 1, 1), (24, 1, 1, 1)]:
        b.view(shape).to(memory_format=torch.channels_last).zero_()
        b.view(shape).contiguous(memory_format=torch.channels_last).add_(1)
    out["copies that look like views, and the reverse"] = b
    b = a[:, :4] * 1
    b.fill_diagonal_(7)
    with torch.no_grad():
        b[0].sub_(1)
    out["no functional form, and a region"] = b
    return out


@pytest.mark.parametrize("passes", ["functionalize", None])
def test_writes_become_values(passes):
    result = export(writes, x(4, 6), x(6).half()).opt(passes)
    assert not [name for name in result.operators() if "_." in name or "wrap_with" in name]


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        for name in ("mean", "var", "own_mean", "own_var", "left", "right"):
            self.register_buffer(name, torch.rand(3))

    def forward(self, a, b):
        old = torch.cat([self.left])
        self.left.copy_(self.right)
        self.right.copy_(old)
        b[1:].mul_(2)
        y = F.batch_norm(a, self.mean, self.var, training=True, momentum=0.3)
        return old, y, F.instance_norm(a, self.own_mean, self.own_var) + self.mean[:, None]


def test_buffers_and_inputs_are_updated():
    program = export(Stateful(), x(4, 3, 5), x(3))
    sides = [copy.deepcopy(program.module), program.opt().exported.module()]
    feeds = [copy.deepcopy(program.sample) for _ in sides]
    for _ in range(2):
        want, got = (
            [*module(*feed), *feed, *(buffer for _, buffer in sorted(module.named_buffers()))]
            for module, feed in zip(sides, feeds, strict=True)
        )
        assert [difference(*pair) for pair in zip(got, want, strict=True)] == [None] * 11


def test_storage_outside_the_graph_is_refused():
    class Gaps(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("odd", x(8)[::2])

        def forward(self, a):
            return a + self.odd.as_strided((2,), (1,))

    path = new_folder() / "model.pt2"
    torch.export.save(torch.export.export(Gaps(), (x(2),)), path)
    refused(["opt", path, "-o", path.with_name("out.pt2")], UNSUPPORTED, "odd", "clone")


def test_a_write_reaches_a_buffer_that_overlaps():
    class Halves(nn.Module):
        def __init__(self, start):
            super().__init__()
            whole = x(6)
            self.register_buffer("front", whole[:2])
            self.register_buffer("back", whole[start : start + 4])

        def forward(self, a):
            self.front.add_(1)
            return a * self.back

    export(Halves(2), x(4)).opt()
    export(Halves(1), x(4)).check()


def test_a_cat_that_comes_out_channels_last_can_be_viewed():
    def program(a, b):
        return torch.cat([a.sin(), b.sin()], 1).flatten(1)

    export(program, *(x(2, 3, 4, 1).permute(0, 3, 1, 2) for _ in range(2))).opt()
    channels = [x(2, 3, 1, 1).to(memory_format=torch.channels_last) for _ in range(2)]
    export(lambda *t: torch.cat([p.sum(0, keepdim=True) for p in t], 2).flatten(), *channels).opt()


def test_a_copy_that_is_a_view_at_size_one_is_refused_only_where_that_shows():
    def program(a, b, c):
        a, b, c = a * 1, b * 1, c * 1
        a.t().contiguous().add_(5)
        b.transpose(1, 2).reshape(-1).add_(5)  # a copy at any batch size
        return a, b, c.t().contiguous().add_(5)  # nothing reads c again

    shapes = [{0: Dim(name, min=1)} for name in "abc"]
    exported = export(program, x(3, 4), x(5, 2, 2), x(6, 4), dynamic_shapes=shapes)
    exported.check(feeds=[(x(2, 4), x(1, 2, 2), x(1, 4))])
    exported.refused(BAD_INPUT, "contiguous", "clone", feed=(x(1, 4), x(2, 2, 2), x(2, 4)))


def cancelling(a):
    """Every split and join in here can go."""
    parts, rows = a.split(2, 1), a.unbind(0)
    return {
        "one section": a.split(6, 1)[0] + 1,
        "cat": torch.cat(a.split([1, 0, 5], -2), 1) + 1,
        "cat in another dimension": torch.cat(parts, 0),
        "stack": torch.stack(parts, -1),
        "run": torch.cat(parts[1:], 1),
        "unbind, stack": torch.stack(rows, 2),
        "unbind, cat": torch.cat(rows[1:], 1),
        "reshapes": torch.stack([part.reshape(5, 8) for part in parts], 1),
        "selects": torch.cat([a.select(2, i).unsqueeze(2) for i in range(5)], 2) + 1,
        "cat, split": torch.cat([a, a.int()], 2).split(5, 2)[1],
    }


def test_splits_and_joins_cancel():
    result = export(cancelling, x(4, 6, 5) * 9).opt("split-cat")
    assert [count(result, word) for word in ("split", "unbind", "cat", "stack")] == [0] * 4


def test_squeezed_sections_become_an_unbind():
    result = export(lambda a: [p.squeeze(1).sin() for p in a.split(1, 1)], x(2, 3)).opt("split-cat")
    assert tags(result.exported.graph) == [("unbind", None)] + [("sin", None)] * 3


def test_splits_merge_with_symbolic_sizes():
    def nested(a, b):
        n = a.shape[0]
        left, right = torch.cat([a, b, a]).sin().split([n + 3, n])
        first, _, last = left.split([n, 1, 2], -2)
        return last * 2, first, first + right, torch.cat([a, b]).split([n, 3])[1].cos()

    feeds = [(x(n, 2), x(3, 2)) for n in (5, 2, 9)]
    program = export(nested, *feeds[0], dynamic_shapes=({0: Dim("n", min=2)}, None))
    result = program.opt("split-cat", feeds)
    assert (count(result, "split_with_sizes"), count(result, "cat")) == (1, 1)


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(4) for _ in range(5))
        self.towers = nn.ModuleList(nn.Linear(4, 3) for _ in range(5))
        self.heads = nn.ModuleList(nn.Linear(15, n, bias=n != 2) for n in (1, 2, 3))
        for parameter in self.norms.parameters():
            nn.init.normal_(parameter)

    def forward(self, a):
        parts = zip(a.split(4, -1), self.norms, self.towers, strict=True)
        joined = torch.cat([tower(norm(part)).tanh() for part, norm, tower in parts], -1)
        return [head(joined) for head in self.heads]


def test_towers_are_batched_and_their_weights_folded():
    feeds = [(x(n, 2, 20),) for n in (3, 7)]
    program = export(Towers(), *feeds[0], dynamic_shapes=({0: Dim("n")},))
    result = program.opt(None, feeds)
    words = ("native_layer_norm", "bmm", "tanh", "addmm", "cat", "split_with_sizes")
    assert [count(result, word) for word in words] == [1, 1, 1, 1, 0, 0]


def test_half_towers_are_batched_and_their_norms_rounded_once():
    towers, a = Towers().half(), x(3, 20).half()
    result = export(towers, a).opt()
    assert [count(result, word) for word in ("native_layer_norm", "bmm", "tanh")] == [1, 1, 1]
    made = {str(node.target): node.meta.get("val") for node in result.exported.graph.nodes}
    assert made["aten.native_layer_norm.default"][0].dtype == torch.float32


def test_batches_keep_dtypes_and_random_draws_apart():
    def program(*parts):
        return [p.tanh() for p in parts], [(p + torch.rand(3) * 0).sin() for p in parts[:5]]

    result = export(program, *x(5, 3), *x(5, 3).double()).opt("batch-fusion")
    assert [count(result, word) for word in ("tanh", "rand", "sin")] == [2, 5, 5]


class Foldable(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(4, 6, 1, groups=2, bias=False), nn.BatchNorm2d(6)),
            *(nn.ConvTranspose2d(6, 2, 2), nn.BatchNorm2d(2, affine=False), nn.Flatten()),
            *(nn.Linear(18, 3), nn.BatchNorm1d(3)),
        )
        self.w = nn.Parameter(x(6, 5).t())
        self.register_buffer("packed", torch.randint(-9, 9, (64, 64), dtype=torch.int8))
        for tensor in self.layers.state_dict().values():
            tensor.copy_(torch.rand(tensor.shape) + 0.5)

    def forward(self, a):
        w, one = self.w, a[0, 0, 0, 0]
        constants = [
            w / (w * w).sum(0, keepdim=True).sqrt(),
            F.pad(w[1::2].flip(1), (1, 2), value=3.0),
            torch.cat([w.reshape(3, 10), w.t().reshape(3, 10).double()]).exp(),
            (w[:, :1].expand(5, 4) - 2).half(),
        ]
        return self.layers(a), [c * one for c in constants], self.packed.float() * one


def test_weights_are_folded_but_never_grown():
    result = export(Foldable(), x(2, 4, 2, 2)).opt()
    gone = ("batch_norm", "sqrt", "sum", "flip", "pad", "cat", "exp", "sub")
    assert not [name for name in result.operators() if any(word in name for word in gone)]
    assert result.exported.state_dict["packed"].dtype == torch.int8


def test_inner_signatures_last_as_long_as_their_values():
    layers = nn.Sequential(nn.Linear(2, 3), nn.SiLU(), nn.Dropout(), nn.Tanh()).eval()
    a, path = x(4, 2), new_folder() / "model.pt2"
    exported = torch.export.export(layers, (a,), preserve_module_call_signature=("0", "1", "2"))
    torch.export.save(exported, path)
    for passes, kept in [("none", ["0", "1", "2"]), ("drop-identities,decompose", ["0", "1"])]:
        portfire("opt", path, "--passes", passes, "-o", path.with_name("out.pt2"))
        result = torch.export.load(path.with_name("out.pt2"))
        assert [call.fqn for call in result.module_call_graph[1:] if call.signature] == kept
        inner = torch.export.unflatten(result).get_submodule("1")
        assert difference(inner(a.new_ones(4, 3)), F.silu(a.new_ones(4, 3))) is None


def test_the_drawing_shows_nodes_of_subgraphs_in_their_kernels():
    def program(a):
        with torch.no_grad():
            a = a.sin()
        return a.sum(0)

    drawing = portfire("inspect", export(program, x(3, 4)).path, "--dot").stdout.splitlines()
    (inner,) = (line.split()[0] for line in drawing if "aten.sin" in line)
    assert any("cluster" in line and f" {inner};" in line for line in drawing)


def test_named_operators_stay_whole():
    program = export(nn.Sequential(nn.Linear(2, 2), nn.SiLU()), x(3, 2))
    out = program.path.with_name("kept.pt2")
    portfire("opt", program.path, "--passes", "decompose", "--keep", "aten.linear", "-o", out)
    names = [name for name, _ in tags(torch.export.load(out).graph)]
    assert names[0] == "linear"
    assert "silu" not in names
    refused(["opt", program.path, "--keep", "aten.lin", "-o", out], USAGE, "aten.lin")
    refused(["opt", program.path, "--passes", "spilt-cat", "-o", out], USAGE, "split-cat")


def test_expansions_have_their_operators_tag_and_no_other_node_has():
    def program(a, w):
        branch = torch.cond(a.sum() > 0, lambda t: F.silu(t), lambda t: t.cos(), (a,))
        return F.linear(branch, w, w[0]).sin()

    odd = {"text": 'a "quoted" ] , {', "deep": [{"n": 2**70}, 1.5]}
    wanted = {"linear": odd, "silu": {"inner": True}}
    source = tagged(export(program, x(2, 3, 4), x(4, 4)), lambda node: wanted.get(node.name))
    result = source.opt("functionalize,decompose").exported
    assert result.graph_module.meta["custom"] == {"graph": [1, None, "é"]}
    found = tags(result.graph)
    steps = ("permute", "clone", "view", "addmm")
    assert ("addmm", odd) in found
    assert all(tag == (odd if name in steps else None) for name, tag in found)
    inner = tags(result.graph_module.true_graph_0.graph)
    assert len(inner) > 1
    assert all(tag == {"inner": True} for _, tag in inner)
    assert tags(result.graph_module.false_graph_0.graph) == [("cos", None)]


def test_a_node_that_stands_for_several_has_all_their_tags():
    def program(a, b):
        left, right = a.split(2)
        first, second = left.split(1)
        inside = torch.cat([b, b.cos()])[1:2]
        return first.exp(), second.neg(), right.sin(), right.sin(), inside.abs()

    result = tagged(export(program, x(4), x(3))).opt("split-cat,cse")
    assert tags(result.exported.graph) == [
        ("split_with_sizes", merged("split", "split_1")),
        ("slice", merged("cat", "slice_1")),
        ("exp", {"of": "exp"}),
        ("neg", {"of": "neg"}),
        ("sin", merged("sin", "sin_1")),
        ("abs", {"of": "abs_1"}),
    ]


def test_the_tags_of_a_large_batch_take_linear_space():
    program = tagged(export(lambda *parts: [p.tanh() for p in parts], *(x(3) for _ in range(40))))
    found = tags(program.opt("batch-fusion,decompose").exported.graph)
    whole = [name for name, tag in found if tag and len(tag.get("portfire.merged", ())) == 40]
    assert "tanh" in whole
    assert len(whole) <= 16 + 2


def test_a_batch_has_all_tags_and_each_result_its_own():
    result = tagged(export(lambda a: [p.tanh() for p in a.unbind()], x(2, 3))).opt("batch-fusion")
    assert tags(result.exported.graph) == [
        ("tanh", merged("tanh", "tanh_1")),
        ("select", {"of": "tanh"}),
        ("select", {"of": "tanh_1"}),
    ]
