//! How a tile of A or B lies in a stage: the layout that TMA writes and `wgmma` reads.
//!
//! Everything is in swizzled rows of 128 bytes, and a stage holds 128 bytes' worth of k. A k-major
//! tile has one such row for each of its *lines* (rows of A, columns of B). An mn-major tile is cut
//! into square *panels*, each with one row for each step of k.

use ferrotile_device::mma::Operand;
use ferrotile_device::tma::Tensor;
use ferrotile_device::wgmma::{Accumulator, Descriptor};
use ferrotile_device::{Mbarrier, Shared};

use crate::gemm::TmaBox;

/// The width of the swizzle, and so of every row.
pub const ROW_BYTES: u32 = 128;
/// The products that cover the k of one stage.
pub const PRODUCTS: u32 = 4;
/// The bytes of k in one product.
pub const PRODUCT_BYTES: u32 = ROW_BYTES / PRODUCTS;

/// The lines that are loaded for a tile of `lines`: whole panels.
pub const fn loaded_lines(lines: u32) -> u32 {
    lines.next_multiple_of(64)
}

/// The boxes, k-major and mn-major, for a tile of `lines` whose loading `sharers` blocks divide.
pub const fn boxes(lines: u32, element_bytes: u32, sharers: u32) -> [TmaBox; 2] {
    let inner = ROW_BYTES / element_bytes;
    [
        TmaBox { inner, outer: lines / sharers, swizzle: ROW_BYTES },
        TmaBox { inner, outer: inner / sharers, swizzle: ROW_BYTES },
    ]
}

/// The blocks of a cluster that need the same tile. Each loads a part and sends it to all.
#[derive(Clone, Copy)]
pub struct Sharing {
    /// The logarithm of how many they are.
    pub count_log2: u32,
    /// Which of them this block is.
    pub index: u32,
    /// One bit for each, by rank in the cluster.
    pub blocks: u16,
}

impl Sharing {
    /// A block that loads its tiles by itself.
    pub const ALONE: Self = Self { count_log2: 0, index: 0, blocks: 1 };
}

/// Loads the tiles of one operand.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    /// The operand.
    pub tensor: Tensor<'a>,
    /// Whether k is its contiguous axis.
    pub k_major: bool,
    /// The bytes of one element.
    pub element_bytes: u32,
    /// The lines of a tile.
    pub lines: u32,
    /// Who else wants them.
    pub sharing: Sharing,
}

impl Loader<'_> {
    /// Starts to load stage number `step` of k, for the lines from `line` on, of matrix `batch`.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn load(&self, to: Shared<u8>, [batch, line, step]: [u32; 3], done: Mbarrier) {
        let side = ROW_BYTES / self.element_bytes;
        let Sharing { count_log2, index, .. } = self.sharing;
        if self.k_major {
            let skip = index * (self.lines >> count_log2);
            self.load_box(to.add(skip * ROW_BYTES), [step * side, line + skip, batch], done);
        } else {
            let skip = index * (side >> count_log2);
            for panel in 0..self.lines / side {
                let corner = [line + panel * side, step * side + skip, batch];
                self.load_box(to.add((panel * side + skip) * ROW_BYTES), corner, done);
            }
        }
    }

    #[inline(always)]
    fn load_box(&self, to: Shared<u8>, [x, y, z]: [u32; 3], done: Mbarrier) {
        let corner = [x as i32, y as i32, z as i32];
        if self.sharing.count_log2 == 0 {
            self.tensor.load(to, corner, done);
        } else {
            self.tensor.multicast(to, corner, done, self.sharing.blocks);
        }
    }
}

/// Starts the products of one stage: 64 lines of A at `a`, by the tile of B at `b`.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
pub fn multiply_stage<T: Operand, const A_MN: bool, const B_MN: bool, const R: usize>(
    sums: &mut Accumulator<R>,
    a: Shared<u8>,
    b: Shared<u8>,
) {
    let describe = |tile, mn_major| match mn_major {
        // 16 steps of k are 16 rows of a panel, or 32 bytes along a k-major row.
        true => (Descriptor::mn_major(tile, 64 * ROW_BYTES), 16 * ROW_BYTES),
        false => (Descriptor::k_major(tile), PRODUCT_BYTES),
    };
    let ((a, a_step), (b, b_step)) = (describe(a, A_MN), describe(b, B_MN));
    for i in 0..PRODUCTS {
        sums.multiply::<T, A_MN, B_MN>(a.byte_add(i * a_step), b.byte_add(i * b_step), true);
    }
}
