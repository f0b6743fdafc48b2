"""Times Portfire beside its peers, and writes results.json, table.md and chart.svg.

Every answer is compared with eager's before it is timed. Exported models and compiled kernels are
kept in the user's cache, under portfire-dev/bench. The exit status is 1 if Portfire fails.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import report
from cases import Case, NoResultError, versions
from contenders import (
    Contender,
    Peer,
    Portfire,
    Setting,
    add_setting_options,
    setting_from,
    take_turns,
)
from models import COMPARED, OTHERS, SMALL
from peers import CORES, PEERS
from timing import TOLERANCE

ROOT = Path(__file__).resolve().parents[1]


def same_gpu(portfire_device: str) -> str:
    """PyTorch's name for the GPU that Portfire uses, or "cpu" if PyTorch cannot use it."""
    count = torch.cuda.device_count()
    alike = [k for k in range(count) if torch.cuda.get_device_name(k) in portfire_device]
    return f"cuda:{alike[0]}" if alike else "cpu"


def result_of(contender: Contender, options: argparse.Namespace) -> dict[str, Any]:
    if contender.failure:
        return dict(zip(("verdict", "reason"), contender.failure.args, strict=True))
    result = {"ms": contender.ms, "rounds_ms": contender.rounds_ms, "error": contender.error}
    return result | ({"first_answer_s": contender.first_answer_s} if options.first_answer else {})


def contest(case: Case, setting: Setting, options: argparse.Namespace) -> dict[str, Contender]:
    with ExitStack() as stack:
        if options.first_answer:
            setting = stack.enter_context(setting.with_empty_caches())
        # Compiling seldom fills a core, so contenders do it side by side unless it is being timed.
        pool = ThreadPoolExecutor(1 if options.first_answer else CORES)
        stack.callback(pool.shutdown, cancel_futures=True)
        field: dict[str, Contender] = {"portfire": Portfire(case, setting)}
        for name in options.peers:
            cap_s = options.caps.get(name, setting.cap_s)
            field[name] = peer = Peer(case, replace(setting, cap_s=cap_s), name=name)
            stack.callback(peer.stop)
        list(pool.map(Contender.start, field.values()))
        take_turns(field.values(), options.rounds)
    return field


def describe_run(setting: Setting, options: argparse.Namespace) -> dict[str, Any]:
    probe = Portfire(Case("convnet"), setting)
    try:
        probe.bench()
    except NoResultError as failure:
        sys.exit(f"portfire cannot run a small model: {failure.args[1]}")
    device = probe.facts["device_name"]
    return {
        "device": device,
        "torch_device": options.torch_device or same_gpu(device),
        "cores": CORES,
        "dtype": options.dtype,
        "batch": options.batch,
        "versions": versions(*(PEERS[name].package for name in options.peers)),
        "titles": {"portfire": "Portfire"} | {name: PEERS[name].title for name in options.peers},
    }


def measure(options: argparse.Namespace, path: Path) -> None:
    setting = setting_from(options)
    setting = replace(setting, cap_s=options.caps.get("", setting.cap_s))
    run = describe_run(setting, options)
    setting = replace(setting, torch_device=run["torch_device"])
    rows = {}
    if options.resume and path.exists():
        earlier = json.loads(path.read_text())
        rows = earlier.pop("models")
        if earlier != run:
            sys.exit(f"{path} has another device, dtype, batch or peers; leave out --resume")
    for name in options.models:
        if name in rows:
            continue
        case = Case(name, options.batch, options.dtype)
        try:
            shape = json.loads((case.folder() / "case.json").read_text())["input"]
        except ImportError as error:
            sys.exit(f"{name} needs {error.name}; install it, or leave the model out of --models")
        field = contest(case, setting, options)
        if not options.rounds:
            continue
        results = {key: result_of(each, options) for key, each in field.items()}
        rows[name] = {"title": case.title, "input": shape, "results": results}
        print(name, *(f"{key} {report.cell(each)}" for key, each in results.items()), sep=" | ")
        path.write_text(json.dumps(run | {"models": rows}, indent=1) + "\n")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)

    def add_list(flag: str, known: list[str], default: list[str]) -> None:
        def names(text: str) -> list[str]:
            for name in set(text.split(",")) - set(known):
                parser.error(f"{flag} takes some of {','.join(known)}, not '{name}'")
            return text.split(",")

        parser.add_argument(flag, type=names, default=default, help=f"of {', '.join(known)}")

    def cap(text: str) -> tuple[str, float]:
        peer, _, seconds = text.rpartition("=")
        if peer and peer not in PEERS:
            parser.error(f"--cap names no peer '{peer}'")
        return peer, float(seconds)

    add_list("--models", [*COMPARED, *OTHERS, *SMALL], [])
    add_list("--peers", list(PEERS), [])
    add_setting_options(parser)
    add = parser.add_argument
    add("--others", action="store_true", help="the other architectures, in place of the ten")
    add("--torch-device", help="default: the GPU of the same name as Portfire's, else cpu")
    add("--dtype", choices=TOLERANCE, default="float32")
    add("--batch", type=int, default=1, help="multiplies each model's batch")
    add("--cap", type=cap, action="append", default=[], help="[PEER=]SECONDS; default: 300")
    add("--first-answer", action="store_true", help="also time that, from empty caches")
    add("--out", type=Path, metavar="FOLDER", help="default: build/bench, or others/ in it")
    add("--resume", action="store_true", help="keep the models that results.json already has")
    add("--report-only", action="store_true", help="measure nothing; read results.json")
    add("--docs", action="store_true", help="also rewrite the table and chart in docs/")
    options = parser.parse_args()
    if options.batch < 1 or options.rounds < 0:
        parser.error("--batch is at least 1, and --rounds at least 0")
    options.models = options.models or list(OTHERS if options.others else COMPARED)
    options.out = options.out or ROOT / "build/bench" / ("others" if options.others else "")
    # The peers that read ONNX are set up for float32 on the CPU.
    plain = options.device == "cpu" and options.dtype == "float32"
    options.peers = options.peers or [k for k in PEERS if plain or not PEERS[k].reads_onnx]
    options.caps = dict(options.cap)
    return options


def main() -> int:
    options = parse_options()
    path = options.out / "results.json"
    options.out.mkdir(parents=True, exist_ok=True)
    if not options.report_only:
        measure(options, path)
    elif not path.exists():
        sys.exit(f"there is no {path}; leave out --report-only")
    if not options.rounds:
        return 0
    results = json.loads(path.read_text())
    table, chart = report.table(results), report.chart(results)
    (options.out / "table.md").write_text(table)
    (options.out / "chart.svg").write_text(chart)
    print(f"\n{table}")
    if options.docs and options.others:
        report.rewrite(ROOT / "docs/performance.md", "compare", table, " --others")
    elif options.docs:
        (ROOT / "docs/performance.svg").write_text(chart)
        picture = "![Each contender's speed on each model](performance.svg)"
        report.rewrite(ROOT / "docs/performance.md", "compare", f"{picture}\n\n{table}")
    return any("ms" not in row["results"]["portfire"] for row in results["models"].values())


if __name__ == "__main__":
    sys.exit(main())
