//! Multiplies `cust`'s buffers on `cust`'s stream.

use cust::prelude::*;
use interop::{A, B, PRODUCT, multiply};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let _context = cust::quick_init()?;
    let stream = Stream::new(StreamFlags::DEFAULT, None)?;
    let (a, b) = (DeviceBuffer::from_slice(&A)?, DeviceBuffer::from_slice(&B)?);
    let c = DeviceBuffer::from_slice(&[f32::NAN; 4])?;

    let addresses = [&a, &b, &c].map(|buffer| buffer.as_device_ptr().as_raw());
    // SAFETY: `cust` uses the primary context, and everything lives until the wait below.
    unsafe { multiply(&ferrotile::Device::cuda(0)?, stream.as_inner().cast(), addresses) }?;
    stream.synchronize()?;

    assert_eq!(c.as_host_vec()?, PRODUCT);
    println!("{PRODUCT:?}, in cust's memory");
    Ok(())
}
