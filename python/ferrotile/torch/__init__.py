"""PyTorch operators and layers on ferrotile's kernels.

`precision` is "f32", "f32-split", "tf32", "bf16", "f16", or None to follow the tensors' dtype.
`kernel` names a matmul kernel to use instead of the one that dispatch would pick.
"""

from ._functional import conv2d, linear, matmul
from ._modules import Conv2d, Linear, convert

__all__ = ["Conv2d", "Linear", "conv2d", "convert", "linear", "matmul"]
