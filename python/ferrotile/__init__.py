"""GPU kernels written in Rust. The operators and layers are in `ferrotile.torch`."""

from . import _native

__version__: str = _native.VERSION
