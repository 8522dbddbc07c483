"""Profiles forward and backward of the MNIST network, stock beside ours, on the CPU and the GPU."""

import argparse
import copy
import re
from itertools import zip_longest

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile
from train_mnist import BATCH, cnn

import ferrotile.torch as ft

NAME_WIDTH = 44


def shortened(name: str) -> str:
    # PyTorch books a custom operator's time under the autograd function that it generates for it.
    name = re.sub(r"GeneratedBackwardFor_ferrotile_(\w+)_default", r"ferrotile::\1", name)
    return name.removeprefix("void ").replace("at::native::", "")[:NAME_WIDTH]


def table(title: str, model: nn.Module, device: str, steps: int, rows: int) -> list[str]:
    """The costliest operators on the CPU, or kernels on the GPU, with their time in one step."""
    images = torch.randn(BATCH, 1, 28, 28, device=device)
    labels = torch.randint(10, (BATCH,), device=device)

    def run(count: int) -> None:
        for _ in range(count):
            model.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
        if device == "cuda":
            torch.cuda.synchronize()

    run(2)
    activity = ProfilerActivity.CUDA if device == "cuda" else ProfilerActivity.CPU
    with profile(activities=[activity]) as profiler:
        run(steps)
    clock = "self_device_time_total" if device == "cuda" else "self_cpu_time_total"
    entries = [(getattr(e, clock) / steps, e.count / steps, e.key) for e in profiler.key_averages()]
    entries = sorted((entry for entry in entries if entry[0] > 0), reverse=True)
    total = sum(entry[0] for entry in entries), sum(entry[1] for entry in entries), "all"

    lines = [f"{title + ' on ' + device:<{NAME_WIDTH}} {'calls':>5} {'us':>9}"]
    for microseconds, calls, name in [*entries[:rows], total]:
        lines.append(f"{shortened(name):<{NAME_WIDTH}} {calls:>5.0f} {microseconds:>9.1f}")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="tf32", help="ours on the GPU; the CPU uses f32")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--rows", type=int, default=12)
    args = parser.parse_args()

    # Let PyTorch round to tf32 exactly when we do.
    torch.backends.cudnn.allow_tf32 = args.precision == "tf32"
    torch.backends.cuda.matmul.allow_tf32 = args.precision == "tf32"
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        stock = cnn().to(device)
        ours = ft.convert(copy.deepcopy(stock), args.precision if device == "cuda" else "f32")
        left = table("PyTorch", stock, device, args.steps, args.rows)
        right = table("ferrotile", ours, device, args.steps, args.rows)
        for pair in zip_longest(left, right, fillvalue=" " * len(left[0])):
            print(" | ".join(pair))
        print()


if __name__ == "__main__":
    main()
