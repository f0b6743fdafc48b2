"""The table and the chart of a results.json."""

import re
import statistics
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path
from typing import Any

Json = dict[str, Any]

COLUMNS, PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, LINE, MARGIN = 2, 400, 100, 210, 17, 20
# The chart brings its own paper, so it reads the same on a light page and on a dark one.
PAPER, INK, FAINT, OURS, THEIRS, LOSS = (
    "#fff",
    "#1f2328",
    "#59636e",
    "#0969da",
    "#afb8c1",
    "#bc4c00",
)


def rounded(number: float) -> str:
    return f"{number:.3g}" if number < 100 else f"{number:.0f}"


def cell(result: Json, key: str = "ms") -> str:
    return rounded(result[key]) if key in result else str(result.get("verdict", ""))


def times(row: Json) -> dict[str, float]:
    return {name: result["ms"] for name, result in row["results"].items() if "ms" in result}


def speed_up(row: Json) -> float | None:
    """The fastest peer's time over Portfire's."""
    theirs = times(row)
    ours = theirs.pop("portfire", None)
    return min(theirs.values()) / ours if ours and theirs else None


def markdown(head: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |\n" for cells in (head, *rows)]
    return "".join([lines[0], "|---" * len(head) + "|\n", *lines[1:]])


def time_rows(results: Json) -> Iterator[list[str]]:
    ratios = []
    for row in results["models"].values():
        least = min(times(row).values(), default=0)
        cells = [
            f"**{cell(result)}**" if result.get("ms") == least else cell(result)
            for result in row["results"].values()
        ]
        ratios.append(ratio := speed_up(row))
        yield [row["title"], row["input"], *cells, f"{ratio:.2f}" if ratio else "none"]
    # A mean of only the models that Portfire ran would flatter it.
    if all(ratios):
        mean = statistics.geometric_mean(filter(None, ratios))
        yield ["Geometric mean", "", *[""] * len(results["titles"]), f"{mean:.2f}"]


def reasons(results: Json) -> str:
    failed = defaultdict(list)
    for row in results["models"].values():
        for name, result in row["results"].items():
            if "reason" in result:
                failed[results["titles"][name], result["reason"]].append(row["title"])
    return "".join(f"- {who} on {'; '.join(on)}: {why}.\n" for (who, why), on in failed.items())


def table(results: Json) -> str:
    titles, rows = list(results["titles"].values()), results["models"].values()
    packages = ", ".join(" ".join(pair) for pair in results["versions"].items())
    legend = (
        f"Milliseconds in {results['dtype']}, with the fastest in bold. The speed-up is the fastest"
        f" peer's time over Portfire's. Portfire ran on `{results['device']}` and PyTorch on"
        f" `{results['torch_device']}`, with {results['cores']} cores. The peers are {packages}."
    )
    parts = [
        markdown(["Model", "Input", *titles, "Speed-up"], time_rows(results)),
        textwrap.fill(legend, 100, break_on_hyphens=False) + "\n",
        reasons(results),
    ]
    if any("first_answer_s" in each for row in rows for each in row["results"].values()):
        first = [
            [row["title"], *(cell(each, "first_answer_s") for each in row["results"].values())]
            for row in rows
        ]
        parts += ["Seconds to the first answer, from empty caches:\n"]
        parts += [markdown(["Model", *titles], first)]
    return "\n".join(filter(None, parts))


def text(x: float, y: float, words: str, colour: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}" {more}>{escape(words)}</text>'


def panel(row: Json, titles: dict[str, str], x: int, y: int) -> Iterator[str]:
    ratio, least = speed_up(row), min(times(row).values(), default=0)
    colour = OURS if ratio and ratio >= 1 else LOSS
    yield text(x, y, row["title"], INK, 'font-weight="bold"')
    if ratio:
        standing = f"{ratio:.2f}x the fastest peer" + ("" if ratio >= 1 else ": behind")
        yield text(x + PANEL_WIDTH - 30, y, standing, colour, 'text-anchor="end"')
    for line, (name, result) in enumerate(row["results"].items(), start=1):
        ours, base = name == "portfire", y + 4 + LINE * line
        yield text(x, base, titles[name], INK if ours else FAINT)
        length = BAR_WIDTH * least / result["ms"] if "ms" in result else 0
        yield (
            f'<rect x="{x + LABEL_WIDTH}" y="{base - 10}" width="{length:.1f}" height="12"'
            f' fill="{colour if ours else THEIRS}"/>'
        )
        figure = cell(result) + (" ms" if length else "")
        yield text(x + LABEL_WIDTH + length + 5, base, figure, INK if ours else FAINT)


def chart(results: Json) -> str:
    rows = list(results["models"].values())
    panel_height, top = LINE * len(results["titles"]) + 40, MARGIN + 45
    width = COLUMNS * PANEL_WIDTH + MARGIN
    height = top + -(-len(rows) // COLUMNS) * panel_height - 15
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" rx="8" fill="{PAPER}"/>',
        text(MARGIN, MARGIN + 12, "Runs per second: longer is faster", INK, 'font-size="15"'),
    ]
    for index, row in enumerate(rows):
        down, across = divmod(index, COLUMNS)
        x, y = MARGIN + across * PANEL_WIDTH, top + down * panel_height
        parts += panel(row, results["titles"], x, y)
    return "\n".join([*parts, "</svg>\n"])


def rewrite(page: Path, script: str, contents: str, flag: str = "") -> None:
    """Replaces what a page holds between a script's two marks."""
    begin, end = f"<!-- bench/{script}.py{flag} writes from here -->\n", "<!-- to here -->"
    pattern = re.compile(f"{re.escape(begin)}.*?{end}", re.DOTALL)
    new, count = pattern.subn(lambda _: f"{begin}\n{contents}\n{end}", page.read_text())
    if count != 1:
        sys.exit(f"{page} must hold {begin.strip()} once, and {end} after it")
    page.write_text(new)
