"""python -m portfire.chat, and the C example that runs the files it saves."""

import itertools
import json
import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional

from harness import BAD_INPUT, COMMAND, ROOT, UNSUPPORTED, USAGE
from portfire.chat._conversation import Conversation
from portfire.chat._file import Vocabulary, compile_file, export_decoder
from portfire.chat._generate import Generator, sampler
from portfire.chat._quantise import quantise, quantise_rows

WORDS, WIDTH, CONTEXT = 97, 64, 160


class SmallDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.project, self.head = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WORDS)
        self.keys, self.values = (nn.Buffer(torch.zeros(1, CONTEXT, WIDTH)) for _ in range(2))

    def forward(self, tokens, position):
        places = position + torch.arange(tokens.shape[0])
        query, key, value = self.project(self.words(tokens) + self.places(places))[None].chunk(3, 2)
        self.keys.index_copy_(1, places, key)
        self.values.index_copy_(1, places, value)
        visible = torch.arange(CONTEXT) <= places[:, None]
        mixed = functional.scaled_dot_product_attention(20 * query, self.keys, self.values, visible)
        return self.head(mixed[0, -1])


@torch.no_grad()
def eager_answer(decoder, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(decoder(torch.tensor(tokens), torch.tensor(0)).argmax()))
    return tokens[len(prompt) :]


def test_a_saved_chat_gives_eagers_tokens_in_python_and_c(tmp_path):
    decoder, path = SmallDecoder(), tmp_path / "chat.pfx"
    quantise(decoder, "int4", torch.float32)
    vocabulary = Vocabulary([b"%d " % token for token in range(WORDS)], [], [5], [7])
    compile_file(path, export_decoder(decoder, CONTEXT), vocabulary, CONTEXT, "cpu")
    prompt = [5, 17, 3, 7]
    want = eager_answer(decoder, prompt, 64)
    assert len(set(want)) > 8

    generator, greedy = Generator(path, "cpu"), sampler(0, None)
    assert generator.answer(prompt, 64, greedy).tokens == want
    assert generator.weight_bytes() < 0.4 * generator.cache_bytes()
    branch = [*prompt, *want[:9], 1]  # whose start the cache holds already
    assert generator.answer(branch, 5, greedy).tokens == eager_answer(decoder, branch, 5)
    assert len(generator.answer([1] * (CONTEXT - 2), 9, greedy).tokens) == 3
    with pytest.raises(ValueError, match=f"161 tokens, and the context holds {CONTEXT}"):
        generator.answer([1] * 161, 1, greedy)

    line = [COMMAND.parent / "examples/generate", path, "17 3 ", "64"]
    printed = subprocess.run(line, check=True, capture_output=True).stdout
    assert [int(word) for word in printed.split()] == want


