"""Registers operators with PyTorch, and lets plain eager calls take a short way to them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_LIBRARY = torch.library.Library("ferrotile", "DEF")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def define(
    schema: str,
    *,
    run: Callable[..., Any],
    allocate: Callable[..., Any],
    backward: Callable[..., Any],
) -> Callable[..., Any]:
    """Defines `torch.ops.ferrotile.NAME`, and returns the quickest correct way to call it.

    `allocate` checks the arguments and makes the outputs, for real and for fake tensors alike.
    `backward` finds the first two arguments in `ctx.saved_tensors`, and in `ctx.options` those
    after the last tensor.
    """
    name = schema.partition("(")[0]
    tensor_count = schema.partition("->")[0].count("Tensor")

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(inputs[0], inputs[1])
        ctx.options = inputs[tensor_count:]

    # An output's layout may follow the inputs', so a compiler must leave those as they were.
    _LIBRARY.define(schema, tags=(torch.Tag.needs_fixed_stride_order, torch.Tag.pt2_compliant_tag))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    qualified = f"ferrotile::{name}"
    torch.library.register_fake(qualified, allocate, lib=_LIBRARY)
    torch.library.register_autograd(qualified, backward, setup_context=save, lib=_LIBRARY)
    operator = getattr(torch.ops.ferrotile, name).default

    def forward(ctx: Any, *inputs: Any) -> Any:
        save(ctx, inputs, None)
        return run(*inputs)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(f"ferrotile_{name}", (torch.autograd.Function,), methods)
    # What `Function.apply` adds to this serves only functorch, which goes by the dispatcher.
    run_with_autograd = super(torch.autograd.Function, function).apply

    def call(*inputs: Any) -> Any:
        # The dispatcher enters Python twice, which costs more than the rest of a small call.
        if torch.compiler.is_compiling() or _is_watched():
            return operator(*inputs)
        needs_autograd = forward_ad._current_level >= 0
        for tensor in inputs[:tensor_count]:
            if tensor is None:
                continue
            if type(tensor) not in _PLAIN_TYPES or tensor.is_meta:
                return operator(*inputs)
            # The dispatcher puts these lazy values in memory. The gradient of `sgn` is such a zero.
            if tensor.is_neg() or tensor._is_zerotensor():
                return operator(*inputs)
            needs_autograd = needs_autograd or tensor.requires_grad and torch.is_grad_enabled()
        return run_with_autograd(*inputs) if needs_autograd else run(*inputs)

    return call


def _is_watched() -> bool:
    """Whether a mode, a transform, a tracer or the profiler expects to see each operator."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch.autograd._profiler_enabled()
    )
