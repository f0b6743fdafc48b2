"""Trains the demo's model, and writes digits.pt2 and pictures.safetensors beside this file.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", made by
E. Alpaydin and C. Kaynak and published in the UCI Machine Learning Repository.
"""

import re
from pathlib import Path

import torch
from safetensors.torch import save_file
from sklearn.datasets import load_digits
from torch import Tensor, nn

HERE = Path(__file__).parent
HELD_OUT = 297
SHOWN = 8


class Reader(nn.Module):
    """From 8x8 pictures, 0 for paper to 1 for ink, to each digit's probability."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.Conv2d(16, 24, 3, padding=1), nn.BatchNorm2d(24), nn.ReLU()),
            nn.MaxPool2d(2),
        )
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.3), nn.Linear(24 * 4 * 4, 10))

    def forward(self, picture: Tensor) -> Tensor:
        return torch.softmax(self.head(self.features(picture)), dim=1)


def train(pictures: Tensor, labels: Tensor) -> Reader:
    model = Reader()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(20):
        for batch in torch.split(torch.randperm(len(pictures)), 50):
            loss = nn.functional.nll_loss(model(pictures[batch]).log(), labels[batch])
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
    return model.eval()


def save(model: Reader, sample: Tensor) -> None:
    program = torch.export.export(model, (sample,))
    # Export records where each node came from. Keep the files' names, but not their folders.
    for node in program.graph.nodes:
        if trace := node.meta.get("stack_trace"):
            node.meta["stack_trace"] = re.sub(r'File "[^"]*/', 'File "', trace)
    torch.export.save(program, HERE / "digits.pt2")


def main() -> None:
    torch.manual_seed(0)
    data = load_digits()
    order = torch.randperm(len(data.target))
    pictures = torch.tensor(data.images, dtype=torch.float32)[order, None] / 16
    labels = torch.tensor(data.target)[order]

    model = train(pictures[HELD_OUT:], labels[HELD_OUT:])
    right = model(pictures[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]
    print(f"{int(right.sum())} of {HELD_OUT} held-out pictures are read right")

    save(model, pictures[:1].clone())
    save_file({"pictures": pictures[:SHOWN]}, HERE / "pictures.safetensors")
    print("The demo shows", *labels[:SHOWN].tolist())


if __name__ == "__main__":
    main()
