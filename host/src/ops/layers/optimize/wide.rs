//! A wide linear layer's weight, whose gradient the update multiplies out in tiles.

use ferrotile_kernels::dtype::{Float, Rounding};
use ferrotile_kernels::gemm::Divisor;
use ferrotile_kernels::layers::optimizer::OPTIMIZE_WIDE;
use ferrotile_kernels::layers::wide::{Factor, TILE, WideWeight};

use super::{OP, PendingWeight, misplaced};
use crate::ops::dispatch::Threshold;
use crate::ops::layers::operand::{Operands, count};
use crate::{DType, DeviceKind, Result, Stream, View};

impl PendingWeight<'_> {
    /// Whether the update can take it as its wide weight.
    pub fn fits_tiles(&self, stream: &Stream) -> bool {
        let (device, dtype) = (stream.device(), self.input.dtype());
        let has_quads = |view: View<'_>| match (view.shape(), view.strides()) {
            (&[(1..), cols], &[pitch, 1]) => {
                let is_aligned = view.address().is_multiple_of(4 * dtype.size() as u64);
                view.dtype() == dtype && is_aligned && cols > 0 && (cols | pitch).is_multiple_of(4)
            }
            _ => false,
        };
        device.kind() != DeviceKind::Cpu
            && device.info().can_run(&OPTIMIZE_WIDE.info).is_ok()
            && self.precision.rounding() != Rounding::None
            && [DType::F32, self.precision.storage()].contains(&dtype)
            && has_quads(self.input)
            && has_quads(self.output_gradient)
            && self.input.shape()[0] <= Threshold::WideSamples.count()
    }

    /// It must [fit](Self::fits_tiles).
    pub(super) fn declare_wide(&self, operands: &mut Operands) -> Result<WideWeight> {
        let (dy, float) = operands.input(self.output_gradient)?.matrix(OP)?;
        let (x, _) = operands.input(self.input)?.matrix(OP)?;
        let fits = x.rows == dy.rows && x.cols as usize <= self.pitch;
        if !fits || !(self.start | self.pitch).is_multiple_of(4) {
            return Err(misplaced());
        }
        operands.work.note_cost(2 * self.input.len() as u64 * u64::from(dy.cols), 0);
        let [gradient, input] = [dy, x].map(|of| {
            let pitch = count(OP, of.matrix.row_stride as usize);
            pitch.map(|pitch| Factor { base: of.matrix.base, pitch, cols: of.cols })
        });
        let tiles_across = x.cols.div_ceil(TILE[1]);
        Ok(WideWeight {
            factors: [gradient?, input?],
            samples: x.rows,
            float,
            rounding: if float == Float::F32 { self.precision.rounding() } else { Rounding::None },
            start: count(OP, self.start / 4)?,
            row_quads: count(OP, self.pitch / 4)?,
            tiles_across: Divisor::new(tiles_across),
            blocks: tiles_across * dy.cols.div_ceil(TILE[0]),
            quads: count(OP, self.pitch / 4 * dy.cols as usize)?,
        })
    }
}
