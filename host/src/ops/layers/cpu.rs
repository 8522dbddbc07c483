//! What the native operators share. They copy a pixel's channels or a matrix's row into a slice,
//! so that their own loops are free of strides and the compiler can vectorise them.

use std::ops::Range;

use ferrotile_device::Global;
use ferrotile_kernels::gemm::Matrix;
use ferrotile_kernels::layers::activations::Activations;
use rayon::prelude::*;

/// The elements that are worth handing to another thread.
const GRAIN: usize = 1 << 13;

/// Calls `work` on ranges that cover `0..count`, in parallel if items of `elements` each repay it.
pub(super) fn in_parallel(count: usize, elements: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
    let piece = GRAIN.div_ceil(elements.max(1));
    if count <= 4 * piece {
        return work(0..count);
    }
    let pieces = (0..count.div_ceil(piece)).into_par_iter();
    pieces.for_each(|index| work(index * piece..count.min((index + 1) * piece)));
}

/// The pointer that an address is on the `cpu` device.
pub(super) fn pointer<T>(address: Global<T>) -> *mut T {
    address.address() as *mut T
}

/// Evenly spaced values in host memory.
#[derive(Clone, Copy)]
pub(super) struct Line {
    first: *mut f32,
    stride: usize,
}

impl Line {
    pub fn new(first: Global<f32>, stride: u64) -> Self {
        Self { first: pointer(first), stride: stride as usize }
    }

    /// The channels of one pixel.
    pub fn of_pixel(batch: &Activations, image: usize, row: usize, col: usize) -> Self {
        let [images, channels, rows, cols] = batch.strides;
        let offset = image as u64 * images + row as u64 * rows + col as u64 * cols;
        Self::new(batch.base.add(offset), channels)
    }

    pub fn of_row(matrix: &Matrix, row: usize) -> Self {
        Self::new(matrix.at(0, row as u32, 0), matrix.col_stride)
    }

    /// # Safety
    ///
    /// The line must have `values.len()` elements, in an operand that no other thread writes.
    pub unsafe fn read(self, values: &mut [f32]) {
        // SAFETY: the caller vouches for the elements.
        unsafe {
            if self.stride == 1 {
                return self.first.copy_to_nonoverlapping(values.as_mut_ptr(), values.len());
            }
            for (index, value) in values.iter_mut().enumerate() {
                *value = self.first.add(index * self.stride).read();
            }
        }
    }

    /// # Safety
    ///
    /// The line must have `values.len()` elements, of an output, that no other thread uses.
    pub unsafe fn write(self, values: &[f32]) {
        // SAFETY: the caller vouches for the elements.
        unsafe {
            if self.stride == 1 {
                return self.first.copy_from_nonoverlapping(values.as_ptr(), values.len());
            }
            for (index, &value) in values.iter().enumerate() {
                self.first.add(index * self.stride).write(value);
            }
        }
    }
}
