from collections.abc import Callable, Sequence
from typing import TypeAlias

# The address, the shape, the strides in elements, and the code of the dtype.
_Operand: TypeAlias = tuple[int, tuple[int, ...], tuple[int, ...], int]
# The GPU's index or -1, the raw stream, and what allocates workspace there.
_Site: TypeAlias = tuple[int, int, Callable[[int, int], object]]
# Stride, padding and dilation.
_Geometry: TypeAlias = tuple[Sequence[int], Sequence[int], Sequence[int]]

VERSION: str
PRECISIONS: list[str]

def gemm(
    site: _Site,
    a: _Operand,
    b: _Operand,
    bias: _Operand | None,
    c: _Operand,
    precision: str | None,
    kernel: str | None,
) -> None: ...
def conv_forward(
    site: _Site,
    operands: tuple[_Operand, _Operand, _Operand | None, _Operand],
    geometry: _Geometry,
    precision: str | None,
    kernel: str | None,
) -> None: ...
def conv_input_gradient(
    site: _Site,
    operands: tuple[_Operand, _Operand, _Operand],
    geometry: _Geometry,
    precision: str | None,
    kernel: str | None,
) -> None: ...
def conv_weight_gradient(
    site: _Site,
    operands: tuple[_Operand, _Operand, _Operand, _Operand],
    geometry: _Geometry,
    precision: str | None,
    kernel: str | None,
) -> None: ...
