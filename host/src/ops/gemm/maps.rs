//! Describes a product's matrices to TMA. Each must have one contiguous, aligned axis.

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::{TmaBox, hopper};

use super::problem::{Operand, Side};
use crate::{Result, TensorMap, TensorMapElement, TensorMapSpec, Work};

/// Matrices as they lie in memory, with contiguous rows.
struct Stored {
    element: TensorMapElement,
    address: u64,
    /// Columns, rows and matrices.
    dims: [u64; 3],
    /// The bytes between rows, and between matrices.
    strides: [u64; 2],
}

impl Stored {
    fn new(Operand { matrix, float }: Operand, size: [u32; 3], rounds_to_tf32: bool) -> Self {
        let [matrices, rows, cols] = size.map(u64::from);
        let element = match float {
            Float::F32 if rounds_to_tf32 => TensorMapElement::Tf32,
            Float::F32 => TensorMapElement::F32,
            Float::Bf16 => TensorMapElement::Bf16,
            Float::F16 => TensorMapElement::F16,
        };
        let batch_stride = if matrices == 1 { matrix.row_stride } else { matrix.batch_stride };
        let strides = [matrix.row_stride, batch_stride].map(|s| s * u64::from(float.bytes()));
        Self { element, address: matrix.base.address(), dims: [cols, rows, matrices], strides }
    }

    fn of(Side { operand, lines, k, matrices }: Side, rounds_to_tf32: bool) -> Self {
        if operand.matrix.col_stride == 1 {
            Self::new(operand, [matrices, lines, k], rounds_to_tf32)
        } else {
            Self::new(operand.transposed(), [matrices, k, lines], rounds_to_tf32)
        }
    }

    /// A map of three axes.
    fn in_boxes(&self, work: &Work<'_>, size: TmaBox) -> Result<TensorMap> {
        self.encode(work, &self.dims, &self.strides, &[size.inner, size.outer, 1], size.swizzle)
    }

    /// A map of four axes, which cuts the rows into panels of `width` and drops what is left over.
    /// Its box is `panels` boxes of `size`, from neighbouring panels.
    fn in_panels(
        &self,
        work: &Work<'_>,
        width: u64,
        size: TmaBox,
        panels: u32,
    ) -> Result<TensorMap> {
        let ([cols, rows, matrices], [row_stride, batch_stride]) = (self.dims, self.strides);
        // With several panels, a row of each is as wide as the swizzle.
        let strides = [row_stride, size.swizzle.into(), batch_stride];
        let dims = [width, rows, cols / width, matrices];
        self.encode(work, &dims, &strides, &[size.inner, size.outer, panels, 1], size.swizzle)
    }

    fn encode(
        &self,
        work: &Work<'_>,
        dims: &[u64],
        strides: &[u64],
        box_dims: &[u32],
        swizzle: u32,
    ) -> Result<TensorMap> {
        let spec = TensorMapSpec::new(self.element, self.address, dims, strides, box_dims);
        work.tensor_map(&spec.swizzle(swizzle).l2_promotion(128))
    }
}

/// The map of an output of `[matrices, rows, cols]`.
pub(super) fn output(work: &Work<'_>, c: Operand, size: [u32; 3], by: TmaBox) -> Result<TensorMap> {
    Stored::new(c, size, false).in_boxes(work, by)
}

/// The map of an operand, with the box that suits its layout.
pub(super) fn operand(
    work: &Work<'_>,
    side: Side,
    [k_major, mn_major]: [TmaBox; 2],
    rounds_to_tf32: bool,
) -> Result<TensorMap> {
    let size = if side.operand.matrix.col_stride == 1 { k_major } else { mn_major };
    Stored::of(side, rounds_to_tf32).in_boxes(work, size)
}

/// A persistent kernel's maps of an operand in tiles of `tile` lines, which one block loads or a
/// pair: that of a whole share, and that of the shorter ones if there are any.
pub(super) fn whole_and_edge(
    work: &Work<'_>,
    side: Side,
    tile: u32,
    paired: bool,
    rounds_to_tf32: bool,
) -> Result<(TensorMap, Option<TensorMap>)> {
    let stored = Stored::of(side, rounds_to_tf32);
    let (bytes, k_major) = (side.operand.float.bytes(), side.operand.matrix.col_stride == 1);
    let (share, [rows, panel]) =
        (hopper::share(tile, bytes, k_major, paired), hopper::boxes(tile, bytes));
    let map = |lines| match (k_major, lines == share) {
        (true, _) => stored.in_panels(work, stored.dims[0], TmaBox { outer: lines, ..rows }, 1),
        (false, true) => stored.in_panels(work, panel.inner.into(), panel, share / panel.inner),
        (false, false) => stored.in_panels(work, stored.dims[0], panel, 1),
    };
    if side.lines < share {
        return map(side.lines).map(|edge| (edge, Some(edge)));
    }
    let rest = side.lines % share;
    let has_edge = rest != 0 || !tile.is_multiple_of(share);
    Ok((map(share)?, has_edge.then(|| map(rest)).transpose()?))
}
