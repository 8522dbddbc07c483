//! Products of 8-bit floats with f32 scales.
//!
//! `hopper` and `e5m2` multiply them on the tensor cores. `convert` makes such operands, and turns
//! them back into f32 for the products that those do not cover.

#[cfg(feature = "hopper")]
mod block_scales;
#[cfg(feature = "basic")]
pub mod convert;
#[cfg(feature = "hopper")]
pub mod e5m2;
mod format;
#[cfg(feature = "hopper")]
pub mod hopper;

use ferrotile_tile::Matrix;
pub use format::Format;

/// The steps of k that share a block scale, which is also one stage's worth.
pub const BLOCK: u32 = 128;

/// The f32 scales of A, or of the transpose of B.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Scales {
    /// A column for each [`BLOCK`] of k. The stride is 0 along an axis that has only one scale.
    pub matrix: Matrix,
    /// The logarithm of how many of the operand's rows share a row of scales.
    pub rows_log2: u32,
    /// Keeps the struct free of padding.
    pub unused: u32,
}

impl Scales {
    /// How many scales past the first lies that of this element.
    #[inline(always)]
    pub fn index(&self, row: u32, k: u32) -> u64 {
        self.matrix.index(0, row >> self.rows_log2, k / BLOCK)
    }

    /// The scale of this element.
    #[inline(always)]
    pub fn load(&self, row: u32, k: u32) -> f32 {
        self.matrix.base.cast::<f32>().add(self.index(row, k)).load()
    }
}
