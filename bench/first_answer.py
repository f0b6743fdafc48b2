"""Times a language model's first `generate` under torch.compile, with empty caches and then full.

Each answer comes from a new process, and must be eager's tokens. Loading the model is not timed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

PROMPT, TOKENS = "Why is the sky blue?", 20
BACKENDS = "portfire", "inductor", "eager"  # the last is Dynamo alone, which every backend needs


def processor_seconds() -> float:
    """With those of the compilers that have ended."""
    return sum(os.times()[:4])


def answer(arguments: argparse.Namespace) -> None:
    import torch
    import transformers

    from portfire._backend import backend

    sizes = {"num_hidden_layers": arguments.layers} if arguments.layers else {}
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=torch.float32, **sizes
    )
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(arguments.model)
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": PROMPT}],
        add_generation_prompt=True,
        return_dict=True,
        return_tensors="pt",
    )
    options = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False}
    want = model.generate(**inputs, **options)
    chosen = backend if arguments.answer_with == "portfire" else arguments.answer_with
    start = time.perf_counter(), processor_seconds()
    model.forward = torch.compile(model.forward, backend=chosen)
    got = model.generate(**inputs, **options)
    seconds = time.perf_counter() - start[0], processor_seconds() - start[1]
    print(json.dumps([*seconds, got.equal(want)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--layers", type=int, help="keep only so many")
    parser.add_argument("--backends", default=",".join(BACKENDS))
    parser.add_argument("--answer-with", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.answer_with:
        answer(arguments)
        return
    print(
        "| Backend | Caches | Seconds | Processor seconds | Eager's tokens |\n" + "|---" * 5 + "|"
    )
    for name in arguments.backends.split(","):
        with tempfile.TemporaryDirectory() as folder:
            # Inductor keeps its precompiled headers under TMPDIR.
            caches = "PORTFIRE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "POCL_CACHE_DIR", "TMPDIR"
            environment = os.environ | dict.fromkeys(caches, folder)
            for state in ("empty",) if name == "eager" else ("empty", "full"):
                line = sys.executable, *sys.argv, "--answer-with", name
                done = subprocess.run(line, env=environment, capture_output=True, text=True)
                if done.returncode:
                    sys.exit(done.stderr)
                wall, processor, is_right = json.loads(done.stdout.splitlines()[-1])
                cells = f"{wall:.1f} | {processor:.1f} | {'yes' if is_right else 'NO'}"
                print(f"| {name} | {state} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