@pytest.mark.parametrize("bits", [4, 8])
def test_quantising_errs_by_about_a_quarter_step(bits):
    matrix = torch.cat([torch.randn(40, 96), torch.zeros(1, 96)])
    codes, scales = quantise_rows(matrix, bits, torch.float16)
    steps = matrix.unflatten(1, (3, 32)).abs().amax(2) / 2 ** (bits - 1)
    assert ((codes * scales.float()).flatten(1) - matrix).abs().mean() < 0.27 * steps.mean()
    assert (int(codes.min()), int(codes.max())) == (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def test_sampling_follows_the_softmax():
    logits, sample = torch.tensor([0.0, 1.0, 2.0]), sampler(2, seed=0)
    counts = torch.tensor([sample(logits.numpy()) for _ in range(4000)]).bincount()
    assert torch.allclose(counts / 4000, (logits / 2).softmax(0), atol=0.03)


class ByteTokenizer:
    """Drops a space at the start of a text, as SentencePiece does."""

    chat_template = None

    def encode(self, text):
        return text.encode()

    def decode(self, tokens, **_):
        return bytes(tokens).decode(errors="replace").removeprefix(" ")


class Parrot(Generator):
    """Says the same each time, through the real generator's loop."""

    def __init__(self, text, context):
        self.context, self.most_tokens, self.ends, self.cached = context, 512, set(), []
        self.program = lambda *_: None
        said = itertools.cycle(text.encode())
        self.conversation = Conversation(
            ByteTokenizer(), self, len(text.encode()), lambda _: next(said)
        )


def test_streaming_keeps_characters_whole_and_spaces_in_place():
    text, pieces = "if é:\n    こんにちは 🙂", []
    assert Parrot(text, 99).conversation.ask("?", pieces.append)[0] == text
    assert [piece for piece in pieces if piece] == list(text)


def test_a_long_conversation_forgets_its_oldest_turns():
    parrot = Parrot("ok", context=16)
    for question in "aaa", "bbb", "ccc", "ddd":
        assert parrot.conversation.ask(question)[0] == "ok"
    with pytest.raises(ValueError, match="17 tokens"):
        parrot.conversation.ask("e" * 17)
    parrot.conversation.ask("f")
    assert bytes(parrot.cached) == b"cccokdddokfo"


def chat(*arguments, cache, status=0, typed="", prelude="pass"):
    script = f"import runpy, sys; {prelude}; runpy.run_module('portfire.chat', run_name='__main__')"
    search_path = os.pathsep.join([str(ROOT / "python"), *sys.path])
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        input=typed,
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": search_path, "PORTFIRE_CACHE_DIR": str(cache)},
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_a_missing_package_is_named(tmp_path):
    done = chat("x", cache=tmp_path, status=USAGE, prelude="sys.modules['transformers'] = None")
    assert "pip install transformers" in done.stderr


def save_random_model(folder, architecture, **options):
    hf = pytest.importorskip("transformers", reason="Transformers is not installed")
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({f"w{k}": k for k in range(WORDS)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for m in messages %}w1 {{ m.content }} w2 {% endfor %}w3"
    hf.TokenizersBackend(tokenizer_object=words, chat_template=template).save_pretrained(folder)
    sizes = {"hidden_size": WIDTH, "num_attention_heads": 4, "num_hidden_layers": 2}
    ids = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"])
    config = hf.AutoConfig.for_model(
        architecture,
        vocab_size=WORDS,
        intermediate_size=96,
        max_position_embeddings=CONTEXT,
        initializer_range=0.3,
        **sizes | ids | options,
    )
    model = hf.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    return model


GROUPED = {"num_key_value_heads": 2, "head_dim": 16}
ARCHITECTURES = {
    "llama": GROUPED,
    "qwen3": GROUPED,
    "gemma": GROUPED,
    "gemma2": GROUPED | {"sliding_window": 8},
    "gemma3_text": GROUPED | {"sliding_window": 8},
    "phi": {},
    "phi3": {},
    "gpt2": {},
}


@pytest.mark.full
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_tokens_are_transformers(architecture, tmp_path):
    model = save_random_model(tmp_path, architecture, **ARCHITECTURES[architecture])
    flags = "--prompt", "w9 w40 w17 w80", "--max-new-tokens", 40, "--json"
    got = json.loads(chat(tmp_path, *flags, cache=tmp_path / "cache").stdout)
    prompt = torch.tensor([[1, 9, 40, 17, 80, 2, 3]])
    assert (
        got["tokens"] == model.generate(prompt, max_new_tokens=40, do_sample=False)[0, 7:].tolist()
    )
    assert got["text"].split() == [f"w{token}" for token in got["tokens"]]


@pytest.mark.full
def test_a_second_start_uses_the_cache_until_the_model_changes(tmp_path):
    save_random_model(tmp_path, "gpt2")
    flags, cache = (tmp_path, "--quantize", "int8", "--max-new-tokens", 5), tmp_path / "cache"
    assert "exporting" in chat(*flags, "-o", tmp_path / "saved.pfx", cache=cache).stderr
    warm = chat(*flags, cache=cache, typed="w5\nw6 w7\n")
    assert [len(line.split()) for line in warm.stdout.splitlines()] == [5, 5]
    assert "exporting" not in warm.stderr
    assert "compiling" not in warm.stderr
    refusal = chat(*flags, "--prompt", "w5 " * CONTEXT, cache=cache, status=BAD_INPUT).stderr
    assert f"the context holds {CONTEXT}" in refusal
    weights = tmp_path / "model.safetensors"
    before = weights.stat()
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "exporting" in chat(*flags, cache=cache).stderr
    assert len(list(cache.glob("chat/*.pfx"))) == 1


@pytest.mark.full
def test_models_that_cannot_run_are_named(tmp_path):
    save_random_model(tmp_path, "mamba")
    assert "MambaForCausalLM" in chat(tmp_path, cache=tmp_path / "cache", status=UNSUPPORTED).stderr
    (tmp_path / "empty").mkdir()
    assert (
        "config.json" in chat(tmp_path / "empty", cache=tmp_path / "cache", status=BAD_INPUT).stderr
    )
