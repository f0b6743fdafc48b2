"""Builds the wheel from a git URL, and uses it away from the checkout and its build."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import ROOT

SOURCES = [
    "CMakeLists.txt",
    "LICENSE",
    "README.md",
    "pyproject.toml",
    "cmake",
    "include",
    "python",
    "src",
]

WITH_NUMPY_ALONE = """
import importlib.util, sys
import numpy as np, portfire

assert not importlib.util.find_spec("torch")
model = portfire.load(sys.argv[1], device="cpu")
for _ in range(2):
    peak, where = model(np.zeros((2, 3), "f4"), 2, extra={"pairs": np.arange(4, dtype="f4")})
# A row of zeroes leaves the fixture's two constant vectors, whose sum goes through a sine.
assert np.allclose(peak, np.sin(11 / 8) + np.array([1, 5])), peak
assert where.tolist() == [2, 2] and model.state() == {"calls": 2}, where
"""

WITH_TORCH = """
import logging, torch

logging.basicConfig()
logging.getLogger("portfire").setLevel("INFO")
model, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
torch.testing.assert_close(torch.compile(model, backend="portfire")(x), model(x))
"""

CONSUMER = f"""
cmake_minimum_required(VERSION 3.21)
project(consumer C)
find_package(portfire 0.1 REQUIRED)
add_executable(minimal {ROOT}/examples/minimal.c)
add_library(plugin MODULE {ROOT}/examples/plugin/plain_c.c)
target_link_libraries(minimal portfire::portfire)
target_link_libraries(plugin portfire::portfire)
"""


@pytest.mark.full
def test_the_wheel(tmp_path):
    pytest.importorskip("scikit_build_core", reason="it builds the wheel; see ci/requirements.txt")
    own = {k: v for k, v in os.environ.items() if k not in ("PORTFIRE_LIBRARY", "PYTHONPATH")}

    def run(*line, cwd=tmp_path, status=0, **environment):
        done = subprocess.run(line, cwd=cwd, env=own | environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    # A repository of its own has the working tree's changes too.
    repository = tmp_path / "repository"
    repository.mkdir()
    run("cp", "-r", *SOURCES, repository, cwd=ROOT)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for words in ["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]:
        run("git", *words, cwd=repository)
    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-index", "--no-cache-dir")
    # Without optimisation, the library builds sooner.
    settings = "--no-build-isolation", "--config-settings=cmake.build-type=None"
    run(*pip, "wheel", *offline, *settings, f"git+{repository.as_uri()}")
    shutil.rmtree(repository)
    (wheel,) = tmp_path.glob("portfire-*-py3-none-linux_*.whl")

    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    python = tmp_path / "venv/bin/python"
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    run(*pip, "--python", python, "install", *offline, wheel)
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / folder.name).symlink_to(folder)
    archive = ROOT / "tests/fixtures/archives/torch-2.16.pt2"
    run(python, "-c", WITH_NUMPY_ALONE, archive)
    assert "output_1" in run(tmp_path / "venv/bin/portfire", "inspect", archive)
    assert (packages / "portfire/py.typed").exists()
    assert "a part of Portfire" in run(packages / "portfire/native/portfire-rtc", status=1)

    # It needs nothing of the system but the C library.
    native = Path(run(python, "-c", "import portfire; print(portfire.cmake_prefix())").strip())
    for name in "libportfire.so", "portfire", "portfire-rtc":
        found = re.findall(r"(\S+) => (\S+)", run("ldd", native / name))
        outside = {library for library, path in found if not Path(path).is_relative_to(native)}
        assert {each.split(".")[0] for each in outside} <= {"libc", "libm", "libdl", "libpthread"}

    (tmp_path / "CMakeLists.txt").write_text(CONSUMER)
    run("cmake", "-B", "consumer", f"-DCMAKE_PREFIX_PATH={native}")
    run("cmake", "--build", "consumer")
    assert "a 7" in run(tmp_path / "consumer/minimal", ROOT / "examples/digits/digits.pt2")
    assert "Plain C" in run(native / "portfire", "devices", "--plugin", "consumer/libplugin.so")

    # The second process finds the graph's kernels in the cache.
    environment = {"PYTHONPATH": str(packages), "PORTFIRE_CACHE_DIR": str(tmp_path / "cache")}
    logs = [run(sys.executable, "-c", WITH_TORCH, **environment) for _ in range(2)]
    assert ["compiling" in each for each in logs] == [True, False]
