//! A tensor, as Python describes it.

use ferrotile::{DType, Error, Result, Stream, View, ViewMut};
use pyo3::prelude::*;

/// In the order of `DTYPE_CODES` in `_bridge.py`.
const DTYPES: [DType; 3] = [DType::F32, DType::BF16, DType::F16];

/// The address, the shape, the strides in elements, and the index of the type in [`DTYPES`].
#[derive(FromPyObject)]
pub struct Operand(u64, Vec<usize>, Vec<usize>, usize);

impl Operand {
    pub fn input<'a>(&self, stream: &'a Stream) -> Result<View<'a>> {
        // SAFETY: it describes a live tensor of the stream's device. PyTorch's allocator reuses
        // memory only in stream order, and its users order their other streams.
        unsafe { View::from_raw_parts(stream.device(), self.0, &self.1, &self.2, self.dtype()?) }
    }

    pub fn output<'a>(&self, stream: &'a Stream) -> Result<ViewMut<'a>> {
        // SAFETY: as above, and an output has just been allocated, so that nothing else has it.
        unsafe { ViewMut::from_raw_parts(stream.device(), self.0, &self.1, &self.2, self.dtype()?) }
    }

    fn dtype(&self) -> Result<DType> {
        DTYPES.get(self.3).copied().ok_or_else(|| Error::argument("operand", "unknown dtype code"))
    }
}
