"""Talks to a language model, which is exported and compiled once and then cached."""

import argparse
import functools
import importlib.util
import json
import logging
import math
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._errors import BY_STATUS, BadInputError, Error, Notice, UnsupportedError, UsageError
from ._conversation import Conversation
from ._generate import Generator, sampler
from ._source import Recipe, cache_folder, cache_name, load_tokenizer

log = logging.getLogger("portfire")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m portfire.chat", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder, or a name on Hugging Face")
    add("--quantize", choices=["int8", "int4"], help="the weights, in groups of 32")
    add("--dtype", choices=["float32", "float16", "bfloat16"], default="float32")
    add("--device", metavar="D", help="as `portfire devices` lists it; by default the best one")
    add("--context", metavar="N", type=int, help="tokens; by default the model's, up to 8192")
    add("--prompt", metavar="TEXT", help="answer this, rather than hold a conversation")
    add("--max-new-tokens", metavar="N", type=int, default=512, help="default: %(default)s")
    add("--temperature", metavar="T", type=float, default=0, help="default: 0, which is greedy")
    add("--seed", metavar="N", type=int, help="for sampling")
    add("--json", action="store_true", help="print each answer as an object, with its speed")
    add("-o", dest="output", metavar="FILE.pfx", type=Path, help="save the compiled model")
    arguments = parser.parse_args()
    for name, least in {"context": 2, "max_new_tokens": 1, "temperature": 0, "seed": 0}.items():
        value = getattr(arguments, name)
        if value is not None and not least <= value < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be at least {least}, not {value}")
    if arguments.output and arguments.output.suffix.lower() != ".pfx":
        parser.error(f"-o writes a .pfx file, not {arguments.output}")
    return arguments


def require_packages() -> None:
    missing = [name for name in ("torch", "transformers") if not importlib.util.find_spec(name)]
    if missing:
        raise UsageError(f"the chat needs {' and '.join(missing)}: pip install {' '.join(missing)}")


def usable_cache(spare: Path) -> Path:
    folder = cache_folder() or spare
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        log.info("cannot cache the compiled model: %s", error)
        return spare
    return folder


def open_quietly(path: Path, device: str | None) -> Generator:
    """This takes no time worth reporting."""
    log.setLevel(logging.WARNING)
    try:
        return Generator(path, device)
    finally:
        log.setLevel(logging.INFO)


def open_generator(recipe: Recipe, tokenizer: Any, path: Path) -> Generator:
    if path.exists():
        try:
            return open_quietly(path, recipe.device)
        except (BadInputError, UnsupportedError) as error:  # damaged, or for a device now gone
            log.info("the cached model cannot be used: %s", error)
    from ._export import build

    build(recipe, tokenizer, path)
    for stale in set(path.parent.glob(f"{path.name.partition('-')[0]}-*.pfx")) - {path}:
        stale.unlink(missing_ok=True)
    return open_quietly(path, recipe.device)


def save(path: Path, output: Path) -> None:
    """All or nothing, since another process may have the old file open."""
    output = output.resolve()
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        Path(shutil.copyfile(path, Path(folder, output.name))).replace(output)


def questions() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.buffer.readline().decode(sys.stdin.encoding, "replace")):
            return
        if line.strip():
            yield line.rstrip("\r\n")


def converse(arguments: argparse.Namespace, tokenizer: Any, generator: Generator) -> None:
    sample = sampler(arguments.temperature, arguments.seed)
    conversation = Conversation(tokenizer, generator, arguments.max_new_tokens, sample)

    def respond(question: str) -> None:
        if arguments.json:
            text, answer = conversation.ask(question)
            facts = {"text": text, **vars(answer), "weight_bytes": generator.weight_bytes()}
            print(json.dumps(facts), flush=True)
        else:
            conversation.ask(question, show)
            show("\n")
        if generator.is_full():
            log.info("the context of %d tokens is full", generator.context)

    if arguments.prompt is not None:
        respond(arguments.prompt.encode(errors="replace").decode())
        return
    # Somebody at a terminal can try again, and would not want to lose the conversation.
    survivable = (KeyboardInterrupt, BadInputError) if sys.stdin.isatty() else ()
    for question in questions():
        try:
            respond(question)
        except survivable as error:
            print(file=sys.stderr)
            log.error("%s", str(error) or "stopped; Ctrl-D ends the conversation")


def show(text: str) -> None:
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "replace"))
    sys.stdout.flush()


def chat(arguments: argparse.Namespace, spare: Path) -> None:
    require_packages()
    recipe = Recipe(
        arguments.model, arguments.quantize, arguments.dtype, arguments.device, arguments.context
    )
    path = usable_cache(spare) / cache_name(recipe)
    tokenizer = load_tokenizer(recipe.model)
    generator = open_generator(recipe, tokenizer, path)
    if arguments.output:
        save(path, arguments.output)
        log.info("wrote %s", arguments.output)
    if arguments.prompt is not None or not arguments.output:
        converse(arguments, tokenizer, generator)


def main() -> int:
    arguments = parse_arguments()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("portfire: %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    warnings.simplefilter("ignore")  # PyTorch's and Transformers' are for those who write models
    warnings.simplefilter("always", Notice)
    say_once = functools.cache(lambda text: log.warning("%s", text))
    warnings.showwarning = lambda message, *_, **__: say_once(str(message))
    try:
        with tempfile.TemporaryDirectory() as spare:
            chat(arguments, Path(spare))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 141
    except (Error, OSError) as error:
        log.error("%s", error)
        return next((status for status, kind in BY_STATUS.items() if isinstance(error, kind)), 5)
    return 0


if __name__ == "__main__":
    sys.exit(main())
