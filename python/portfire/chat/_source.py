"""What a chat is made from, and where its compiled form is cached."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from .._device import Device
from .._errors import BadInputError, UsageError
from .._library import library


@dataclass(frozen=True)
class Recipe:
    model: str  # a folder, or a name on Hugging Face
    quantize: str | None = None
    dtype: str = "float32"
    device: str | None = None
    context: int | None = None


@contextmanager
def loading(model: str) -> Iterator[None]:
    """Transformers and the libraries under it raise errors of many kinds."""
    try:
        yield
    except ImportError as error:
        raise UsageError(f"{model} needs a package that is not installed: {error}") from error
    except Exception as error:
        raise BadInputError(f"cannot load {model}: {error}") from error


def load_tokenizer(model: str) -> Any:
    from transformers import AutoTokenizer

    with loading(model):
        return AutoTokenizer.from_pretrained(model)


def tokens_of(tokenizer: Any, messages: list[dict[str, str]]) -> list[int]:
    """A model without a chat template continues the text itself."""
    if not tokenizer.chat_template:
        return list(tokenizer.encode("".join(each["content"] for each in messages)))
    encoded = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
    return list(encoded["input_ids"])


def stamp(path: Path) -> tuple[str, int, int]:
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns


def version_of(model: str) -> object:
    """Changes whenever the model's files do, and is found without reading them."""
    from transformers.utils import cached_file

    with loading(model):
        config = cached_file(model, "config.json")
    if not config:
        raise BadInputError(f"{model} has no config.json, so Transformers cannot load it")
    folder = Path(config).parent
    if not Path(model).is_dir():
        return folder.name  # the commit
    # A copy or an archive can bring new weights with the old size and time of modification.
    files = [file for file in folder.iterdir() if file.is_file() and file.suffix != ".pfx"]
    return sorted((*stamp(file), file.stat().st_ctime_ns) for file in files)


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def cache_folder() -> Path | None:
    """Within the library's cache; None if that is turned off."""
    chosen = os.environ.get("PORTFIRE_CACHE_DIR")
    if chosen is not None:
        return Path(chosen, "chat") if chosen else None
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "portfire", "chat")


def cache_name(recipe: Recipe) -> str:
    """RECIPE-VERSIONS.pfx, so that a file can replace those that it makes stale."""
    if Path(recipe.model).is_dir():
        recipe = replace(recipe, model=str(Path(recipe.model).resolve()))
    code = [stamp(Path(library()._name)), *map(stamp, sorted(Path(__file__).parent.glob("*.py")))]
    packages = [metadata.version(name) for name in ("torch", "transformers")]
    # The best device changes when a GPU's driver is installed.
    versions = version_of(recipe.model), code, packages, Device(recipe.device).name
    return f"{digest(*astuple(recipe))}-{digest(*versions)}.pfx"
