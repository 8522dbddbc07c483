"""Layers that stand in for PyTorch's, and the function that swaps them into a model."""

import warnings
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .. import _native
from ._bridge import DTYPE_CODES
from ._functional import conv2d, linear

_Model = TypeVar("_Model", bound=nn.Module)


class _Method:
    """How a layer computes. Neither setting is part of its `state_dict`."""

    precision: str | None
    kernel: str | None

    def _set_method(self, precision: str | None, kernel: str | None) -> None:
        self.precision, self.kernel = _checked(precision), kernel

    def _describe_method(self) -> str:
        named = "" if self.kernel is None else f", kernel={self.kernel}"
        return f", precision={self.precision}{named}"


class Linear(nn.Linear, _Method):
    """`torch.nn.Linear`, with the same arguments and `state_dict`, on ferrotile's kernels."""

    def __init__(
        self, *args: Any, precision: str | None = None, kernel: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._set_method(precision, kernel)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, self.precision, kernel=self.kernel)

    def extra_repr(self) -> str:
        return super().extra_repr() + self._describe_method()


class Conv2d(nn.Conv2d, _Method):
    """`torch.nn.Conv2d`, with the same arguments and `state_dict`, but without groups."""

    def __init__(
        self, *args: Any, precision: str | None = None, kernel: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        if self.groups != 1:
            raise ValueError(f"ferrotile has no grouped convolution, and groups is {self.groups}")
        self._set_method(precision, kernel)

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            margins, padding = self._reversed_padding_repeated_twice, 0
            input = torch.nn.functional.pad(input, margins, self.padding_mode)
        geometry = self.stride, padding, self.dilation
        return conv2d(input, self.weight, self.bias, *geometry, self.precision, kernel=self.kernel)

    def extra_repr(self) -> str:
        return super().extra_repr() + self._describe_method()


_REPLACEMENTS = {nn.Linear: Linear, Linear: Linear, nn.Conv2d: Conv2d, Conv2d: Conv2d}


def convert(model: _Model, precision: str | None = None, *, kernel: str | None = None) -> _Model:
    """Turns the `nn.Linear` and `nn.Conv2d` layers of `model` into ours, in place, and returns it.

    Each layer stays the same object, with its parameters, hooks and ties, so an optimiser made
    earlier still works. One warning lists the layers that stay with PyTorch, and why.
    """
    _checked(precision)
    left = []
    for name, layer in model.named_modules():
        if not isinstance(layer, (nn.Linear, nn.modules.conv._ConvNd)):
            continue
        obstacle = _obstacle(layer)
        if obstacle is None:
            layer.__class__ = _REPLACEMENTS[type(layer)]
            layer._set_method(precision, kernel)
        else:
            left.append(f"{name or 'the model'} ({obstacle})")
    if left:
        warnings.warn(f"ferrotile leaves these layers to PyTorch: {', '.join(left)}", stacklevel=2)
    return model


def _obstacle(layer: nn.Module) -> str | None:
    # A subclass may have a `forward` of its own, or an owner that never calls it.
    if type(layer) not in _REPLACEMENTS:
        return f"a {type(layer).__name__}"
    if getattr(layer, "groups", 1) != 1:
        return f"groups={layer.groups}"
    if layer.weight.dtype not in DTYPE_CODES:
        return str(layer.weight.dtype)
    return None


def _checked(precision: str | None) -> str | None:
    if precision is not None and precision not in _native.PRECISIONS:
        raise ValueError(f"precision {precision!r} is not one of {', '.join(_native.PRECISIONS)}")
    return precision
