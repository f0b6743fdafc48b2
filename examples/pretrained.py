"""Exports two pretrained models from Hugging Face, and compares Portfire's answers with PyTorch's.

`make pretrained` runs this. The archives stay in build/pretrained, to be tried with the command.
Arguments are passed on to it, as in `make pretrained ARGS='--schedule gpu'`.
"""

import subprocess
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_sample_image
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

BUILD = Path(__file__).resolve().parents[1] / "build"
RESNET = "timm/resnet18.a1_in1k"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "The kernel was compiled for the graphics card.",
    "We built the program to run on a GPU.",
    "She planted tulips along the garden wall.",
]


def both_ways(name: str, model: nn.Module, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Gives Portfire's answer and PyTorch's."""
    folder = BUILD / "pretrained" / name
    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(torch.export.export(model.eval(), (), inputs), folder / "model.pt2")
    save_file(inputs, folder / "in.safetensors")
    arguments = ["run", "model.pt2", "-i", "in.safetensors", "-o", "out.safetensors", *sys.argv[1:]]
    subprocess.run([str(BUILD / "portfire"), *arguments], cwd=folder, check=True)
    with torch.no_grad():
        return load_file(folder / "out.safetensors")["output_0"], model(**inputs)


def classify() -> bool:
    print(f"\n{RESNET} on scikit-learn's photograph china.jpg", flush=True)
    model = timm.create_model(f"hf-hub:{RESNET}", pretrained=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    # By danielbuechele, under CC BY 2.0.
    photograph = prepare(Image.fromarray(load_sample_image("china.jpg")))
    answers = both_ways("resnet18", model, {"x": photograph[None].contiguous()})

    names = timm.data.ImageNetInfo()
    ours, theirs = (logits[0].softmax(0).topk(5) for logits in answers)
    print(f"  {'Portfire':<33}PyTorch")
    for place in range(5):
        for top in ours, theirs:
            name = names.index_to_description(int(top.indices[place])).split(",")[0]
            print(f"  {top.values[place]:8.3%} {name:<22}", end="")
        print()
    return torch.equal(ours.indices, theirs.indices) and torch.allclose(*answers, atol=1e-3)


class Embedder(nn.Module):
    """The encoder, then the mean over each sentence's tokens, scaled to length one."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(MINILM)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        tokens = self.encoder(input_ids, attention_mask).last_hidden_state
        weights = attention_mask[..., None]
        return nn.functional.normalize((tokens * weights).sum(1) / weights.sum(1))


def embed() -> bool:
    print(f"\n{MINILM}: likeness to the first sentence", flush=True)
    tokens = AutoTokenizer.from_pretrained(MINILM)(SENTENCES, padding=True, return_tensors="pt")
    inputs = {name: tokens[name] for name in ("input_ids", "attention_mask")}
    ours, theirs = both_ways("minilm", Embedder(), inputs)

    print("  Portfire   PyTorch")
    for k, sentence in enumerate(SENTENCES):
        print(f"  {ours[0] @ ours[k]:8.5f}  {theirs[0] @ theirs[k]:8.5f}  {sentence}")
    print(f"  The embeddings differ by at most {(ours - theirs).abs().max():.1e}.")
    return torch.allclose(ours, theirs, atol=1e-5)


if __name__ == "__main__":
    if not all([classify(), embed()]):
        sys.exit("Portfire's answers are not PyTorch's.")
    print("\nPortfire's answers are PyTorch's.")
