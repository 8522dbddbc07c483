"""The operator `fused_linear`: `activation(x @ weight.T + bias) + residual`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from . import _activations, _autocast, _products
from ._bilinear import total
from ._eager import dispatch
from ._registry import has_tangent, is_transformed, register, when_differentiated


def output_shape(
    x: Tensor, weight: Tensor, residual: Tensor | None, activation: str | None
) -> tuple[int, ...]:
    """Refuses an activation or a residual that does not fit, whoever is to apply them."""
    width = _activations.output_width(activation, math.prod(weight.shape[:-1]))
    shape = (*x.shape[:-1], width) if weight.dim() > 1 else tuple(x.shape[:-1])
    if residual is None:
        return shape
    if residual.dtype != x.dtype and _autocast.dtype_for(x) is None:
        raise TypeError(f"linear needs one dtype, but got {x.dtype} and {residual.dtype}")
    sizes = zip(residual.shape[::-1], shape[::-1], strict=False)
    if residual.dim() > len(shape) or any(own != size and own != 1 for own, size in sizes):
        raise ValueError(f"linear cannot add residual {tuple(residual.shape)} to {shape}")
    return shape


def linear(
    call: Any,
    tensors: tuple[Tensor, Tensor, Tensor | None],
    residual: Tensor | None,
    activation: str | None,
    method: tuple[str | None, str | None],
) -> Tensor:
    """The layer, on tensors that our kernels cover. `call` is from `_native.examine`."""
    x, weight, _ = tensors
    shape = output_shape(x, weight, residual, activation)
    if residual is not None:
        # Under autocast, a wider residual makes a wider sum.
        if _autocast.dtype_for(x) not in (None, residual.dtype):
            return linear(call, tensors, None, activation, method) + residual
        if residual.shape != shape:
            residual = residual.expand(shape)
        if call is not None and not call.is_recorded:
            call = _native.examine(x, residual)
    if call is not None and not call.is_recorded and call.autocast is None:
        return _native.fused_linear(*tensors, residual, activation, False, *method)[0]
    trains = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
    options = activation, trains and activation is not None, *method
    return dispatch("linear", _fused_linear, (*tensors, residual), options)[0]


def _run(x: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    y, before = _native.fused_linear(x, *others)
    return y, x.new_empty(0) if before is None else before


def _fake(
    x: Tensor, weight: Tensor, bias: Any, _: Any, activation: str | None, keep: bool, *method: Any
) -> tuple[Tensor, Tensor]:
    before = _products.fake_linear(x, weight, bias)
    y = x.new_empty((*x.shape[:-1], _activations.output_width(activation, weight.shape[0])))
    return y, before if keep else x.new_empty(0)


class _FusedLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, *arguments: Any) -> Any:
        x, weight, bias, _, ctx.activation, ctx.keeps, *ctx.options = arguments
        ctx.call, ctx.shapes, ctx.needs = call, (x.shape, weight.shape), ctx.needs_input_grad[1:5]
        y, before = _fused_linear(*arguments)
        # Only a pass that has to compute `before` again needs all three.
        if ctx.activation is None or ctx.keeps or not any(ctx.needs[:3]):
            x, weight, bias = x if ctx.needs[1] else None, weight if ctx.needs[0] else None, None
        ctx.save_for_backward(x, weight, bias, before)
        ctx.set_materialize_grads(False)
        return y, before

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, of_before: Tensor | None) -> Any:
        found = _gradients(
            ctx, dy if any(ctx.needs[:3]) else None, of_before if ctx.keeps else None
        )
        return None, *found, dy if ctx.needs[3] else None, None, None, None, None


def _gradients(ctx: Any, dz: Tensor | None, of_before: Tensor | None) -> Sequence[Tensor | None]:
    """Those of the input, the weight and the bias, given those of the operator's two results."""
    x, weight, bias, before = ctx.saved_tensors
    is_eager = ctx.call is not None and not torch.compiler.is_compiling()
    others = x, weight, *ctx.options
    if dz is not None and ctx.activation is not None:
        before = before if ctx.keeps else _products.linear(x, weight, bias, *ctx.options)
        if is_eager and of_before is None:
            found = _native.fused_linear_backward(ctx.call, before, dz, ctx.activation, *others)
            if found is not None:
                return found
        dz = _activations.gradient(before, dz, ctx.activation)
    dz = total(dz, of_before)
    if dz is None:
        return None, None, None
    found = _native.linear_backward(ctx.call, dz, *others) if is_eager else None
    return found or _products.linear_backward(ctx, x, weight, dz)


def _differentiable(x: Tensor, weight: Tensor, bias: Tensor | None, *others: Any) -> Any:
    residual, activation, keep, *method = others
    if not (is_transformed() or any(map(has_tangent, (x, weight, bias, residual)))):
        return _FusedLinear.apply(_native.examine(x, weight, bias), x, weight, bias, *others)
    before = _products.linear(x, weight, bias, *method)
    return _activations.unfused(before, activation, residual), before if keep else x.new_empty(0)


# The second result is the activation's argument if it is to `keep` that, and else empty.
_fused_linear = register(
    "fused_linear(Tensor x, Tensor weight, Tensor? bias, Tensor? residual, str? activation,"
    " bool keep, str? precision, str? kernel) -> (Tensor, Tensor)",
    _run,
    _fake,
    lambda x, weight, *_, out_shape: 2 * math.prod(x) * weight[0],
)
when_differentiated(_fused_linear, _differentiable)
