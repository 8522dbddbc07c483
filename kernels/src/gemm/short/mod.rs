//! Products that tensor cores finish in about a microsecond, where a pipeline would not pay for its
//! set-up. From Ampere on.
//!
//! Each warp takes 16 rows, a few columns and a slice of k. It asks for all of that at once, straight
//! into its registers, so most such products wait for memory only one time. The slices are then added
//! in a fixed order. Any strides will do, and nothing is repacked.

mod lines;

use core::array::from_fn;

use ferrotile_device::convert::{pack_bf16, pack_f16};
use ferrotile_device::mma::{self, Bf16, F16, Format, Operand, Tf32};
use ferrotile_device::{Arch, Shared, grid, kernel, thread, warp};
use ferrotile_tile::{Float, partials};
use lines::Lines;
pub use lines::{PIECE_BYTES, Vectors};

use super::mma::lane_position;
use super::{Arithmetic, Divisor, Entry, GemmArgs, GemmKernel, Matrix, Operands, StandardEpilogue};

/// The rows of a warp.
const ROWS: u32 = 16;

/// The arguments of [`Entry::Short`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ShortArgs {
    /// The problem, in one split.
    pub gemm: GemmArgs,
    /// The tiles of a matrix, down and across.
    pub tiles: [Divisor; 2],
    /// How A and B are read: both in vectors, or neither.
    pub vectors: [Vectors; 2],
    /// 1 if the sums go as they are to an output of the operands' type, in whole and aligned pieces.
    pub is_plain: u64,
}

/// Warps of `8 * L` columns, `DOWN` by `ACROSS` of them for each of `SLICES` slices of k.
struct Short<const L: usize, const DOWN: u32, const ACROSS: u32, const SLICES: u32>;

impl<const L: usize, const DOWN: u32, const ACROSS: u32, const SLICES: u32>
    Short<L, DOWN, ACROSS, SLICES>
{
    const M: u32 = DOWN * ROWS;
    const N: u32 = {
        assert!(L == 4 || SLICES > 1, "a lane that writes its own sums needs a whole piece");
        ACROSS * 8 * L as u32
    };
    const THREADS: u32 = DOWN * ACROSS * SLICES * warp::SIZE;
    const PITCH: u32 = Self::N + 8;
    const SHARED_BYTES: u32 = SLICES * Self::M * Self::PITCH * 4;

    /// The steps of k that a block covers with one piece in each lane.
    const fn stride<T: Operand>() -> u32 {
        SLICES * 4 * PIECE_BYTES / T::FORMAT.bytes()
    }

    /// The whole kernel. A lane has `DEPTH` pieces of k in flight, if it loads vectors.
    #[inline(always)]
    fn gemm<T: Operand, const DEPTH: usize>(args: &ShortArgs) {
        use Vectors::{AlongK, AlongLines};
        let (ShortArgs { gemm, tiles, vectors, is_plain }, block) = (args, thread::block_idx_x());
        let (above, across) = tiles[1].divide(block);
        let (batch, down) = tiles[0].divide(above);
        let corner = [batch, down * Self::M, across * Self::N];
        let (warp, [g, t]) = (thread::thread_idx_x() % Self::THREADS / warp::SIZE, lane_position());
        let (slice, row, left) =
            (warp % SLICES, warp / SLICES / ACROSS * ROWS + 2 * g, warp / SLICES % ACROSS * 8);
        let first = [batch, corner[1] + row, corner[2] + (left + g) * L as u32, 4 * slice + t];
        // As tests of their own, these do not become a table of jumps, which is one more cold load.
        let is_along_k = [vectors[0] == AlongK, vectors[1] == AlongK];
        let sums = match is_along_k {
            [true, true] => Self::multiply::<T, DEPTH>(gemm, first, [AlongK, AlongK]),
            [true, false] => Self::multiply::<T, DEPTH>(gemm, first, [AlongK, AlongLines]),
            [false, true] => Self::multiply::<T, DEPTH>(gemm, first, [AlongLines, AlongK]),
            _ if vectors[1] == AlongLines => {
                Self::multiply::<T, DEPTH>(gemm, first, [AlongLines; 2])
            }
            _ => Self::multiply::<T, 1>(gemm, first, [Vectors::None; 2]),
        };

        // With the lines dealt as they were, a lane has `2 * L` neighbouring sums in each of two rows.
        let col = (left + 2 * t) * L as u32;
        let sum = |row: usize, col: usize| sums[col % L][2 * row + col / L];
        if SLICES == 1 && *is_plain != 0 {
            return Self::write::<T>(gemm, [batch, corner[1] + row, corner[2] + col], sum);
        }
        let own = Shared::<f32>::base().add((slice * Self::M + row) * Self::PITCH + col);
        for run in 0..L {
            let (row, col) = (run % 2, run / 2 * 4);
            let place = own.add(row as u32 * Self::PITCH + col as u32);
            place.cast::<[f32; 4]>().store(from_fn(|i| sum(row, col + i)));
        }
        thread::sync_threads();
        match (SLICES > 1 && *is_plain != 0, gemm.epilogue.has_runs_of_four) {
            (true, _) => Self::finish::<4>(&plain::<T>(gemm), corner),
            (false, 0) => Self::finish::<1>(&gemm.epilogue, corner),
            (false, _) => Self::finish::<4>(&gemm.epilogue, corner),
        }
    }

    /// A lane's sums, from its first row, column and piece of k.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn multiply<T: Operand, const DEPTH: usize>(
        GemmArgs { a, b, shape, .. }: &GemmArgs,
        [batch, row, col, piece]: [u32; 4],
        vectors: [Vectors; 2],
    ) -> [[f32; 4]; L] {
        let a = Lines::<2>::new::<T>(*a, batch, [row, shape.m], vectors[0]);
        let b = Lines::<L>::new::<T>(b.transposed(), batch, [col, shape.n], vectors[1]);
        let (steps, stride) = (PIECE_BYTES / T::FORMAT.bytes(), Self::stride::<T>());
        let (mut sums, mut k, in_warp) = ([[0.0; 4]; L], piece / 4 * 4 * steps, piece % 4 * steps);
        grid::wait_for_previous();
        grid::admit_next();
        while k < shape.k {
            let mut loaded = [[[0; 16]; 2]; DEPTH];
            for i in 0..DEPTH {
                let k = k + i as u32 * stride + in_warp;
                if k >= shape.k {
                    break;
                }
                loaded[i] = [a.load::<T>(k, shape.k), b.load::<T>(k, shape.k)];
            }
            for i in 0..DEPTH {
                if i == 0 || k < shape.k {
                    let a = |line, index| a.word::<T>(&loaded[i][0], line, index);
                    let b = |line, index| b.word::<T>(&loaded[i][1], line, index);
                    for product in 0..2 * L {
                        let (line, word) = (product % L, product / L * 2);
                        let rows = [a(0, word), a(1, word), a(0, word + 1), a(1, word + 1)];
                        let cols = [b(line, word), b(line, word + 1)];
                        mma::multiply_add::<T>(&mut sums[line], rows, cols);
                    }
                }
                k += stride;
            }
        }
        sums
    }

    /// Writes a lane's own sums to a plain output, 16 bytes at a time.
    #[inline(always)]
    fn write<T: Operand>(
        gemm: &GemmArgs,
        [batch, top, left]: [u32; 3],
        sum: impl Fn(usize, usize) -> f32,
    ) {
        let (c, element) = (plain::<T>(gemm).c, T::FORMAT.bytes());
        for piece in 0..4 * L * element as usize / PIECE_BYTES as usize {
            let (row, col) = (piece % 2, piece / 2 * (PIECE_BYTES / element) as usize);
            let word = |i: usize| match T::FORMAT {
                Format::Bf16 => pack_bf16(sum(row, col + 2 * i), sum(row, col + 2 * i + 1)),
                Format::F16 => pack_f16(sum(row, col + 2 * i), sum(row, col + 2 * i + 1)),
                _ => sum(row, col + i).to_bits(),
            };
            let (row, col) = (top + row as u32, left + col as u32);
            if row < gemm.shape.m && col < gemm.shape.n {
                let to = c.base.byte_add(c.index(batch, row, col) * u64::from(element));
                to.cast().store([word(0), word(1), word(2), word(3)]);
            }
        }
    }

    /// Adds up the slices in shared memory and writes the tile, in runs of `V`.
    #[inline(always)]
    fn finish<const V: usize>(epilogue: &StandardEpilogue, [batch, top, left]: [u32; 3]) {
        let (runs_in_row, index) = (Self::N / V as u32, thread::thread_idx_x());
        let (mut row, col) = (index / runs_in_row, index % runs_in_row * V as u32);
        // With no constant bound to go by, LLVM leaves this loop rolled.
        while row < Self::M.min(epilogue.rows - top) {
            let first = Shared::<f32>::base().add(row * Self::PITCH + col);
            let mut run: [f32; V] = first.cast().load();
            for slice in 1..SLICES {
                partials::add(&mut run, first.add(slice * Self::M * Self::PITCH).cast().load());
            }
            epilogue.store_runs(batch, top + row, 0, left + col, [run]);
            row += Self::THREADS / runs_in_row;
        }
    }
}

