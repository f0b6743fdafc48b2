"""Times the chat beside llama.cpp on a CPU, at equal bits and threads, and prints Markdown.

llama.cpp's programs must be on the PATH. Build them for this processor: conda-forge's
(`micromamba create -p DIR -c conda-forge llama.cpp`) may lack AVX, and be several times slower.
"""

import argparse
import math
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import llama_cpp
from portfire.chat._export import build
from portfire.chat._generate import Generator, sampler
from portfire.chat._source import Recipe, load_tokenizer
from timing import milliseconds_of

PROMPT, NEW = 512, 128
COLUMNS = (
    "Weights | Prefill | llama.cpp | Ratio | Decode | llama.cpp | Ratio | Of the bandwidth "
    "| Bytes a weight | Perplexity"
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="of Llama's architecture")
    add("--weights", nargs="+", choices=llama_cpp.FORMATS, default=list(llama_cpp.FORMATS))
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=5)
    add("--keep", type=Path, help="a folder whose files later runs reuse, even if outdated")
    return parser.parse_args()


def read_bandwidth() -> float:
    """Bytes a second, for the best of a few sums over far more than the caches hold."""
    memory = torch.ones(2**28)
    return memory.nbytes / min(milliseconds_of(memory.sum) for _ in range(5)) * 1e3


def perplexity(logits: Any, tokens: list[int]) -> float:
    return math.exp(torch.nn.functional.cross_entropy(logits, torch.tensor(tokens[1:])))


def portfire_perplexity(generator: Generator, tokens: list[int]) -> float:
    generator.cached.clear()
    logits = np.stack([generator.feed([token]) for token in tokens[:-1]])
    return perplexity(torch.from_numpy(logits), tokens)


def portfire_rates(generator: Generator, prompt: list[int]) -> tuple[float, float]:
    generator.cached.clear()
    answer = generator.answer(prompt, 1 + NEW, sampler(0, None))
    return answer.prefill_tokens_per_s, answer.decode_tokens_per_s


def prepare(model: Any, tokenizer: Any, name: str, precision: str, folder: Path) -> Generator:
    gguf, pfx = folder / f"{precision}.gguf", folder / f"{precision}.pfx"
    if not (folder / "float32.gguf").exists():
        llama_cpp.write_gguf(model, folder / "float32.gguf")
    if not gguf.exists():
        llama_cpp.quantise(folder / "float32.gguf", gguf, precision)
    if not pfx.exists():
        quantize = None if precision == "float32" else precision
        build(Recipe(name, quantize, device="cpu"), tokenizer, pfx)
    generator = Generator(pfx, "cpu")
    generator.ends.clear()
    return generator


def compare(options: argparse.Namespace, folder: Path) -> None:
    tokenizer = load_tokenizer(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
    tokens = tokenizer.encode(" ".join(topics["execmodel"].split()))[:PROMPT]
    rows, bandwidths = [], []
    for precision in options.weights:
        generator = prepare(model, tokenizer, options.model, precision, folder)
        quality = portfire_perplexity(generator, tokens)  # which also warms it up
        rates = defaultdict(list)
        for _ in range(options.rounds):
            ours = portfire_rates(generator, tokens)
            theirs = llama_cpp.rates(folder / f"{precision}.gguf", options.threads, PROMPT, NEW)
            for column, rate in enumerate([ours[0], theirs[0], ours[1], theirs[1]]):
                rates[column].append(rate)
            bandwidths.append(read_bandwidth())
        # A step reads every weight, and the keys and values so far.
        cache_bytes = generator.cache_bytes() * (PROMPT + NEW / 2) / generator.context
        weight_bytes = generator.weight_bytes()
        rows.append((precision, *map(median, rates.values()), weight_bytes, cache_bytes, quality))

    print(f"| {COLUMNS} |\n|---|{'--:|' * COLUMNS.count('|')}")
    for name, prefill, their_prefill, decode, their_decode, weights, cache, quality in rows:
        print(
            f"| {name} | {prefill:.0f} | {their_prefill:.0f} | {prefill / their_prefill:.2f} "
            f"| {decode:.1f} | {their_decode:.1f} | {decode / their_decode:.2f} "
            f"| {decode * (weights + cache) / median(bandwidths):.0%} "
            f"| {weights / model.num_parameters():.3f} | {quality:.2f} |"
        )
    with torch.no_grad():
        unquantised = perplexity(model(torch.tensor([tokens[:-1]])).logits[0], tokens)
    print(
        f"\nTokens a second on {options.threads} threads, medians of {options.rounds}. Memory was "
        f"read at {median(bandwidths) / 1e9:.1f} GB/s. Transformers' perplexity: {unquantised:.2f}."
    )


def main() -> None:
    options = parse_arguments()
    if not shutil.which("llama-bench"):
        sys.exit(f"llama-bench is not on the PATH\n{__doc__}")
    torch.set_num_threads(options.threads)
    os.environ["POCL_MAX_PTHREAD_COUNT"] = str(options.threads)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        compare(options, folder)


if __name__ == "__main__":
    main()
