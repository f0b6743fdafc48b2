import tempfile

import pytest
import torch

pytest.register_assert_rewrite("harness")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keeps archives where pytest retains them after a failure, and the user's cache untouched."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path_factory.getbasetemp()))
        patch.setenv("PORTFIRE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def spoiled_memory():
    """Has glibc overwrite the command's new and freed memory, so that reading it shows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALLOC_PERTURB_", "90")
        yield


@pytest.fixture(scope="session")
def built_library():
    """Has the Python package in the source tree use the library beside the command."""
    from harness import COMMAND

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PORTFIRE_LIBRARY", str(COMMAND.parent / "lib/libportfire.so"))
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "gpu"])
def schedule(request):
    """The flags that force each family of schedules in turn."""
    return "--schedule", request.param
