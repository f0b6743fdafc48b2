"""The sharded decoder of examples/sharded: on this machine, and on what looks like two."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch
from safetensors.torch import load_file

from harness import BAD_INPUT, COMMAND, ROOT, new_folder
from ranks import SETTINGS, finish, needs_mpi, reports_in, start

pytestmark = [needs_mpi, pytest.mark.full]


def run_example(*ranks):
    """It compares with the whole model by itself. Gives its folder."""
    folder = new_folder()
    script = [sys.executable, ROOT / "examples/sharded/shard.py", folder, "--tiny"]
    options = ["--portfire", COMMAND, "--ranks", *map(str, ranks)]
    subprocess.run([*script, *options], check=True, env={**os.environ, **SETTINGS})
    return folder


@pytest.fixture(scope="module")
def shares():
    return run_example(2, 4)


def test_each_rank_holds_only_its_share(shares):
    def weights_in(path):
        with zipfile.ZipFile(path) as archive:
            return sum(m.file_size // 4 for m in archive.infolist() if "/weight_" in m.filename)

    sharded, norms = 2 * 256 * 64 + 2 * 64 * (2 * 64 + 2 * 32 + 3 * 96), 5 * 64
    for ranks in (2, 4):
        assert weights_in(shares / f"{ranks}/model.{ranks - 1}.pt2") == sharded // ranks + norms


class Hosts:
    """Two network namespaces that are joined by a cable, and have names of their own."""

    ADDRESSES = "10.77.0.1", "10.77.0.2"

    def __init__(self):
        self.names = [f"portfire-{os.getpid()}-{side}" for side in "ab"]

    def connect(self):
        near, far = self.names
        for name in self.names:
            self.ip("netns", "add", name)
        self.ip("-n", near, "link", "add", "cable", "type", "veth", "peer", "cable", "netns", far)
        for name, address in zip(self.names, self.ADDRESSES, strict=True):
            self.ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            self.ip("-n", name, "link", "set", "cable", "up")
            self.ip("-n", name, "link", "set", "lo", "up")
        subprocess.run([*self.enter(0), "true"], check=True, capture_output=True, text=True)

    def remove(self):
        for name in self.names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)

    @staticmethod
    def ip(*words):
        return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout

    def enter(self, side):
        name = self.names[side]
        rename = f'hostname {name} && exec "$@"'
        return ["ip", "netns", "exec", name, "unshare", "--uts", "sh", "-c", rename, "sh"]

    def start(self, *arguments):
        """Two ranks on each. In place of ssh, mpirun gets a script that enters the far one."""
        agent = new_folder() / "agent"
        agent.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(self.enter(1))} sh -c "$*"\n')
        agent.chmod(0o755)
        hosts = "--host", ",".join(f"{address}:2" for address in self.ADDRESSES)
        settings = {
            "OMPI_MCA_plm_rsh_agent": str(agent),
            "OMPI_MCA_btl": "self,vader,tcp",
            "POCL_DEVICES": "pthread pthread pthread",
        }
        return start(*hosts, "-n", 4, COMMAND, *arguments, env=settings, prefix=self.enter(0))

    def bytes_received_far(self):
        (link,) = json.loads(self.ip("-n", self.names[1], "-j", "-s", "link", "show", "cable"))
        return link["stats64"]["rx"]["bytes"]


@pytest.fixture
def hosts():
    if not shutil.which("ip"):
        pytest.skip("there is no ip command; run ci/packages mpi")
    pair = Hosts()
    try:
        pair.connect()
    except subprocess.CalledProcessError as error:
        pair.remove()
        pytest.skip(f"network namespaces cannot be made here: {error.stderr.strip()}")
    yield pair
    pair.remove()


def test_a_run_spans_two_network_namespaces(hosts, shares):
    folder, outputs = shares / "4", new_folder()
    given = folder / "model.{rank}.pt2", "-i", folder / "in.safetensors", "--device", "cpu"
    finish(hosts.start("run", *given, "-o", outputs / "{rank}"))
    for rank in range(4):
        want = load_file(folder / f"out.{rank}.safetensors")["output_0"]
        assert torch.equal(load_file(outputs / str(rank))["output_0"], want)
    # Five sums of 64 by 64 floats, each of which must cross the cable at least once.
    assert hosts.bytes_received_far() > 5 * 64 * 64 * 4

    output, _ = finish(hosts.start("bench", *given, "--runs", 1, "--json"))
    devices = {report["rank"]: report["device"] for report in reports_in(output)}
    assert devices == {0: "opencl:0", 1: "opencl:1", 2: "opencl:0", 3: "opencl:1"}

    unwritable = new_folder()
    for rank in range(3):
        (unwritable / str(rank)).mkdir()
    launcher = hosts.start("run", *given, "-o", unwritable / "{rank}/out")
    finish(launcher, BAD_INPUT, "rank 3: cannot write")
    assert not list(unwritable.glob("*/*"))
