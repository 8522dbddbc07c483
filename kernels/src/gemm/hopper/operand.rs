//! How a tile of A or B lies in a stage: the layout that TMA writes and `wgmma` reads.
//!
//! Everything is in swizzled rows of 128 bytes, and a stage holds 128 bytes' worth of k. A k-major
//! tile has one such row for each of its *lines* (rows of A, columns of B). An mn-major tile is cut
//! into square *panels*, each with one row for each step of k. If the lines do not fill such
//! panels, they are half as wide, so that no line is loaded for nothing.

use ferrotile_device::Shared;
use ferrotile_device::mma::Operand;
use ferrotile_device::wgmma::{Accumulator, Descriptor};

use crate::gemm::TmaBox;

/// The width of the swizzle, and so of every row.
pub const ROW_BYTES: u32 = 128;
/// The products that cover the k of one stage.
pub const PRODUCTS: u32 = 4;
/// The bytes of k in one product.
pub const PRODUCT_BYTES: u32 = ROW_BYTES / PRODUCTS;

/// The bytes in a row of a panel, for a tile of `lines`.
pub const fn panel_row_bytes(lines: u32, element_bytes: u32) -> u32 {
    if (lines * element_bytes).is_multiple_of(ROW_BYTES) { ROW_BYTES } else { ROW_BYTES / 2 }
}

/// The box of a k-major tile of `lines`, and that of one panel of an mn-major tile.
pub const fn boxes(lines: u32, element_bytes: u32) -> [TmaBox; 2] {
    let (steps, row) = (ROW_BYTES / element_bytes, panel_row_bytes(lines, element_bytes));
    [
        TmaBox { inner: steps, outer: lines, swizzle: ROW_BYTES },
        TmaBox { inner: row / element_bytes, outer: steps, swizzle: row },
    ]
}

/// Starts the products of one stage: 64 lines of A at `a`, by the tile of B at `b`.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
pub fn multiply_stage<T: Operand, const A_MN: bool, const B_MN: bool, const R: usize>(
    sums: &mut Accumulator<R>,
    a: Shared<u8>,
    b: Shared<u8>,
) {
    // 16 steps of k are 32 bytes along a k-major row, or 16 rows of a panel.
    let describe = |tile, lines, mn_major| match (mn_major, panel_row_bytes(lines, 2)) {
        (false, _) => (Descriptor::k_major(tile), PRODUCT_BYTES),
        (true, ROW_BYTES) => (Descriptor::mn_major(tile, 64 * ROW_BYTES), 16 * ROW_BYTES),
        (true, row) => (Descriptor::narrow_mn_major(tile, 64 * row), 16 * row),
    };
    let ((a, a_step), (b, b_step)) = (describe(a, 64, A_MN), describe(b, 2 * R as u32, B_MN));
    for i in 0..PRODUCTS {
        sums.multiply::<T, A_MN, B_MN>(a.byte_add(i * a_step), b.byte_add(i * b_step), true);
    }
}
