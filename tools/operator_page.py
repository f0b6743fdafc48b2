#!/usr/bin/env python3
"""Rewrites the table at the end of docs/reference/operators.md.

build/portfire inspect --ops | python3 tools/operator_page.py
"""

import sys
from collections import defaultdict
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/reference/operators.md"
MARK = "<!-- tools/operator_page.py writes the rest. -->\n"

Overloads = dict[str, list[str]]


def group_and_name(operator: str, is_core: bool) -> tuple[str, str]:
    space, _, name = operator.partition(".")
    if space == "aten":
        return ("Core ATen" if is_core else f"ATen: {name.lstrip('_')[0]}"), name
    if space == "higher_order":
        return "Regions and control flow", name
    if space in ("quantized_decomposed", "torchao"):
        return "Quantisation: " + ("torchao" if space == "torchao" else "PT2E"), name
    if space == "torchvision":
        return "torchvision", name
    if space.startswith("_c10d_functional"):
        return "Collectives", name
    return "Sizes and numbers", name


def entry(name: str, overloads: list[str]) -> str:
    if overloads in ([""], ["default"]):
        return f"`{name}`"
    return f"`{name}` ({', '.join(overloads)})"


def table(listing: str) -> str:
    groups: dict[str, Overloads] = defaultdict(lambda: defaultdict(list))
    lines = listing.splitlines()
    for line in lines:
        operator, core = line.split()[:2]
        group, full_name = group_and_name(operator, core == "core")
        name, _, overload = full_name.partition(".")
        if overload not in groups[group][name]:  # a collective's autograd form has its name
            groups[group][name].append(overload)
    rows = [
        f"| {group} | {', '.join(entry(*item) for item in sorted(groups[group].items()))} |\n"
        for group in sorted(groups, key=lambda group: (group.startswith("ATen"), group))
    ]
    return f"\n| Group | Operators: {len(lines)} overloads in all |\n|---|---|\n{''.join(rows)}"


def current_page(listing: str) -> str:
    """What the page should say, given the output of `portfire inspect --ops`."""
    return PAGE.read_text().partition(MARK)[0] + MARK + table(listing)


if __name__ == "__main__":
    PAGE.write_text(current_page(sys.stdin.read()))
