"""Exports SmolLM2 for generate.c, runs that, and compares its answer with Transformers'.

`make generate` runs this; an argument replaces the question. The files stay in build/generate.
"""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from decoder import Config, Decoder, save
from transformers import AutoModelForCausalLM, AutoTokenizer

BUILD = Path(__file__).resolve().parents[2] / "build"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Explain how a compiler turns source code into a program."
TOKENS = 64


def with_static_cache(model: Any) -> Decoder:
    theirs = model.config
    decoder = Decoder(
        Config(
            theirs.vocab_size,
            theirs.hidden_size,
            theirs.intermediate_size,
            theirs.num_hidden_layers,
            theirs.num_attention_heads,
            theirs.num_key_value_heads,
            theirs.rms_norm_eps,
            theirs.rope_parameters["rope_theta"],
        )
    )
    decoder.load_state_dict(model.model.state_dict(), assign=True)
    return decoder


def token_texts(tokenizer: Any) -> list[bytes]:
    """A byte-level vocabulary spells the bytes that do not print as characters from 256 on."""
    printing = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printing]
    byte_of = {chr(byte): byte for byte in printing}
    byte_of |= {chr(256 + k): byte for k, byte in enumerate(others)}
    spellings = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    return [bytes(byte_of[letter] for letter in spelling) for spelling in spellings]


def eager_answer(model: Any, prompt: list[int], end: int) -> list[int]:
    """Greedy tokens, timed as generate.c times them: from the first one on."""
    with torch.no_grad():
        step = model(torch.tensor([prompt]))
        answer = [int(step.logits[0, -1].argmax())]
        start = time.perf_counter()
        while len(answer) < TOKENS and answer[-1] != end:
            step = model(torch.tensor([answer[-1:]]), past_key_values=step.past_key_values)
            answer.append(int(step.logits[0, -1].argmax()))
    speed = (len(answer) - 1) / (time.perf_counter() - start)
    print(f"PyTorch: {len(answer)} tokens, {speed:.1f} a second", flush=True)
    return [token for token in answer if token != end]


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    chat = [{"role": "user", "content": " ".join(sys.argv[1:]) or QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    pieces, end = token_texts(tokenizer), tokenizer.eos_token_id

    folder = BUILD / "generate"
    folder.mkdir(parents=True, exist_ok=True)
    save(folder, with_static_cache(model), prompt, pieces, end)
    command = [str(BUILD / "examples/generate"), "decoder.pt2", "words.safetensors", str(TOKENS)]
    ours = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    print(ours.decode(errors="replace"))
    theirs = b"".join(pieces[token] for token in eager_answer(model, prompt, end)) + b"\n"
    if ours != theirs:
        sys.exit(f"PyTorch answers otherwise:\n{theirs.decode(errors='replace')}")
    print("Portfire's answer is PyTorch's.")


if __name__ == "__main__":
    main()
