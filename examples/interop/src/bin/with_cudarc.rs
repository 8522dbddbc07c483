//! Multiplies `cudarc`'s buffers on `cudarc`'s stream. `candle` keeps its tensors in the same.

use cudarc::driver::{CudaContext, DevicePtr, DevicePtrMut};
use interop::{A, B, PRODUCT, multiply};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = ferrotile::Device::cuda(0)?;
    let stream = CudaContext::new(0)?.new_stream()?;
    let (a, b) = (stream.clone_htod(&A)?, stream.clone_htod(&B)?);
    let mut c = stream.alloc_zeros::<f32>(4)?;
    {
        // Dropping these guards tells `cudarc` that the work has been enqueued.
        let ((a, _a_guard), (b, _b_guard)) = (a.device_ptr(&stream), b.device_ptr(&stream));
        let (c, _c_guard) = c.device_ptr_mut(&stream);
        // SAFETY: `cudarc` uses the primary context, and frees memory in stream order.
        unsafe { multiply(&device, stream.cu_stream().cast(), [a, b, c]) }?;
    }

    assert_eq!(stream.clone_dtoh(&c)?, PRODUCT);
    println!("{PRODUCT:?}, in cudarc's memory");
    Ok(())
}
