"""The operator `conv2d`, and the two that make its gradients.

Each is linear in both its operands, so the three also make each other's gradients.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from ._bridge import check_alike, describe, site_of
from ._registry import define

_OPTIONS = "int[2] stride, int[2] padding, int[2] dilation, str? precision, str? kernel"
_NO_GRADIENTS = (None,) * 5


def _empty_images(shape: Sequence[int], *operands: Tensor) -> Tensor:
    """As in PyTorch, the result is channels-last if an operand is."""
    last = torch.channels_last
    follows = any(t.is_contiguous(memory_format=last) and not t.is_contiguous() for t in operands)
    layout = last if follows else torch.contiguous_format
    first = operands[0]
    return torch.empty(shape, dtype=first.dtype, device=first.device, memory_format=layout)


def _allocate_output(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    check_alike("conv2d", x, weight, bias)
    stride, padding, dilation = options[:3]
    if x.dim() != 4 or weight.dim() != 4 or x.shape[1] != weight.shape[1]:
        raise ValueError(f"conv2d cannot apply weight {tuple(weight.shape)} to {tuple(x.shape)}")
    if bias is not None and bias.shape != (weight.shape[0],):
        shapes = f"bias {tuple(bias.shape)} with weight {tuple(weight.shape)}"
        raise ValueError(f"conv2d cannot use {shapes}")
    if min(*stride, *dilation) < 1 or min(padding) < 0:
        found = f"stride {stride}, dilation {dilation} and padding {padding}"
        raise ValueError(f"conv2d needs stride and dilation from 1, padding from 0, not {found}")
    shape = [x.shape[0], weight.shape[0]]
    for axis in range(2):
        padded = x.shape[2 + axis] + 2 * padding[axis]
        window = dilation[axis] * (weight.shape[2 + axis] - 1) + 1
        if window > padded:
            raise ValueError(f"conv2d's window of {window} exceeds the padded input of {padded}")
        shape.append((padded - window) // stride[axis] + 1)
    return _empty_images(shape, x, weight)


def _run_forward(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    y = _allocate_output(x, weight, bias, *options)
    operands = describe(x), describe(weight), None if bias is None else describe(bias), describe(y)
    _native.conv_forward(site_of(x), operands, options[:3], *options[3:])
    return y


def _forward_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    needs_x, needs_weight, needs_bias = ctx.needs_input_grad[:3]
    dx = _input_gradient(dy, weight, x.shape, *ctx.options) if needs_x else None
    dw = db = None
    if needs_weight:
        dw, db = _weight_gradient(x, dy, weight.shape, *ctx.options)
    elif needs_bias:
        db = dy.sum((0, 2, 3))
    return dx, dw, db if needs_bias else None, *_NO_GRADIENTS


conv2d = define(
    f"conv2d(Tensor x, Tensor weight, Tensor? bias, {_OPTIONS}) -> Tensor",
    run=_run_forward,
    allocate=_allocate_output,
    backward=_forward_backward,
)


def _allocate_dx(dy: Tensor, weight: Tensor, shape: Sequence[int], *_: Any) -> Tensor:
    check_alike("conv2d_input_gradient", dy, weight)
    return _empty_images(shape, dy, weight)


def _run_dx(dy: Tensor, weight: Tensor, shape: Sequence[int], *options: Any) -> Tensor:
    dx = _allocate_dx(dy, weight, shape)
    operands, geometry = (describe(dy), describe(weight), describe(dx)), options[:3]
    _native.conv_input_gradient(site_of(dy), operands, geometry, *options[3:])
    return dx


def _dx_backward(ctx: Any, of_dx: Tensor) -> tuple[Tensor | None, ...]:
    (dy, weight), options = ctx.saved_tensors, ctx.options[1:]
    of_weight = _weight_gradient(of_dx, dy, weight.shape, *options)[0]
    return conv2d(of_dx, weight, None, *options), of_weight, None, *_NO_GRADIENTS


_input_gradient = define(
    f"conv2d_input_gradient(Tensor dy, Tensor weight, SymInt[] shape, {_OPTIONS}) -> Tensor",
    run=_run_dx,
    allocate=_allocate_dx,
    backward=_dx_backward,
)


def _allocate_dw(x: Tensor, dy: Tensor, shape: Sequence[int], *_: Any) -> tuple[Tensor, Tensor]:
    check_alike("conv2d_weight_gradient", x, dy)
    return _empty_images(shape, x, dy), x.new_empty(shape[0])


def _run_dw(x: Tensor, dy: Tensor, shape: Sequence[int], *options: Any) -> tuple[Tensor, Tensor]:
    dw, db = _allocate_dw(x, dy, shape)
    operands, geometry = (describe(x), describe(dy), describe(dw), describe(db)), options[:3]
    _native.conv_weight_gradient(site_of(x), operands, geometry, *options[3:])
    return dw, db


def _dw_backward(ctx: Any, of_dw: Tensor, of_db: Tensor) -> tuple[Tensor | None, ...]:
    (x, dy), options = ctx.saved_tensors, ctx.options[1:]
    of_x = _input_gradient(dy, of_dw, x.shape, *options)
    return of_x, conv2d(x, of_dw, of_db, *options), None, *_NO_GRADIENTS


_weight_gradient = define(
    f"conv2d_weight_gradient(Tensor x, Tensor dy, SymInt[] shape, {_OPTIONS}) -> (Tensor, Tensor)",
    run=_run_dw,
    allocate=_allocate_dw,
    backward=_dw_backward,
)
