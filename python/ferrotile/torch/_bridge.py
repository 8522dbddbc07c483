"""Describes tensors and streams to the native module, which knows nothing of PyTorch."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from .._native import _Operand, _Site

DTYPE_CODES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2}


def check_alike(name: str, first: Tensor, *others: Tensor | None) -> None:
    """Refuses operands that are not all of one supported dtype and on one device."""
    dtype, device = first.dtype, first.device
    if dtype not in DTYPE_CODES:
        raise TypeError(f"{name} takes float32, bfloat16 or float16, not {dtype}")
    for other in others:
        if other is None:
            continue
        if other.device != device:
            raise ValueError(f"{name} needs one device, but got {device} and {other.device}")
        if other.dtype != dtype:
            raise TypeError(f"{name} needs one dtype, but got {dtype} and {other.dtype}")


def describe(tensor: Tensor) -> _Operand:
    """The result does not keep `tensor` alive: the caller must, until the native call returns."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), DTYPE_CODES[tensor.dtype]


def site_of(tensor: Tensor) -> _Site:
    """The device of `tensor`, with the stream that is current there now."""
    if tensor.is_cuda:
        index = tensor.get_device()
        # `torch.cuda.current_stream` takes longer than a launch does.
        return index, torch._C._cuda_getCurrentRawStream(index), _allocate
    if tensor.is_cpu:
        return -1, 0, _allocate
    raise ValueError(f"ferrotile runs on cuda and cpu, not on {tensor.device}")


def _allocate(index: int, size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device=index)
