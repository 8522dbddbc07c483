"""Bad arguments raise ordinary exceptions that name the cause."""

import pytest
import torch
from torch.autograd import forward_ad

import ferrotile.torch as ft


def test_dtypes(device: str) -> None:
    x = torch.ones(2, 2, device=device)
    for dtype in (torch.float64, torch.int32, torch.complex64):
        with pytest.raises(TypeError, match=str(dtype)):
            ft.matmul(x.to(dtype), x.to(dtype))
    with pytest.raises(TypeError, match=r"torch\.float32 and torch\.float16"):
        ft.linear(x, x, x[0].half())


def test_devices(device: str) -> None:
    other = "meta" if device == "cpu" else "cpu"
    with pytest.raises(ValueError, match=f"one device, but got {device}.* and {other}"):
        ft.linear(torch.ones(2, 2, device=device), torch.ones(2, 2, device=other))


def test_shapes(device: str) -> None:
    def ones(*shape: int) -> torch.Tensor:
        return torch.ones(shape, device=device)

    image, window = ones(1, 1, 3, 3), ones(1, 1, 2, 2)
    calls = {
        r"\(2, 3\) by \(4, 5\)": lambda: ft.matmul(ones(2, 3), ones(4, 5)),
        "broadcast": lambda: ft.matmul(ones(2, 1, 1), ones(3, 1, 1)),
        r"multiply \(\)": lambda: ft.matmul(ones(), ones(2, 2)),
        r"weight \(4, 5\) to input \(2, 3\)": lambda: ft.linear(ones(2, 3), ones(4, 5)),
        r"bias \(1,\)": lambda: ft.linear(ones(2, 3), ones(4, 3), ones(1)),
        r"weight \(1, 2, 1, 1\)": lambda: ft.conv2d(image, ones(1, 2, 1, 1)),
        "window of 5": lambda: ft.conv2d(image, ones(1, 1, 5, 5)),
        r"stride \[0, 0\]": lambda: ft.conv2d(image, window, stride=0),
        r"padding \[-1, -1\]": lambda: ft.conv2d(image, window, padding=-1),
        "'same' at stride 1": lambda: ft.conv2d(image, window, stride=2, padding="same"),
        "`f64` is not one of": lambda: ft.matmul(ones(1, 1), ones(1, 1), "f64"),
        "unknown matmul kernel `fast`": lambda: ft.matmul(ones(1, 1), ones(1, 1), kernel="fast"),
        "'int8' is not one of": lambda: ft.Linear(1, 1, precision="int8"),
        "groups is 2": lambda: ft.Conv2d(2, 2, 1, groups=2),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_a_tangent_is_refused_rather_than_dropped() -> None:
    x = torch.ones(2, 2)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        ft.matmul(forward_ad.make_dual(x, x), x)
