"""What ci/test, ci/summary and ci/record-durations call, with the project as current folder."""

import argparse
import os
import sys
from pathlib import Path

from .model import CONFIGS, Outcome, SetupError
from .report import read_reports, write_reports
from .shard import choose_shard, run_shard, suites_of, tests_of
from .split import read_durations, write_durations
from .summary import gaps, merged, summarise

DURATIONS = Path("ci/durations.tsv")


def test(options: argparse.Namespace) -> bool:
    suites = suites_of(options.config, Path.cwd())
    names = tests_of(options.config, suites, full=options.tier == "full")
    durations = read_durations(DURATIONS)
    report = choose_shard(options.config, options.shard, options.count, names, durations)
    run_shard(report, suites, options.jobs, options.reports)
    return summarise([report])


def summary(options: argparse.Namespace) -> bool:
    reports = read_reports(options.reports)
    base = read_reports(options.base) if options.base else []
    if options.base and not base:
        print(f"{options.base} has no reports, so every failure counts as new.\n")
    write_reports(options.reports / "junit.xml", reports)
    return summarise(reports, base, list(gaps(reports, options.configs)))


def record_durations(options: argparse.Namespace) -> bool:
    results = merged(read_reports(options.reports))
    if not results:
        raise SetupError(f"{options.reports} has no reports; `make test` writes them")
    durations = read_durations(DURATIONS)
    if options.prune:
        durations = {name: seconds for name, seconds in durations.items() if name in results}
    for name, result in results.items():
        if result.outcome in (Outcome.PASSED, Outcome.FLAKY):
            durations[name] = result.seconds
    write_durations(DURATIONS, durations)
    return True


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers(required=True)

    def command(name: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, prog=f"ci/{name}")
        reports = Path(os.environ.get("REPORTS") or "build/reports")
        added.add_argument("--reports", type=Path, default=reports, help="the JUnit files' folder")
        return added

    one = command("test")
    one.add_argument("config", choices=CONFIGS)
    one.add_argument("shard", type=int)
    one.add_argument("count", type=int)
    one.add_argument("--tier", choices=["quick", "full"], default="quick")
    one.add_argument("--jobs", type=int, default=1)
    one.set_defaults(run=test)

    merge = command("summary")
    merge.add_argument("--base", type=Path, help="the folder of the base commit's reports")
    merge.add_argument("--configs", nargs="+", choices=CONFIGS, default=CONFIGS)
    merge.set_defaults(run=summary)

    record = command("record-durations")
    record.add_argument("--prune", action="store_true", help="forget tests that no report has")
    record.set_defaults(run=record_durations)
    return parser.parse_args()


if __name__ == "__main__":
    chosen = parse_options()
    try:
        sys.exit(not chosen.run(chosen))
    except SetupError as error:
        sys.exit(str(error))
