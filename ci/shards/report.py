"""A shard's results, as JUnit XML."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from .model import Name, Outcome, Result, SetupError

# flakyFailure is Maven Surefire's extension, which most readers of JUnit know.
TAGS = {
    Outcome.FAILED: "failure",
    Outcome.SKIPPED: "skipped",
    Outcome.FLAKY: "flakyFailure",
    Outcome.UNFINISHED: "error",
}
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass
class Report:
    config: str
    shard: int
    count: int
    # Of how all the config's tests were dealt. Shards that agree on it are disjoint and complete.
    digest: str
    results: dict[Name, Result]

    @property
    def title(self) -> str:
        return f"{self.config}-{self.shard}-of-{self.count}"


def suite_element(report: Report) -> Element:
    counts = Counter(result.outcome for result in report.results.values())
    suite = Element(
        "testsuite",
        name=report.title,
        tests=str(len(report.results)),
        failures=str(counts[Outcome.FAILED]),
        errors=str(counts[Outcome.UNFINISHED]),
        skipped=str(counts[Outcome.SKIPPED]),
        time=f"{sum(result.seconds for result in report.results.values()):.3f}",
    )
    properties = SubElement(suite, "properties")
    for key in "config", "shard", "count", "digest":
        SubElement(properties, "property", name=key, value=str(getattr(report, key)))
    for name, result in sorted(report.results.items()):
        time = f"{result.seconds:.3f}"
        case = SubElement(suite, "testcase", classname=name.suite, name=name.test, time=time)
        if result.outcome in TAGS:
            text = NOT_IN_XML.sub("?", result.text)
            message = text if result.outcome is Outcome.SKIPPED else result.outcome.value
            SubElement(case, TAGS[result.outcome], message=message).text = text
    return suite


def write_reports(path: Path, reports: list[Report]) -> None:
    root = Element("testsuites")
    root.extend([suite_element(report) for report in reports])
    ElementTree.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    ElementTree.ElementTree(root).write(draft, encoding="utf-8", xml_declaration=True)
    draft.replace(path)


def result_of(case: Element) -> Result:
    seconds = float(case.attrib["time"])
    for outcome, tag in TAGS.items():
        if (child := case.find(tag)) is not None:
            return Result(outcome, seconds, child.text or "")
    return Result(Outcome.PASSED, seconds)


def read_report(path: Path) -> Report:
    try:
        root = ElementTree.parse(path)
        facts = {entry.attrib["name"]: entry.attrib["value"] for entry in root.iter("property")}
        results = {
            Name(case.attrib["classname"], case.attrib["name"]): result_of(case)
            for case in root.iter("testcase")
        }
        shard, count = int(facts["shard"]), int(facts["count"])
        return Report(facts["config"], shard, count, facts["digest"], results)
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise SetupError(f"{path} is not a shard's report: {error!r}") from error


def read_reports(folder: Path) -> list[Report]:
    return [read_report(path) for path in sorted(folder.rglob("*-of-*.xml"))]
