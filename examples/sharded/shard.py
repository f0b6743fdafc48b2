"""Runs a Llama-style decoder on 1, 2 and 4 ranks, and compares with the whole model in PyTorch.

python examples/sharded/shard.py [--tiny] [--ranks 2 4] [--portfire build/portfire] FOLDER
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

import torch
from llama import Config, Llama, Place, share_of
from safetensors.torch import load_file, save_file

TINY = Config(vocabulary=256, width=64, hidden=96, layers=2)
TOLERANCE = 1e-4  # of the largest logit
HEADING = """\
| Ranks | Weights | Device memory | Process | A run | In collectives | Sent | Error |
|---|---|---|---|---|---|---|---|"""
# Runs a command, and adds its peak resident memory, in KiB, to the JSON that it prints.
WITH_PEAK_MEMORY = """
import json, resource, subprocess, sys
report = json.loads(subprocess.check_output(sys.argv[1:], close_fds=False))
print(json.dumps(report | {"kib": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}))
"""


def export_shares(folder: Path, whole: Llama, config: Config, ranks: int) -> None:
    tokens = {0: torch.export.Dim("tokens", max=2048)}
    for rank in range(ranks):
        share = share_of(whole, config, Place(rank, ranks)).eval()
        program = torch.export.export(share, (torch.arange(8),), dynamic_shapes=(tokens,))
        torch.export.save(program, folder / f"model.{rank}.pt2")


def on_ranks(ranks: int, *command: str | Path) -> str:
    line: list[str | Path] = ["mpirun", "--oversubscribe", "-n", str(ranks), *command]
    return subprocess.check_output(line, text=True)


def table_row(reports: list[dict[str, float]], error: float) -> str:
    def most(key: str) -> float:
        return max(report[key] for report in reports)

    waits = [report["collective_ms"] for report in reports]
    return (
        f"| {len(reports)} | {most('weight_bytes') / 1e6:.1f} MB "
        f"| {most('peak_device_bytes') / 1e6:.1f} MB | {most('kib') * 1024 / 1e6:.0f} MB "
        f"| {most('median_ms'):.1f} ms | {min(waits):.1f} to {max(waits):.1f} ms "
        f"| {most('sent_bytes') / 1e6:.2f} MB | {error:.0e} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--ranks", type=int, nargs="+", choices=[1, 2, 4], default=[1, 2, 4])
    parser.add_argument("--portfire", default="build/portfire")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    torch.manual_seed(0)
    config = TINY if options.tiny else Config()
    whole, tokens = Llama(config, Place()).eval(), torch.randint(config.vocabulary, (64,))
    want = whole(tokens).detach()
    print(HEADING)
    for ranks in options.ranks:
        folder = options.folder / str(ranks)
        folder.mkdir(parents=True, exist_ok=True)
        export_shares(folder, whole, config, ranks)
        save_file({"tokens": tokens}, folder / "in.safetensors")
        given: list[str | Path] = [
            folder / "model.{rank}.pt2",
            "-i",
            folder / "in.safetensors",
            "--device",
            options.device,
        ]

        on_ranks(ranks, options.portfire, "run", *given, "-o", folder / "out.{rank}.safetensors")
        outputs = [load_file(folder / f"out.{rank}.safetensors") for rank in range(ranks)]
        logits = torch.stack([output["output_0"] for output in outputs])
        error = float((logits - want).abs().max() / want.abs().max())
        if not error < TOLERANCE:
            raise SystemExit(f"on {ranks} ranks, the logits are off by {error:.1e} of the largest")

        bench = options.portfire, "bench", *given, "--json"
        printed = on_ranks(ranks, sys.executable, "-c", WITH_PEAK_MEMORY, *bench)
        # mpirun may put another rank's line before a line's end.
        lines = re.findall(r"{.*?}", printed)
        print(table_row([json.loads(line) for line in lines], error), flush=True)


if __name__ == "__main__":
    main()
