//! The persistent kernel on groups of rows, for 16-bit matrices that TMA can reach.

use core::{iter, mem};

use ferrotile_device::mma::{Bf16, F16};
use ferrotile_device::tma::Tensor;
use ferrotile_device::{grid, thread};
use ferrotile_tile::main_loop::Pipeline;
use ferrotile_tile::store::Backlog;
use ferrotile_tile::{
    Cluster, Divisor, Float, Fragment, MainLoop, Matrix, Params, Persistent, Product,
    StandardEpilogue, Tile, Tiling, WarpTile, persistent,
};

use super::{Ends, Walk, bare};

/// In the place of a group's end, marks a tile of the rest. No group with rows ends here.
const REST: u32 = 0;

/// The parameter of a grouped product.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Grouped {
    /// A tile may start at any row and is loaded whole, so the shape has a tile's rows to spare.
    /// A cluster is one row of tiles.
    pub product: Product,
    /// The groups.
    pub ends: Ends,
    /// The clusters that cover a row.
    pub across: Divisor,
    /// Keeps the struct free of padding.
    pub unused: [u32; 3],
}

impl Params for Grouped {
    #[inline(always)]
    fn product(&self) -> &Product {
        &self.product
    }

    /// There is only one output, so a tile's `output` carries its group's end to the store.
    #[inline(always)]
    fn schedule(&self, tiling: Tiling, cluster: Cluster) -> impl Iterator<Item = Tile> {
        grid::wait_for_previous();
        let (peers, mut walk) = (cluster.sharing()[0], Walk::default());
        let mut index = thread::block_idx_x() >> peers.count_log2;
        iter::from_fn(
            #[inline(always)]
            move || {
                let place = walk.find(&self.ends, index, tiling.m, self.across)?;
                index += thread::grid_dim_x() >> peers.count_log2;
                let col = ((place.column << peers.count_log2) + peers.index) * tiling.n;
                let (batch, output, k_end) = match place.group < self.ends.groups {
                    true => (place.group, place.end, self.product.gemm.shape.k),
                    // No tile may be without a step of k, though nothing multiplies this one.
                    false => (0, REST, 1),
                };
                Some(Tile { row: place.row, col, batch, output, k_start: 0, k_end })
            },
        )
    }

    /// A warpgroup whose rows all lie past its group leaves the tensor cores to the other.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn multiply<L: MainLoop, const R: usize>(
        &self,
        from: &mut Pipeline,
        (tile, steps): (&Tile, u32),
        meanwhile: impl Fn(),
    ) -> Fragment<R> {
        if tile.row + from.warp / 4 * 64 < tile.output {
            // Saying that A is k-major leaves two of the four loops out of the code.
            from.k_major[0] = true;
            return L::run(from, steps, meanwhile);
        }
        meanwhile();
        for _ in 0..steps {
            let stage = from.ring.wait();
            from.ring.release(stage);
        }
        Fragment::ZERO
    }

    #[inline(always)]
    fn store<const R: usize>(&self, mut results: WarpTile<R>, may_hold: bool) -> Backlog {
        let mut rows = mem::take(results.output_mut());
        if rows == REST {
            rows = self.ends.rows;
        }
        // Spelling out what the host has checked leaves the other paths out of the code.
        let given = bare(&self.product.gemm.epilogue);
        let c_type = if given.c_type == Float::Bf16 { Float::Bf16 } else { Float::F16 };
        let c = Matrix { col_stride: 1, ..given.c };
        let epilogue = StandardEpilogue { c, c_type, rows, has_runs_of_four: 1, ..given };
        results.store_rows(Tensor::new(self, &self.product.c), &epilogue, may_hold)
    }
}

/// For groups of many rows.
pub static LARGE: [Persistent<Grouped>; 2] = [
    persistent!("grouped_Bf16_128x256", Bf16, Grouped, 128 x 256),
    persistent!("grouped_F16_128x256", F16, Grouped, 128 x 256),
];

/// For groups of a few rows, where the time goes into reading B.
pub static SMALL: [Persistent<Grouped>; 2] = [
    persistent!("grouped_Bf16_64x128", Bf16, Grouped, 64 x 128, stages: 8),
    persistent!("grouped_F16_64x128", F16, Grouped, 64 x 128, stages: 8),
];
