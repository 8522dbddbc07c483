//! The tensor maps of a persistent kernel.

use ferrotile_tile::load::{loaded_rows, slice_rows};
use ferrotile_tile::shared::{TmaBox, boxes};

use crate::ops::gemm::kernel::Declared;
use crate::ops::gemm::maps::Stored;
use crate::ops::gemm::problem::{Operand, Side};
use crate::{Result, TensorMap, Work};

/// The map of an output of `[matrices, rows, cols]`.
pub(super) fn output(work: &Work<'_>, c: Operand, size: [u32; 3], by: TmaBox) -> Result<TensorMap> {
    Stored::new(c, size, false).in_boxes(work, by)
}

/// The maps of an operand in tiles of `tile` rows, each loaded by `blocks` blocks together: that of
/// a whole slice, and that of the shorter ones.
pub(super) fn whole_and_edge(
    work: &Work<'_>,
    side: Side,
    tile: u32,
    blocks: u32,
    kernel: &Declared,
) -> Result<[TensorMap; 2]> {
    let stored = Stored::of(side, kernel);
    let (bytes, k_major) = (side.operand.float.bytes(), side.operand.matrix.col_stride == 1);
    let (slice, [k_box, panel]) =
        (slice_rows(tile, bytes, k_major, blocks.ilog2()), boxes(tile, bytes));
    let in_last_panel = match loaded_rows(side.rows % tile, tile, bytes, blocks.ilog2()) {
        0 => panel.inner,
        rows => (rows - 1) % panel.inner + 1,
    };
    let last_panel = TmaBox { inner: in_last_panel, ..panel };
    let map = |rows| match (k_major, rows == slice) {
        (true, _) => in_panels(work, &stored, stored.dims[0], TmaBox { outer: rows, ..k_box }, 1),
        (false, true) => in_panels(work, &stored, panel.inner.into(), panel, slice / panel.inner),
        (false, false) => in_panels(work, &stored, stored.dims[0], last_panel, 1),
    };
    if side.rows < slice {
        return map(side.rows).map(|edge| [edge; 2]);
    }
    let rest = side.rows % slice;
    let has_edge = rest != 0 || !tile.is_multiple_of(slice);
    let whole = map(slice)?;
    Ok([whole, if has_edge { map(rest)? } else { whole }])
}

/// A map of four axes, which cuts the rows into panels of `width` and drops what is left over.
/// Its box is `panels` boxes of `size`, from neighbouring panels.
pub(super) fn in_panels(
    work: &Work<'_>,
    stored: &Stored,
    width: u64,
    size: TmaBox,
    panels: u32,
) -> Result<TensorMap> {
    let ([cols, rows, matrices], [row_stride, batch_stride]) = (stored.dims, stored.strides);
    // With several panels, a row of each is as wide as the swizzle.
    let strides = [row_stride, size.swizzle.into(), batch_stride];
    let dims = [width, rows, cols / width, matrices];
    stored.encode(work, &dims, &strides, &[size.inner, size.outer, panels, 1], size.swizzle)
}
