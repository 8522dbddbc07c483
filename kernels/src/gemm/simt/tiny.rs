//! Products so small that only latency matters.
//!
//! A block takes four rows and a few columns of C, and its threads slice up k, so that each has
//! only a handful of loads and all of them are in flight at once. The slices are then added in a
//! fixed order. Nothing is staged or repacked, so any strides and any operand type will do.

use ferrotile_device::convert::{bf16_to_f32, f16_to_f32, round_to_tf32};
use ferrotile_device::math::fma;
use ferrotile_device::{Global, Plain, Shared, grid, thread, warp};

use crate::gemm::{GemmArgs, Tile};

/// The rows of a tile. One warp finishes each.
const ROWS: usize = 4;

/// How an operand's elements are stored, and what each counts as.
pub trait Element {
    /// An element in memory.
    type Stored: Plain + Default;

    /// The number that is multiplied.
    fn value(stored: Self::Stored) -> f32;
}

macro_rules! elements {
    ($($(#[$doc:meta])* $name:ident: $stored:ty => $value:expr;)*) => {$(
        $(#[$doc])*
        pub struct $name;

        impl Element for $name {
            type Stored = $stored;

            #[inline(always)]
            fn value(stored: $stored) -> f32 {
                $value(stored)
            }
        }
    )*};
}

elements! {
    /// f32, as it is.
    F32: f32 => core::convert::identity;
    /// f32, rounded as for the tensor cores.
    Tf32: f32 => round_to_tf32;
    /// bfloat16.
    Bf16: u16 => bf16_to_f32;
    /// IEEE half precision.
    F16: u16 => f16_to_f32;
}

/// A tile of `N` columns. Each of the `THREADS` threads loads `STEPS` steps of k at a time.
pub struct Tiny<const N: u32, const THREADS: u32, const STEPS: usize>;

impl<const N: u32, const THREADS: u32, const STEPS: usize> Tiny<N, THREADS, STEPS> {
    /// The threads that share one column.
    const SLICES: u32 = {
        assert!(warp::SIZE.is_multiple_of(N) && THREADS >= ROWS as u32 * warp::SIZE);
        THREADS / N
    };
    /// The rows, columns and steps of k that a block handles at a time.
    pub const TILE: [u32; 3] = [ROWS as u32, N, Self::SLICES * STEPS as u32];
    /// The shared memory of a block.
    pub const SHARED_BYTES: u32 = ROWS as u32 * THREADS * 4;

    /// The whole kernel, which must be declared with `defers_wait`.
    #[inline(always)]
    pub fn gemm<E: Element>(args: &GemmArgs) {
        let tile = Tile::of_block::<{ ROWS as u32 }, N>(&args.shape);
        let index = thread::thread_idx_x();
        let sums = Self::multiply_slice::<E>(args, &tile, index % N, index / N);

        let partial = Shared::<f32>::base(); // [ROWS, SLICES, N]
        for row in 0..ROWS {
            partial.add(row as u32 * THREADS + index).store(sums[row]);
        }
        thread::sync_threads();

        let (row, lane) = (index / warp::SIZE, index % warp::SIZE);
        if row >= ROWS as u32 {
            return;
        }
        let mut sum = 0.0;
        for part in 0..THREADS / warp::SIZE {
            sum += partial.add(row * THREADS + part * warp::SIZE + lane).load();
        }
        for bit in N.ilog2()..warp::SIZE.ilog2() {
            sum += warp::shuffle_xor(sum, 1 << bit);
        }
        if lane < N {
            args.epilogue.store(tile.output, tile.row + row, tile.col + lane, sum);
        }
    }

    /// The sums of one column of the tile over every `SLICES`th step of k.
    #[inline(always)]
    fn multiply_slice<E: Element>(
        args: &GemmArgs,
        tile: &Tile,
        col: u32,
        slice: u32,
    ) -> [f32; ROWS] {
        // Rows and columns past the edge repeat the last, and the epilogue drops their sums.
        let mut k = tile.k_start + slice;
        let mut a = [Global::<E::Stored>::NULL; ROWS];
        for row in 0..ROWS {
            a[row] = args.a.at(tile.batch, (tile.row + row as u32).min(args.shape.m - 1), k);
        }
        let mut b = args.b.at::<E::Stored>(tile.batch, k, (tile.col + col).min(args.shape.n - 1));
        let a_stride = args.a.col_stride * u64::from(Self::SLICES);
        let b_stride = args.b.row_stride * u64::from(Self::SLICES);

        let mut sums = [0.0; ROWS];
        loop {
            // Inside the loop, or the compiler would put off working out the addresses until after.
            grid::wait_for_previous();
            grid::admit_next();
            let mut from_a = [[E::Stored::default(); ROWS]; STEPS];
            let mut from_b = [E::Stored::default(); STEPS];
            for step in 0..STEPS {
                if k < tile.k_end {
                    for row in 0..ROWS {
                        from_a[step][row] = a[row].load();
                    }
                    from_b[step] = b.load();
                }
                for row in 0..ROWS {
                    a[row] = a[row].add(a_stride);
                }
                b = b.add(b_stride);
                k += Self::SLICES;
            }
            for step in 0..STEPS {
                for row in 0..ROWS {
                    sums[row] = fma(E::value(from_a[step][row]), E::value(from_b[step]), sums[row]);
                }
            }
            if k >= tile.k_end {
                return sums;
            }
        }
    }
}
