"""The rows of the operator table must say what PyTorch's own schemas say."""

import re

import torch

import operator_page
from harness import ROOT, portfire

ROW = re.compile(r'^[A-Z]+\(\w+, "aten\.([\w.]+)", "(.*)", ([\w |]+), \w+', re.MULTILINE)
ONLY_IN_OLDER_RELEASES = {"cholesky.default", "qr.default"}
ROWS = [
    (name, parameters.replace("\\", ""), set(flags.split(" | ")))
    for path in sorted((ROOT / "src/ops").glob("*.def"))
    for name, parameters, flags in ROW.findall(path.read_text())
    if name not in ONLY_IN_OLDER_RELEASES
]

# Decomposition stops at these too, as PyTorch's does.
ASSERTIONS = {"_assert_scalar.default", "_assert_async.msg"}
# These write to an argument; decomposed graphs hold their pure forms.
CORE_LEFT_OUT = {"atan2.out", "resize_.default"}


def overload(name):
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant)


def described(schema):
    return [
        (a.name, str(a.type), a.kwarg_only, a.has_default_value(), a.default_value)
        for a in schema.arguments
    ]


def test_parameters_are_pytorchs():
    assert len(ROWS) > 500
    wrong = [
        name
        for name, parameters, _ in ROWS
        if described(torch._C.parse_schema(f"row({parameters}) -> ()"))
        != described(overload(name)._schema)
    ]
    assert not wrong


def test_core_rows_are_core_aten():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    names = [name.removeprefix("aten::") + ("" if "." in name else ".default") for name in names]
    core = {name for name in names if torch.Tag.core in overload(name).tags}
    flagged = {name for name, _, flags in ROWS if "CORE" in flags}
    assert flagged - ASSERTIONS == core - CORE_LEFT_OUT


def test_lists_are_flagged():
    def returns_list(name):
        return [str(r.type) for r in overload(name)._schema.returns] == ["List[Tensor]"]

    assert not [name for name, _, flags in ROWS if returns_list(name) != ("RETURNS_LIST" in flags)]


def test_views_are_flagged():
    def is_view(name):
        schema = overload(name)._schema
        return not schema.is_mutable and any(r.alias_info for r in schema.returns)

    assert not [n for n, _, flags in ROWS if is_view(n) and not flags & {"VIEW", "MAYBE_VIEW"}]


def test_the_page_is_current():
    page = operator_page.current_page(portfire("inspect", "--ops").stdout)
    is_current = operator_page.PAGE.read_text() == page
    assert is_current, "run: build/portfire inspect --ops | python3 tools/operator_page.py"
