"""Fine-tunes ImageNet's ResNet-18 to read digits, through torch.compile: finetune.py [DEVICE]

`make finetune` runs this. The model stays on the CPU in PyTorch's eyes, whatever the device.
"""

import sys

import timm
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from portfire._backend import backend  # with the package installed, backend="portfire" does

BATCH, EPOCHS, HELD_OUT = 32, 2, 357


def digits() -> tuple[Tensor, Tensor]:
    """scikit-learn's 1,797 pictures of 8x8, shuffled and enlarged."""
    data = load_digits()
    order = torch.randperm(len(data.target))
    pictures = torch.tensor(data.images, dtype=torch.float32)[order, None] / 8 - 1
    enlarged = nn.functional.interpolate(pictures, 48, mode="bilinear").repeat(1, 3, 1, 1)
    return enlarged, torch.tensor(data.target)[order]


def accuracy(model: nn.Module, pictures: Tensor, labels: Tensor) -> float:
    """By PyTorch itself, so that it checks what Portfire has trained."""
    with torch.no_grad():
        return float((model.eval()(pictures).argmax(1) == labels).float().mean())


def main() -> None:
    torch.manual_seed(0)
    pictures, labels = digits()
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=10)
    options = {"device": sys.argv[1] if sys.argv[1:] else None, "fallback": False}
    fast = torch.compile(model, backend=backend, options=options)  # type: ignore[arg-type]
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)

    score = accuracy(model, pictures[:HELD_OUT], labels[:HELD_OUT])
    print(f"before: {score:.1%} of the held-out digits are right", flush=True)
    for epoch in range(1, EPOCHS + 1):
        model.train()
        for batch in (HELD_OUT + torch.randperm(len(labels) - HELD_OUT)).split(BATCH):  # type: ignore[no-untyped-call]
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(fast(pictures[batch]), labels[batch])
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
        score = accuracy(model, pictures[:HELD_OUT], labels[:HELD_OUT])
        print(f"epoch {epoch}: the last loss is {loss.item():.3f}, and {score:.1%} are right")
    if score < 0.9:
        sys.exit("The model has not learned.")


if __name__ == "__main__":
    main()
