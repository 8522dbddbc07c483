#!/usr/bin/env python3
"""Seconds for an epoch on the CPU: PyTorch's and ferrotile's, on the same cores.

    cpu_baseline.py MNIST_DIR [--ferrotile BINARY] [--threads N] [--steps N] [--rounds N]
                    [--model NAME]...

Prints one JSON object a model. Both sides train in f32 with Adadelta on batches of 64, and each
reports its fastest of `--rounds` turns, taken alternately. With `--steps`, a turn is that many
steps, and the time is scaled up to an epoch.
"""

import argparse
import gzip
import json
import os
import subprocess
import time
from pathlib import Path

import torch
from torch import Tensor, nn

BATCH = 64


def read_idx(folder: Path, name: str, header_bytes: int) -> Tensor:
    path = next(folder.glob(f"{name}*"), None)
    if path is None:
        raise SystemExit(f"{folder} holds no {name} file")
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return torch.frombuffer(bytearray(content[header_bytes:]), dtype=torch.uint8)


def layers(model: str) -> list[nn.Module]:
    if model == "mlp":
        return [nn.Flatten(), nn.Linear(28 * 28, 512), nn.ReLU(), nn.Linear(512, 10)]
    convolutions = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU()]
    pool = [nn.MaxPool2d(2), nn.Dropout2d(0.25), nn.Flatten()]
    head = [nn.Linear(64 * 12 * 12, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10)]
    return convolutions + pool + head


def pytorch_seconds_an_image(model: str, images: Tensor, labels: Tensor, steps: int) -> float:
    network = nn.Sequential(*layers(model))
    optimizer = torch.optim.Adadelta(network.parameters())

    def train(order: Tensor) -> None:
        for batch in order.split(BATCH):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(network(images[batch]), labels[batch])
            torch.autograd.backward(loss)
            optimizer.step()

    train(torch.arange(3 * BATCH))  # Leaves PyTorch's one-time set-up out.
    start = time.perf_counter()
    order = torch.randperm(len(labels))[: steps * BATCH]
    train(order)
    return (time.perf_counter() - start) / len(order)


def ferrotile_seconds_an_image(model: str, options: argparse.Namespace) -> float:
    command = [options.ferrotile, "train", "--json", "--device", "cpu", "--model", model]
    command += ["--data", str(options.data), "--epochs", "1", "--max-steps", str(options.steps)]
    environment = os.environ | {"RAYON_NUM_THREADS": str(options.threads)}
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    report = next(row for row in map(json.loads, output.splitlines()) if "epoch_s" in row)
    return float(report["epoch_s"] / report["train_images"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--ferrotile", default="target/release/ferrotile")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--steps", type=int, default=938)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--model", action="append", choices=["mlp", "cnn"])
    options = parser.parse_args()

    # The child process inherits these cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    torch.set_num_threads(options.threads)
    pixels = read_idx(options.data, "train-images", 16).view(-1, 1, 28, 28)
    images = (pixels / 255 - 0.1307) / 0.3081
    labels = read_idx(options.data, "train-labels", 8).long()

    for model in options.model or ["mlp", "cnn"]:
        theirs, ours = [], []
        for _ in range(options.rounds):
            theirs.append(
                len(labels) * pytorch_seconds_an_image(model, images, labels, options.steps)
            )
            ours.append(len(labels) * ferrotile_seconds_an_image(model, options))
        row = {"pytorch_s": min(theirs), "ferrotile_s": min(ours), "ratio": min(ours) / min(theirs)}
        rounded = {key: round(value, 3) for key, value in row.items()}
        print(json.dumps({"model": model, "threads": options.threads} | rounded), flush=True)


if __name__ == "__main__":
    main()
