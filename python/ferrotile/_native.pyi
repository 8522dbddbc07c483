from collections.abc import Sequence
from typing import Any, TypeAlias

from torch import Tensor, dtype

# Those of the two factors and the bias; or None, if the pass has to go by the dispatcher.
_Gradients: TypeAlias = tuple[Tensor | None, Tensor | None, Tensor | None] | None

VERSION: str
PRECISIONS: list[str]
BATCH_INVARIANT: str

class Call:
    is_recorded: bool
    autocast: dtype | None

def examine(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Call | None: ...
def matmul(a: Tensor, b: Tensor, precision: str | None, kernel: str | None) -> Tensor: ...
def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, precision: str | None, kernel: str | None
) -> Tensor: ...
def linear_backward(
    call: Call,
    dy: Tensor,
    x: Tensor | None,
    weight: Tensor | None,
    precision: str | None,
    kernel: str | None,
) -> _Gradients: ...

# The options are activation, keep, precision and kernel.
def fused_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, *options: Any
) -> tuple[Tensor, Tensor | None]: ...
def activation_gradient(before: Tensor, dy: Tensor, activation: str) -> Tensor: ...

# The others are the last four of `linear_backward`.
def fused_linear_backward(
    call: Call, before: Tensor, dy: Tensor, activation: str, *others: Any
) -> _Gradients: ...
def grouped_matmul(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor: ...
def grouped_weight_gradient(x: Tensor, dy: Tensor, ends: Tensor) -> Tensor: ...
def scaled_matmul(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, *options: Any
) -> Tensor: ...
def quantize(x: Tensor, scaling: str) -> tuple[Tensor, Tensor]: ...

# The options are stride, padding, dilation, precision and kernel.
def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor: ...
def conv2d_input_gradient(
    dy: Tensor, weight: Tensor, shape: Sequence[int], *options: Any
) -> Tensor: ...
def conv2d_weight_gradient(
    with_bias: bool, x: Tensor, dy: Tensor, shape: Sequence[int], *options: Any
) -> tuple[Tensor, Tensor | None]: ...
def conv2d_backward(
    call: Call, dy: Tensor, x: Tensor | None, weight: Tensor | None, *options: Any
) -> _Gradients: ...