/// The epilogue of a plain product, spelt out: each test after the last load adds to the latency.
#[inline(always)]
fn plain<T: Operand>(GemmArgs { shape, epilogue, .. }: &GemmArgs) -> StandardEpilogue {
    StandardEpilogue {
        c: Matrix { col_stride: 1, ..epilogue.c },
        c_type: match T::FORMAT {
            Format::Bf16 => Float::Bf16,
            Format::F16 => Float::F16,
            _ => Float::F32,
        },
        bias: Matrix::NONE,
        gate: Matrix::NONE,
        alpha: 1.0,
        beta: 0.0,
        relu: 0,
        rows: shape.m,
        cols: shape.n,
        ..*epilogue
    }
}

macro_rules! short {
    ($format:ident, $m:literal x $n:literal, $block:ty, depth: $depth:literal, blocks: $blocks:literal) => {{
        assert!(<$block>::M == $m && <$block>::N == $n);
        GemmKernel {
            name: concat!("short-", $m, "x", $n),
            tile: [$m, $n, $depth * <$block>::stride::<$format>()],
            arithmetic: Arithmetic::$format,
            operands: Operands::Strided,
            is_dispatched: true,
            entry: Entry::Short(kernel!(
                concat!("short_", stringify!($format), "_", $m, "x", $n),
                <$block>::gemm::<$format, $depth>, ShortArgs,
                arch: Arch::Sm80, threads: <$block>::THREADS, min_blocks: $blocks,
                shared_bytes: <$block>::SHARED_BYTES, defers_wait: true,
            )),
        }
    }};
}

macro_rules! in_each_format {
    ($({$($tile:tt)*})*) => {
        &[$(short!(Bf16, $($tile)*), short!(F16, $($tile)*), short!(Tf32, $($tile)*),)*]
    };
}

/// The kernels of this family.
pub static KERNELS: &[GemmKernel] = in_each_format! {
    { 16 x 16, Short<2, 1, 1, 8>, depth: 4, blocks: 2 }
    { 32 x 64, Short<4, 2, 2, 1>, depth: 2, blocks: 4 }
};
