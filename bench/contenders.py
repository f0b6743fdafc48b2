"""Starts Portfire and its peers on a model, checks their answers, and has them take turns."""

import argparse
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import peers
from cases import STORE, Case, NoResultError, versions
from timing import TOLERANCE, error_of, runs_in_a_turn


@dataclass(frozen=True)
class Setting:
    command: str
    flags: tuple[str, ...]  # for the command
    caches: Path = STORE / "caches"
    torch_device: str = "cpu"
    cap_s: float = 300  # for the first answer, and for each turn

    def environment(self) -> dict[str, str]:
        """With every cache in one folder, and no limit on threads."""
        self.caches.mkdir(parents=True, exist_ok=True)
        moved = "PORTFIRE_CACHE_DIR", "POCL_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CACHEDB"
        limits = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "POCL_MAX_PTHREAD_COUNT"
        kept = {name: value for name, value in os.environ.items() if name not in moved + limits}
        return kept | dict.fromkeys(("XDG_CACHE_HOME", "TMPDIR"), str(self.caches))

    @contextmanager
    def with_empty_caches(self) -> Iterator["Setting"]:
        with tempfile.TemporaryDirectory() as folder:
            yield replace(self, caches=Path(folder))

    def too_slow(self) -> NoResultError:
        return NoResultError("too slow", f"no answer within {self.cap_s:g} s")


def add_setting_options(parser: argparse.ArgumentParser) -> None:
    built = Path(__file__).resolve().parents[1] / "build/portfire"
    parser.add_argument("--portfire", default=str(built) if built.exists() else "portfire")
    parser.add_argument("--device", default="cpu", help="as for portfire; default: cpu")
    for flag in "schedule", "matmul", "plugin":
        parser.add_argument(f"--{flag}", help="as for portfire")
    parser.add_argument("--rounds", type=int, default=3, help="of turns; default: 3")


def setting_from(options: argparse.Namespace) -> Setting:
    given = {flag: getattr(options, flag) for flag in ("device", "schedule", "matmul", "plugin")}
    flags = tuple(f"--{flag}={value}" for flag, value in given.items() if value)
    return Setting(options.portfire, flags)


@dataclass
class Contender(ABC):
    case: Case
    setting: Setting
    first_answer_s: float = 0
    error: float = 0
    rounds_ms: list[float] = field(default_factory=list)
    failure: NoResultError | None = None

    @abstractmethod
    def answer(self) -> None:
        """Sets first_answer_s and error."""

    @abstractmethod
    def turn(self) -> float:
        """The median of some runs, in milliseconds."""

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except NoResultError as failure:
            self.failure = failure

    def start(self) -> None:
        with self.noting_failure():
            self.answer()
            allowed = TOLERANCE[self.case.dtype]
            if not self.error <= allowed:
                raise NoResultError("wrong", f"an error of {self.error:.1e}, above {allowed:g}")

    @property
    def ms(self) -> float:
        return median(self.rounds_ms)


@dataclass
class Portfire(Contender):
    passes: str | None = None
    facts: dict[str, Any] = field(default_factory=dict)  # from the last turn

    def call(self, command: str, *words: object) -> str:
        line = [self.setting.command, command, self.case.folder() / "model.pt2", *words]
        line += [*self.setting.flags, *(["--passes", self.passes] if self.passes else [])]
        try:
            done = subprocess.run(
                list(map(str, line)),
                env=self.setting.environment(),
                timeout=self.setting.cap_s,
                capture_output=True,
                text=True,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise self.setting.too_slow() from None
        except OSError as error:
            sys.exit(f"cannot start portfire: {error}; build it with `make`, or give --portfire")
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise NoResultError("fails", f"exit status {done.returncode}: {last_line}")
        return done.stdout

    def answer(self) -> None:
        want = np.load(self.case.folder() / "want.npy")
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            self.call("run", "-o", Path(folder, "answer.npy"))
            self.first_answer_s = time.perf_counter() - start
            self.error = error_of(np.load(Path(folder, "answer.npy")), want)

    def bench(self, *words: object) -> None:
        runs = runs_in_a_turn(self.facts["median_ms"]) if self.facts else 3
        self.facts = json.loads(self.call("bench", "--json", "--runs", runs, *words))

    def turn(self) -> float:
        self.bench()
        return float(self.facts["median_ms"])


@dataclass
class Peer(Contender):
    name: str = "eager"
    process: subprocess.Popen[str] | None = None

    def reply(self) -> dict[str, Any]:
        assert self.process
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], self.setting.cap_s)[0]:
            self.stop()
            raise self.setting.too_slow()
        line = self.process.stdout.readline()
        if not line:
            raise NoResultError("fails", f"it ended with status {self.process.wait()}")
        reply: dict[str, Any] = json.loads(line)
        if "failure" in reply:
            raise NoResultError("fails", reply["failure"][:200])
        return reply

    def answer(self) -> None:
        peer, folder = peers.PEERS[self.name], self.case.folder()
        if not versions(peer.package):
            raise NoResultError("not installed", f"{peer.package} is missing")
        if peer.reads_onnx:
            self.case.convert_to_onnx()
        with (folder / f"{self.name}.log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, peers.__file__, self.name, folder, self.setting.torch_device],
                env=self.setting.environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                process_group=0,
            )
        reply = self.reply()
        self.first_answer_s, self.error = reply["first_answer_s"], reply["error"]

    def turn(self) -> float:
        assert self.process
        with suppress(BrokenPipeError):
            print(file=self.process.stdin, flush=True)
        return float(self.reply()["ms"])

    def stop(self) -> None:
        """Ends the compilers that it started, too."""
        if self.process and self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def take_turns(contenders: Iterable[Contender], rounds: int, out_of_reach: float = 5) -> None:
    """The host's speed drifts, so each contender gets several chances, spread over the same time.

    One that takes `out_of_reach` times as long as the fastest sits out the later rounds.
    """
    running = list(contenders)
    for _ in range(rounds):
        for contender in running:
            if not contender.failure:
                # The last one's threads spin for a moment before they sleep.
                time.sleep(0.1)
                with contender.noting_failure():
                    contender.rounds_ms.append(contender.turn())
        running = [each for each in running if not each.failure]
        fastest = min((each.ms for each in running), default=0)
        running = [each for each in running if each.ms < out_of_reach * fastest]
