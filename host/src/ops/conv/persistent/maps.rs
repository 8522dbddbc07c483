//! The tensor maps of windows, and of the other operand.

use ferrotile_kernels::gemm::Arithmetic;
use ferrotile_tile::shared::ROW_BYTES;

use crate::ops::conv::images::{Images, Windows};
use crate::{Result, TensorMap, TensorMapElement, TensorMapSpec, Work};

/// The longest stride of the im2col mode.
const MOST_STRIDE: i32 = 8;

/// The same windows, with their taps in the order of the pixels, and a plain step wherever none is
/// ever taken.
pub(super) fn forwards(windows: &Windows) -> Windows {
    let Windows { origin, stride, dilation, taps, positions, .. } = *windows;
    let step = |step: i32, count: usize| if count > 1 { step.abs() } else { 1 };
    Windows {
        origin: [0, 1].map(|i| origin[i] + dilation[i].min(0) * (taps[i] as i32 - 1)),
        stride: [0, 1].map(|i| step(stride[i], positions[i])),
        dilation: [0, 1].map(|i| step(dilation[i], taps[i])),
        ..*windows
    }
}

/// How far past the last pixel along `axis` the last window starts.
fn upper(windows: &Windows, axis: usize) -> i64 {
    let last = i64::from(windows.stride[axis]) * (windows.positions[axis] as i64 - 1);
    i64::from(windows.origin[axis]) + last - (windows.images.size()[axis] as i64 - 1)
}

/// Whether these windows fit the small fields that the im2col mode has for them.
pub(in crate::ops::conv) fn im2col_reaches(windows: &Windows) -> bool {
    let windows = forwards(windows);
    (0..2).all(|axis| {
        i8::try_from(windows.origin[axis]).is_ok()
            && i8::try_from(upper(&windows, axis)).is_ok()
            && u8::try_from(windows.dilation[axis] * (windows.taps[axis] as i32 - 1)).is_ok()
            && windows.stride[axis] <= MOST_STRIDE
    })
}

/// Describes windows that run [`forwards`], in boxes of one plane by `rows` of them.
pub(super) fn windows(
    work: &Work<'_>,
    element: TensorMapElement,
    windows: &Windows,
    rows: u32,
) -> Result<TensorMap> {
    let images = &windows.images;
    let ((dims, strides), size) = (images.for_tma(), [plane(images), rows]);
    let lower = [1, 0].map(|axis| windows.origin[axis]);
    let upper = [1, 0].map(|axis| upper(windows, axis) as i32);
    let stride = [1, 0].map(|axis| windows.stride[axis] as u32);
    let spec = TensorMapSpec::new(element, images.address(), &dims, &strides, &size);
    work.tensor_map(&spec.im2col(lower, upper, stride).swizzle(ROW_BYTES).l2_promotion(128))
}

/// Describes `images` in boxes of one plane by `size` along x, y and the images.
pub(super) fn tiled(
    work: &Work<'_>,
    element: TensorMapElement,
    images: &Images,
    [x, y, n]: [u32; 3],
) -> Result<TensorMap> {
    let ((dims, strides), size) = (images.for_tma(), [plane(images), x, y, n]);
    let spec = TensorMapSpec::new(element, images.address(), &dims, &strides, &size);
    work.tensor_map(&spec.swizzle(ROW_BYTES).l2_promotion(128))
}

fn plane(images: &Images) -> u32 {
    ROW_BYTES / images.floats.float.bytes()
}

/// What TMA loads for a kernel of this arithmetic.
pub(super) fn element(arithmetic: Arithmetic) -> TensorMapElement {
    match arithmetic {
        Arithmetic::Bf16 => TensorMapElement::Bf16,
        Arithmetic::F16 => TensorMapElement::F16,
        Arithmetic::Tf32 => TensorMapElement::Tf32,
        Arithmetic::F32 | Arithmetic::Split => TensorMapElement::F32,
        Arithmetic::E4m3 => unreachable!("no convolution has 8-bit operands"),
    }
}
