"""What the command says to a newcomer who has left something out."""

import shutil
import subprocess

from harness import COMMAND, ROOT, SYSTEM, UNSUPPORTED, portfire, refused

DIGITS = ROOT / "examples/digits/digits.pt2"
PLAIN_C = "--plugin", COMMAND.parent / "examples/plain_c.so", "--device", "c"


def test_compile_says_when_it_writes_nothing(tmp_path):
    assert "add -o" in portfire("compile", DIGITS, *PLAIN_C).stderr
    assert not portfire("compile", DIGITS, *PLAIN_C, "-o", tmp_path / "digits.pfx").stderr


def test_a_backends_failure_names_the_file_once():
    path = ROOT / "tests/fixtures/pfx/version-1.pfx"
    message = refused(["run", path, "--device", "hip:999"], SYSTEM, "there is no")
    assert message.count(path.name) == 1


def test_a_missing_mpi_module_names_its_package(tmp_path):
    line = [shutil.copy(COMMAND, tmp_path), "run", "model.{rank}.pt2"]
    (tmp_path / "libportfire-mpi.so").touch()  # hides one that may be installed
    done = subprocess.run(line, env={"OMPI_COMM_WORLD_SIZE": "1"}, capture_output=True, text=True)
    assert done.returncode == UNSUPPORTED
    assert "the package portfire-mpi" in done.stderr
    assert "libopenmpi-dev" in done.stderr
