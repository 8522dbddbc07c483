"""Times `ferrotile.torch.Linear` against `nn.Linear` on the GPU: a large layer, and the host."""

import copy
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

import ferrotile.torch as ft


def on_device(call: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    start.record()
    for _ in range(5):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1000 / 5


def on_host(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(200):
        call()
    return (time.perf_counter() - start) * 1e6 / 200


def alternate(
    clock: Callable[[Callable[[], object]], float], *calls: Callable[[], object]
) -> list[float]:
    """The median microseconds of each call. Taking turns shares out any drift of the clocks."""
    rounds = [[clock(call) for call in calls] for _ in range(9)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def large_layer(dtype: torch.dtype, precision: str) -> None:
    stock = nn.Linear(4096, 4096, device="cuda", dtype=dtype)
    ours = ft.convert(copy.deepcopy(stock), precision)
    x = torch.randn(4096, 4096, device="cuda", dtype=dtype, requires_grad=True)
    dy = torch.randn_like(x)

    def step(layer: nn.Module) -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(layer(x), [x, *layer.parameters()], dy)

    tolerance = 1e-5 if dtype == torch.float32 else 1e-2
    for theirs, mine in zip(step(stock), step(ours), strict=True):
        assert (theirs - mine).float().norm() <= tolerance * theirs.float().norm()
    before, after = alternate(on_device, lambda: step(stock), lambda: step(ours))
    print(
        f"forward and backward, {precision}: {before:.0f} -> {after:.0f} us, {before / after:.2f}x"
    )


def host_cost(dtype: torch.dtype, requires_grad: bool) -> None:
    x, weight, bias = (
        torch.randn(shape, device="cuda", dtype=dtype, requires_grad=requires_grad)
        for shape in [(64, 256), (128, 256), (128,)]
    )
    calls = (lambda: nn.functional.linear(x, weight, bias), lambda: ft.linear(x, weight, bias))
    before, after = alternate(on_host, *calls)
    print(f"host time of a call, {dtype}, {requires_grad=}: {before:.1f} -> {after:.1f} us")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("this needs a GPU")
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    large_layer(torch.float32, "f32-split")
    large_layer(torch.bfloat16, "bf16")
    for dtype in (torch.float32, torch.bfloat16):
        host_cost(dtype, requires_grad=False)
        host_cost(dtype, requires_grad=True)
