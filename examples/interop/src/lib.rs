//! The part that is the same whoever owns the memory.

use std::ffi::c_void;

use ferrotile::{DType, Device, Result, Stream, View, ViewMut, ops};

pub const A: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
pub const B: [f32; 6] = [1.0, 0.0, 0.0, 1.0, 1.0, 1.0];
pub const PRODUCT: [f32; 4] = [4.0, 5.0, 10.0, 11.0];

/// Enqueues `c = a * b` on `stream`, for row-major f32 matrices of 2 x 3, 3 x 2 and 2 x 2.
///
/// # Safety
///
/// The stream and three separate buffers must be of the device's primary context, and outlive the
/// work. Nothing on another stream may use the buffers meanwhile.
pub unsafe fn multiply(device: &Device, stream: *mut c_void, [a, b, c]: [u64; 3]) -> Result<()> {
    // SAFETY: the caller vouches for all four handles.
    unsafe {
        // A real program would keep this for many calls: it holds their workspace.
        let stream = Stream::from_raw(device, stream)?;
        let a = View::from_raw_parts(device, a, &[2, 3], &[3, 1], DType::F32)?;
        let b = View::from_raw_parts(device, b, &[3, 2], &[2, 1], DType::F32)?;
        let c = ViewMut::from_raw_parts(device, c, &[2, 2], &[2, 1], DType::F32)?;
        ops::matmul(&stream, a, b, c)
    }
}
