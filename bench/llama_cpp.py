"""llama.cpp as a contender: a Llama checkpoint as GGUF files, and llama-bench's rates."""

import json
import subprocess
from pathlib import Path
from typing import Any

import gguf

# At the bits of Portfire's formats: both keep one 16-bit scale for each 32 weights.
FORMATS = {"float32": "F32", "int8": "Q8_0", "int4": "Q4_0"}


def write_gguf(model: Any, path: Path) -> None:
    """For timing alone: there is no tokenizer, and the rotary pairs keep Transformers' order."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(source: Path, target: Path, precision: str) -> None:
    """Without --pure, the embedding would keep more bits than the other weights."""
    command = ["llama-quantize", "--pure", str(source), str(target), FORMATS[precision]]
    subprocess.run(command, check=True, capture_output=True)


def rates(path: Path, threads: int, prompt: int, new: int) -> tuple[float, float]:
    """Tokens a second for the prompt, and for the new tokens that follow it."""

    def rate(*test: object) -> float:
        # Flash attention is faster and is llama.cpp's default, except in llama-bench.
        command = ["llama-bench", "-m", path, "-t", threads, "-fa", 1, "-r", 1, "-o", "json", *test]
        done = subprocess.run(list(map(str, command)), check=True, capture_output=True)
        return float(json.loads(done.stdout)[0]["avg_ts"])

    return rate("-p", prompt, "-n", 0), rate("-p", 0, "-n", new, "-d", prompt)
