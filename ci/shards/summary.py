"""Judges a run by its shards' reports, and by those of its base commit."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from .model import Name, Outcome, Result
from .report import Report

NEW, UNFINISHED, KNOWN, FLAKY, SKIPPED = HEADINGS = (
    "New failures",
    "Did not finish",
    "Failures already on the base commit",
    "Flaky: failed, then passed",
    "Skipped",
)
LAST_LINES = 60


def gaps(reports: Sequence[Report], configs: Sequence[str]) -> Iterator[str]:
    """Says why these reports do not cover every test of the configs exactly once."""
    for config in configs:
        shards = [report for report in reports if report.config == config]
        if not shards:
            yield f"{config}: no shard has a report"
        elif len({(report.count, report.digest) for report in shards}) > 1:
            titles = ", ".join(report.title for report in shards)
            yield f"{config}: {titles} did not split the same tests in the same way"
        else:
            seen, count = Counter(report.shard for report in shards), shards[0].count
            for shard in range(1, count + 1):
                if seen[shard] != 1:
                    yield f"{config}: shard {shard} of {count} has {seen[shard] or 'no'} reports"


def merged(reports: Sequence[Report]) -> dict[Name, Result]:
    return {name: result for report in reports for name, result in report.results.items()}


def heading_of(result: Result, on_base: Result | None) -> str | None:
    if result.outcome is Outcome.FAILED:
        return KNOWN if on_base and on_base.outcome is Outcome.FAILED else NEW
    others = {Outcome.UNFINISHED: UNFINISHED, Outcome.FLAKY: FLAKY, Outcome.SKIPPED: SKIPPED}
    return others.get(result.outcome)


def entry(name: Name, result: Result, heading: str) -> str:
    if heading in (NEW, FLAKY):
        ending = "\n".join(result.text.splitlines()[-LAST_LINES:])
        return f"  {name}\n{textwrap.indent(ending, ' ' * 6)}"
    return f"  {name}: {result.text}" if heading == SKIPPED else f"  {name}"


def table(reports: Sequence[Report]) -> Iterator[str]:
    yield f"{'':22}" + "".join(f"{outcome.value:>11}" for outcome in Outcome) + "    seconds"
    for report in reports:
        counts = Counter(result.outcome for result in report.results.values())
        seconds = sum(result.seconds for result in report.results.values())
        cells = "".join(f"{counts[outcome]:11}" for outcome in Outcome)
        yield f"{report.title:22}{cells}{seconds:11.0f}"


def summarise(
    reports: Sequence[Report], base: Sequence[Report] = (), missing: Sequence[str] = ()
) -> bool:
    """Prints the summary, and says whether the run is good."""
    results, base_results = merged(reports), merged(base)
    sections: dict[str, list[str]] = {heading: [] for heading in HEADINGS}
    for name, result in sorted(results.items()):
        if heading := heading_of(result, base_results.get(name)):
            sections[heading].append(entry(name, result, heading))
    sections["Missing"] = [f"  {gap}" for gap in missing]
    for heading, entries in sections.items():
        if entries:
            print(f"{heading} ({len(entries)})", *entries, "", sep="\n")
    print(*table(reports), sep="\n")

    counts = Counter(result.outcome for result in results.values())
    failed = counts[Outcome.FAILED] + counts[Outcome.UNFINISHED]
    print(f"{counts[Outcome.PASSED]} passed, {failed} failed, {counts[Outcome.SKIPPED]} skipped")
    return not (sections[NEW] or sections[UNFINISHED] or missing)
