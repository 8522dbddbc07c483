//! From views to launches of the lab's kernels.
//!
//! These functions are as safe as the kernels are right, so try a kernel on `sim`, which checks
//! every access, before a GPU, which checks none.

use ferrotile::ops::Gemm;
use ferrotile::{DType, DeviceKind, Error, LaunchShape, Ptx, Result, Stream, View, ViewMut};
use lab_kernels::{Global, IM2COL_THREADS, Im2colArgs, MatmulArgs, Matrix, TILE};

use crate::KERNELS;

const PTX: Ptx = Ptx::new(include!(concat!(env!("OUT_DIR"), "/ptx/index.rs")));

/// `c = a · b + bias`, where `bias` is one row. The `cpu` device cannot run a kernel, so there the
/// library's own product stands in.
pub fn matmul(stream: &Stream, a: View, b: View, bias: Option<View>, c: ViewMut) -> Result<()> {
    const OP: &str = "lab matmul";
    let ([m, k], [rows_of_b, n]) = (sizes(OP, a)?, sizes(OP, b)?);
    if rows_of_b != k || sizes(OP, c.as_view())? != [m, n] {
        let (a, b, c) = (a.shape(), b.shape(), c.shape());
        return Err(Error::shape(OP, format!("{a:?} times {b:?} does not give {c:?}")));
    }
    if stream.device().kind() == DeviceKind::Cpu {
        return bias.map_or(Gemm::new(), |bias| Gemm::new().bias(bias)).run(stream, a, b, c);
    }

    let mut work = stream.work(OP)?;
    let mut args = MatmulArgs {
        a: matrix(work.read(&a)?, a.strides()),
        b: matrix(work.read(&b)?, b.strides()),
        bias: matrix(0, &[0, 0]),
        c: matrix(work.write(&c)?, c.strides()),
        m,
        n,
        k,
    };
    if let Some(bias) = bias {
        let bias = bias.broadcast_to(c.shape())?;
        sizes::<2>(OP, bias)?;
        args.bias = matrix(work.read(&bias)?, bias.strides());
    }
    work.note_cost(2 * c.len() as u64 * u64::from(k), 4 * (a.len() + b.len() + c.len()) as u64);
    let shape = LaunchShape::new([n.div_ceil(TILE), m.div_ceil(TILE), 1], [TILE, TILE, 1]);
    // SAFETY: the arguments describe the views declared above, to which the kernel must keep.
    unsafe { work.launch_from(PTX, &KERNELS.matmul, shape, &args) }
}

/// Copies each `size` by `size` window of `image`, which is `[channels, height, width]`, into a
/// column of `columns`. Both must be dense.
pub fn im2col(stream: &Stream, image: View, size: u32, columns: ViewMut) -> Result<()> {
    const OP: &str = "lab im2col";
    let [channels, height, width] = sizes(OP, image)?;
    if size == 0 || size > height.min(width) || !image.is_dense() || !columns.is_dense() {
        return Err(Error::argument(OP, "the window must fit the image, and the views be dense"));
    }
    let wanted = [channels * size * size, (height - size + 1) * (width - size + 1)];
    if sizes(OP, columns.as_view())? != wanted {
        return Err(Error::shape(OP, format!("the columns must have shape {wanted:?}")));
    }

    let mut work = stream.work(OP)?;
    let image = Global::from_address(work.read(&image)?);
    let columns = Global::from_address(work.write(&columns)?);
    let args = Im2colArgs { image, columns, channels, height, width, size };
    let blocks = (wanted[0] * wanted[1]).div_ceil(IM2COL_THREADS);
    // SAFETY: the arguments describe the views declared above, to which the kernel must keep.
    unsafe {
        work.launch_from(PTX, &KERNELS.im2col, LaunchShape::linear(blocks, IM2COL_THREADS), &args)
    }
}

/// The shape of an f32 view with `RANK` axes, whose elements a kernel can count in 32 bits.
fn sizes<const RANK: usize>(op: &'static str, view: View) -> Result<[u32; RANK]> {
    match <[usize; RANK]>::try_from(view.shape()) {
        Ok(shape) if view.dtype() == DType::F32 && (1..1 << 31).contains(&view.len()) => {
            Ok(shape.map(|size| size as u32))
        }
        _ => {
            let found = format!("{} of shape {:?}", view.dtype(), view.shape());
            Err(Error::shape(
                op,
                format!("{found} is not f32 with {RANK} axes and 1 to 2³¹ elements"),
            ))
        }
    }
}

fn matrix(address: u64, strides: &[usize]) -> Matrix {
    let base = Global::from_address(address);
    Matrix { base, row_stride: strides[0] as u64, col_stride: strides[1] as u64 }
}
