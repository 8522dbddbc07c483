//! Launches the kernel in `kernels/`: on the GPU if there is one, and on the simulator otherwise.

use ferrotile::{DType, Device, Error, Global, LaunchShape, Ptx, Result, Stream, Tensor};
use own_kernels::{TILE, TRANSPOSE, TransposeArgs};

static PTX: Ptx = Ptx::new(include!(concat!(env!("OUT_DIR"), "/ptx/index.rs")));

/// A safe operator: it checks everything that the kernel takes for granted.
fn transpose(stream: &Stream, matrix: &Tensor) -> Result<Tensor> {
    const OP: &str = "transpose";
    let (&[rows, columns], DType::F32) = (matrix.shape(), matrix.dtype()) else {
        return Err(Error::shape(OP, format!("{matrix:?} is no f32 matrix")));
    };
    let mut result = Tensor::zeros(stream, &[columns, rows], DType::F32)?;
    if matrix.is_empty() {
        return Ok(result);
    }
    let narrow = |size| u32::try_from(size).map_err(|_| Error::shape(OP, "a side is too long"));
    let (rows, columns) = (narrow(rows)?, narrow(columns)?);

    let mut work = stream.work(OP)?;
    let from = Global::from_address(work.read(&matrix.view())?);
    let to = Global::from_address(work.write(&result.view_mut())?);
    let shape = LaunchShape::new([columns.div_ceil(TILE), rows.div_ceil(TILE), 1], [TILE, TILE, 1]);
    // SAFETY: the kernel reads the elements of `matrix`, and writes each of `result` once.
    unsafe {
        work.launch_from(PTX, &TRANSPOSE, shape, &TransposeArgs { from, to, rows, columns })
    }?;
    Ok(result)
}

/// Whether the kernel agrees with the library's own transpose.
fn is_right(stream: &Stream, rows: usize, columns: usize) -> Result<bool> {
    let values: Vec<f32> = (0..rows * columns).map(|i| i as f32).collect();
    let matrix = Tensor::from_slice(stream, &[rows, columns], &values)?;
    let expected = matrix.view().t().to_vec::<f32>(stream)?;
    Ok(transpose(stream, &matrix)?.to_vec::<f32>(stream)? == expected)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::cuda(0).or_else(|_| Device::sim())?;
    if !is_right(&device.stream()?, 100, 70)? {
        return Err(format!("the transpose is wrong on {device}").into());
    }
    println!("the transpose is right on {device}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_edges(device: Device) -> Result<()> {
        for (rows, columns) in [(0, 3), (1, 1), (32, 32), (33, 70)] {
            assert!(is_right(&device.stream()?, rows, columns)?, "{rows} x {columns}");
        }
        Ok(())
    }

    #[test]
    fn right_on_the_simulator() -> Result<()> {
        check_edges(Device::sim()?)
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn right_on_the_gpu() -> Result<()> {
        check_edges(Device::cuda(0)?)
    }

    #[test]
    fn reads_each_element_once_with_no_bank_conflict() -> Result<()> {
        let stream = Device::sim()?.stream()?;
        transpose(&stream, &Tensor::zeros(&stream, &[64, 64], DType::F32)?)?;
        let counters = stream.take_counters().expect("the simulator counts");
        assert_eq!((counters.global_read_bytes, counters.bank_conflicts), (64 * 64 * 4, 0));
        Ok(())
    }
}
