"""The public functions: they add autocast and PyTorch's shorthands to the operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _convolution, _products
from ._bridge import DTYPE_CODES


def matmul(
    a: Tensor, b: Tensor, precision: str | None = None, *, kernel: str | None = None
) -> Tensor:
    """Like `torch.matmul`: for vectors, matrices, and batches of matrices that broadcast."""
    if _autocasts(a):
        (a, b), precision = _autocast(a, b), None
    if a.dim() == 1:
        return matmul(a.unsqueeze(0), b, precision, kernel=kernel).squeeze(-min(b.dim(), 2))
    if b.dim() == 1:
        return _products.matmul(a, b.unsqueeze(1), precision, kernel).squeeze(-1)
    return _products.matmul(a, b, precision, kernel)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    precision: str | None = None,
    *,
    kernel: str | None = None,
) -> Tensor:
    """Like `torch.nn.functional.linear`: `x @ weight.T + bias`, for any leading axes of `x`."""
    if _autocasts(x):
        (x, weight, bias), precision = _autocast(x, weight, bias), None
    return _products.linear(x, weight, bias, precision, kernel)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    precision: str | None = None,
    *,
    kernel: str | None = None,
) -> Tensor:
    """Like `torch.nn.functional.conv2d`, without groups."""
    if x.dim() == 3:
        geometry = stride, padding, dilation
        return conv2d(x.unsqueeze(0), weight, bias, *geometry, precision, kernel=kernel).squeeze(0)
    if _autocasts(x):
        (x, weight, bias), precision = _autocast(x, weight, bias), None
    stride, dilation = _pair("stride", stride), _pair("dilation", dilation)
    if isinstance(padding, str):
        x, padding = _named_padding(padding, x, weight, stride, dilation)
    padding = _pair("padding", padding)
    return _convolution.conv2d(x, weight, bias, stride, padding, dilation, precision, kernel)


def _pair(name: str, value: int | Sequence[int]) -> list[int]:
    values: list[Any] = list(value) if isinstance(value, (tuple, list)) else [value]
    if len(values) not in (1, 2):
        raise ValueError(f"conv2d takes one or two values for {name}, not {value}")
    return [values[0], values[-1]]


def _named_padding(
    name: str, x: Tensor, weight: Tensor, stride: list[int], dilation: list[int]
) -> tuple[Tensor, list[int]]:
    if name == "valid":
        return x, [0, 0]
    if name != "same" or stride != [1, 1]:
        raise ValueError(f"conv2d takes padding 'valid', or 'same' at stride 1, not '{name}'")
    height, width = (dilation[axis] * (weight.shape[axis - 2] - 1) for axis in range(2))
    # An odd total leaves one row or column more after the image than before it.
    if height % 2 or width % 2:
        x = torch.nn.functional.pad(x, (0, width % 2, 0, height % 2))
    return x, [height // 2, width // 2]


def _autocasts(tensor: Tensor) -> bool:
    on_gpu, on_cpu = torch.is_autocast_enabled("cuda"), torch.is_autocast_enabled("cpu")
    return bool(on_gpu and tensor.is_cuda or on_cpu and tensor.is_cpu)


def _autocast(first: Tensor, *others: Tensor | None) -> list[Any]:
    dtype = torch.get_autocast_dtype(first.device.type)
    return [
        t.to(dtype) if t is not None and t.dtype in DTYPE_CODES else t for t in (first, *others)
    ]
