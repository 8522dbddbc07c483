"""Trains the classic MNIST network in PyTorch, with ferrotile's layers swapped in."""

import argparse
import gzip
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import ferrotile.torch as ft

BATCH = 64
SAMPLE = Path(__file__).resolve().parent / "../../host/data"


def cnn() -> nn.Sequential:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Dropout2d(0.25), nn.Flatten()),
        *(nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10)),
    )


def read_split(folder: Path, split: str, device: str) -> tuple[Tensor, Tensor]:
    """Normalised images and their labels, from IDX files that may be compressed."""

    def payload(name: str, header_bytes: int) -> Tensor:
        found = [path for path in (folder / name, folder / f"{name}.gz") if path.is_file()]
        if not found:
            raise SystemExit(f"{folder} holds neither {name} nor {name}.gz")
        data = found[0].read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        return torch.frombuffer(bytearray(data[header_bytes:]), dtype=torch.uint8).to(device)

    pixels = payload(f"{split}-images-idx3-ubyte", 16).view(-1, 1, 28, 28)
    return (pixels / 255 - 0.1307) / 0.3081, payload(f"{split}-labels-idx1-ubyte", 8).long()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=SAMPLE, help="a folder of MNIST's IDX files")
    parser.add_argument("--epochs", type=int, default=14)
    parser.add_argument("--precision", default="tf32")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    images, labels = read_split(args.data, "train", args.device)
    test_images, test_labels = read_split(args.data, "t10k", args.device)
    hint = ", the sample: pass --data for all of MNIST" if args.data == SAMPLE else ""
    print(f"{len(labels)} images on {args.device}{hint}")

    torch.manual_seed(1)
    model = ft.convert(cnn().to(args.device), precision=args.precision)
    optimizer = torch.optim.Adadelta(model.parameters(), lr=1.0)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.7)

    for epoch in range(1, args.epochs + 1):
        start = time.perf_counter()
        model.train()
        for batch in torch.randperm(len(labels), device=args.device).split(BATCH):
            optimizer.zero_grad()
            F.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()

        model.eval()
        with torch.no_grad():
            guesses = torch.cat([model(some).argmax(1) for some in test_images.split(500)])
        accuracy = (guesses == test_labels).float().mean().item()
        print(f"epoch {epoch}: test accuracy {accuracy:.2%}, {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
