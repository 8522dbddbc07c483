//! A persistent kernel's parameter, which also says what makes the kernel its own.

use ferrotile_device::tma::{Tensor, TensorMap};

use crate::load::Operand;
use crate::main_loop::{Major, Pipeline};
use crate::shared::ROW_BYTES;
use crate::store::{Backlog, WIDEST_AT_ONCE};
use crate::{
    Cluster, Epilogue, Fragment, GemmArgs, Load, MainLoop, Tile, Tiling, Values, WarpTile,
};

/// A product as the host has prepared it for a persistent kernel.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Product {
    /// For A and for B: in boxes of a block's whole slice of a tile, and of the shorter ones.
    pub operands: [[TensorMap; 2]; 2],
    /// Describes the output, if `stores_by_tma`.
    pub c: TensorMap,
    /// The problem. An operand with a batch stride of 0 has maps of one matrix.
    pub gemm: GemmArgs,
    /// How the blocks of a cluster work together.
    pub cluster: Cluster,
    /// How many clusters' worth of tiles there are, over all splits and matrices.
    pub groups: u32,
    /// 1 if the output is aligned, and needs no more than alpha, a row of bias and ReLU.
    pub stores_by_tma: u32,
    /// 1 if the operands and the shape describe the transpose of the output.
    #[doc(hidden)]
    pub swapped: u32,
    /// 1 if B should pass through L2 and leave the room to A, whose band of tiles is read again.
    #[doc(hidden)]
    pub b_passes: u16,
    /// 1 in place of `stores_by_tma` if each block has one narrow tile, of 16-bit results.
    #[doc(hidden)]
    pub stores_at_once: u16,
}

/// The whole parameter of a persistent kernel, with its tensor maps first. A kernel overrides the
/// parts in which it differs from a plain matmul.
pub trait Params: Sized {
    /// The product, which is a field of `self`.
    fn product(&self) -> &Product;

    /// This block's tiles. Every role runs this on its own, and before the previous launch has
    /// finished: a schedule that reads global memory must wait for that first.
    #[inline(always)]
    fn schedule(&self, tiling: Tiling, cluster: Cluster) -> impl Iterator<Item = Tile> {
        cluster.tiles(&self.product().gemm.shape, self.product().groups, [tiling.m, tiling.n])
    }

    /// What fills the stages of a tile: a load for each of the two producers.
    #[inline(always)]
    fn load<L: MainLoop>(
        &self,
        tiling: Tiling,
        cluster: Cluster,
        tile: &Tile,
    ) -> (impl Load, impl Load) {
        let side = |side| self.load_operand::<L>(side, tiling, cluster, tile);
        (side(0), side(1))
    }

    /// The usual load of A (`side` 0) or of B (1).
    #[inline(always)]
    fn load_operand<L: MainLoop>(
        &self,
        side: usize,
        tiling: Tiling,
        cluster: Cluster,
        tile: &Tile,
    ) -> impl Load + use<'_, Self, L> {
        let Product { operands, gemm, b_passes, .. } = self.product();
        let map = |index: usize| Tensor::new(self, &operands[side][index]);
        let operand = Operand {
            maps: [map(0), map(1)],
            passes: (side == 1).then_some(*b_passes != 0),
            k_major: L::MAJORS[side] == Major::K || gemm.k_major()[side],
            element_bytes: L::ELEMENT_BYTES,
            stride: L::STRIDE,
            parts: [1, L::B_PARTS][side],
            rows: [gemm.shape.m, gemm.shape.n][side],
            tile_rows: [tiling.m, tiling.n][side],
            offset: [0, tiling.m * ROW_BYTES][side],
            sharing: cluster.sharing()[side],
        };
        operand.slice([&gemm.a, &gemm.b][side].stored(tile.batch), [tile.row, tile.col][side])
    }

    /// Whether the launch still has work, now that the previous one has finished.
    #[inline(always)]
    fn is_wanted(&self) -> bool {
        true
    }

    /// Runs the main loop over a tile's steps. Override it where the loop needs parameters.
    #[inline(always)]
    fn multiply<L: MainLoop, const R: usize>(
        &self,
        from: &mut Pipeline,
        (_, steps): (&Tile, u32),
        meanwhile: impl Fn(),
    ) -> Fragment<R> {
        L::run(from, steps, meanwhile)
    }

    /// Arithmetic on the sums, ahead of the standard epilogue.
    #[inline(always)]
    fn epilogue(&self, _values: &mut impl Values) {}

    /// Applies the standard epilogue and writes the results, but for those it `may_hold` back.
    #[inline(always)]
    fn store<const R: usize>(&self, results: WarpTile<R>, may_hold: bool) -> Backlog {
        let Product { c, gemm, stores_by_tma, stores_at_once, .. } = self.product();
        if 2 * R as u32 <= WIDEST_AT_ONCE && *stores_at_once != 0 {
            results.store_at_once(&gemm.epilogue);
            return Backlog::EMPTY;
        }
        if *stores_by_tma != 0 {
            return results.store_by_tma(Tensor::new(self, c), &gemm.epilogue, may_hold);
        }
        results.store(&gemm.epilogue);
        Backlog::EMPTY
    }
}

impl Params for Product {
    #[inline(always)]
    fn product(&self) -> &Product {
        self
    }
}

/// The parameter of a matmul with an epilogue of its own, which comes ahead of the standard one.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct WithEpilogue<E> {
    /// The product.
    pub product: Product,
    /// The arithmetic, with its numbers and addresses.
    pub epilogue: E,
}

impl<E: Epilogue> Params for WithEpilogue<E> {
    #[inline(always)]
    fn product(&self) -> &Product {
        &self.product
    }

    #[inline(always)]
    fn epilogue(&self, values: &mut impl Values) {
        self.epilogue.apply(values);
    }
}
