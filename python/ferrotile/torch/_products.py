"""The operators `matmul` and `linear`.

Their gradients are products too, made by the same operators, so they can be differentiated again.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _native
from ._bridge import check_alike, describe, site_of
from ._registry import define


def _rows(tensor: Tensor) -> Tensor:
    """Folds every axis but the last into one. It copies only if the strides cannot say that."""
    if tensor.dim() == 2:
        return tensor
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def _stack(tensor: Tensor, batch: torch.Size) -> Tensor:
    """Broadcasts the leading axes to `batch`, and folds them into one."""
    matrix = tensor.shape[-2:]
    return tensor.expand(*batch, *matrix).reshape(math.prod(batch), *matrix)


def _allocate_matmul(a: Tensor, b: Tensor, *_: Any) -> Tensor:
    check_alike("matmul", a, b)
    left, right = tuple(a.shape), tuple(b.shape)
    if len(left) < 2 or len(right) < 2 or left[-1] != right[-2]:
        raise ValueError(f"matmul cannot multiply {left} by {right}")
    batch = left[:-2]
    if len(right) > 2:
        try:
            batch = torch.broadcast_shapes(batch, right[:-2])
        except RuntimeError:
            raise ValueError(f"matmul cannot broadcast the batches of {left} and {right}") from None
    return a.new_empty(*batch, left[-2], right[-1])


def _run_matmul(a: Tensor, b: Tensor, precision: str | None, kernel: str | None) -> Tensor:
    product = _allocate_matmul(a, b)
    if b.dim() == 2:
        a, c = _rows(a), _rows(product)
    else:
        a, b, c = (_stack(tensor, product.shape[:-2]) for tensor in (a, b, product))
    _native.gemm(site_of(a), describe(a), describe(b), None, describe(c), precision, kernel)
    return product


def _matmul_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    a, b = ctx.saved_tensors
    da = db = None
    if ctx.needs_input_grad[0]:
        da = matmul(gradient, b.mT, *ctx.options).sum_to_size(a.shape)
    if ctx.needs_input_grad[1]:
        if b.dim() == 2:
            a, gradient = _rows(a), _rows(gradient)
        db = matmul(a.mT, gradient, *ctx.options).sum_to_size(b.shape)
    return da, db, None, None


matmul = define(
    "matmul(Tensor a, Tensor b, str? precision, str? kernel) -> Tensor",
    run=_run_matmul,
    allocate=_allocate_matmul,
    backward=_matmul_backward,
)


def _allocate_linear(x: Tensor, weight: Tensor, bias: Tensor | None, *_: Any) -> Tensor:
    check_alike("linear", x, weight, bias)
    shape, weights = tuple(x.shape), tuple(weight.shape)
    if not shape or len(weights) != 2 or shape[-1] != weights[1]:
        raise ValueError(f"linear cannot apply weight {weights} to input {shape}")
    if bias is not None and bias.shape != (weights[0],):
        raise ValueError(f"linear cannot use bias {tuple(bias.shape)} with weight {weights}")
    return x.new_empty(*shape[:-1], weights[0])


def _run_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, precision: str | None, kernel: str | None
) -> Tensor:
    y = _allocate_linear(x, weight, bias)
    x = _rows(x)
    added = None if bias is None else describe(bias)
    # Transposing the description is cheaper than making a view.
    address, (outputs, inputs), strides, code = describe(weight)
    transposed = address, (inputs, outputs), strides[::-1], code
    _native.gemm(site_of(x), describe(x), transposed, added, describe(_rows(y)), precision, kernel)
    return y


def _linear_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    needs_x, needs_weight, needs_bias = ctx.needs_input_grad[:3]
    dy = _rows(dy)
    dx = matmul(dy, weight, *ctx.options) if needs_x else None
    if dx is not None and x.dim() != 2:
        dx = dx.view(x.shape)
    dw = matmul(dy.mT, _rows(x), *ctx.options) if needs_weight else None
    return dx, dw, dy.sum(0) if needs_bias else None, None, None


linear = define(
    "linear(Tensor x, Tensor weight, Tensor? bias, str? precision, str? kernel) -> Tensor",
    run=_run_linear,
    allocate=_allocate_linear,
    backward=_linear_backward,
)
