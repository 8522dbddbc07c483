//! A tensor, as Python describes it.

use ferrotile::{DType, MAX_RANK, Result, Stream, View, ViewMut};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// In the order of `DTYPE_CODES` in `_bridge.py`.
const DTYPES: [DType; 3] = [DType::F32, DType::BF16, DType::F16];

/// The address, the shape, the strides in elements, and the index of the type in [`DTYPES`].
#[derive(FromPyObject)]
pub struct Operand(
    u64,
    #[pyo3(from_py_with = axes)] Axes,
    #[pyo3(from_py_with = axes)] Axes,
    #[pyo3(from_py_with = dtype)] DType,
);

/// A number for each axis. A `Vec` would cost every call eight allocations.
struct Axes([usize; MAX_RANK], usize);

impl Axes {
    fn get(&self) -> &[usize] {
        &self.0[..self.1]
    }
}

fn axes(object: &Bound<'_, PyAny>) -> PyResult<Axes> {
    let tuple = object.cast::<PyTuple>()?;
    let mut axes = Axes([0; MAX_RANK], tuple.len());
    let used = axes.0.get_mut(..axes.1).ok_or_else(|| PyValueError::new_err("too many axes"))?;
    for (index, value) in used.iter_mut().enumerate() {
        *value = tuple.get_borrowed_item(index)?.extract()?;
    }
    Ok(axes)
}

fn dtype(code: &Bound<'_, PyAny>) -> PyResult<DType> {
    let dtype = DTYPES.get(code.extract::<usize>()?).copied();
    dtype.ok_or_else(|| PyValueError::new_err("unknown dtype code"))
}

impl Operand {
    pub fn input<'a>(&self, stream: &'a Stream) -> Result<View<'a>> {
        // SAFETY: it describes a live tensor of the stream's device. PyTorch's allocator reuses
        // memory only in stream order, and its users order their other streams.
        unsafe { View::from_raw_parts(stream.device(), self.0, self.1.get(), self.2.get(), self.3) }
    }

    pub fn output<'a>(&self, stream: &'a Stream) -> Result<ViewMut<'a>> {
        // SAFETY: as above, and an output has just been allocated, so that nothing else has it.
        unsafe {
            ViewMut::from_raw_parts(stream.device(), self.0, self.1.get(), self.2.get(), self.3)
        }
    }
}
