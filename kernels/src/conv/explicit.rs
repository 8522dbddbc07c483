//! The two ends of the explicit path: writing the patches out, and placing their product.

use ferrotile_device::{Global, Kernel, Shared, grid, kernel, thread};

use super::patches::Index;
use super::{Output, Patches, Unravel};
use crate::dtype::Float;
use crate::gemm::split::tf32x3;

const THREADS: u32 = 256;
/// The rows and columns that one block of [`IM2COL`] writes.
pub const IM2COL_TILE: [u32; 2] = [ROWS, COLS];
const ROWS: u32 = 64;
const COLS: u32 = 32;
/// An odd pitch lets a warp write a row or a column without a bank conflict.
const PITCH: u32 = COLS + 1;
const EACH: usize = (ROWS * COLS / THREADS) as usize;

/// The arguments of [`IM2COL`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Im2colArgs {
    /// What to write out.
    pub patches: Patches,
    /// The first row to write.
    pub first: u32,
    /// How many rows.
    pub rows: u32,
    /// The dense matrix that receives them, aligned to 16 bytes.
    pub to: Global<u8>,
    /// Its type.
    pub float: Float,
    /// Its columns: a multiple of four. Those past the last tap get zeros.
    pub cols: u32,
    /// A column that gets ones instead, so that a product also sums its other operand.
    pub ones: u32,
    /// 1 if the images span 2³² elements or more, else 0.
    pub is_far: u32,
}

#[inline(always)]
fn im2col<const IN_PARTS: bool>(args: &Im2colArgs) {
    let (across, thread) = (args.cols.div_ceil(COLS).max(1), thread::thread_idx_x() % THREADS);
    let (top, left) =
        (thread::block_idx_x() / across * ROWS, thread::block_idx_x() % across * COLS);

    // A warp reads along whichever axis is contiguous in the images, and writes along a row.
    let tile = Shared::<f32>::base();
    if args.is_far != 0 {
        // Wide indices take twice the registers, so these go one at a time.
        let mut row = thread / COLS;
        while row < ROWS.min(args.rows - top) {
            fetch::<u64, 1>(args, [top, left], [row, thread % COLS], [0; 2]);
            row += THREADS / COLS;
        }
    } else if args.patches.images.place.strides[3] == 1 {
        fetch::<u32, EACH>(args, [top, left], [thread / COLS, thread % COLS], [THREADS / COLS, 0]);
    } else {
        fetch::<u32, EACH>(args, [top, left], [thread % ROWS, thread / ROWS], [0, THREADS / ROWS]);
    }
    grid::admit_next();
    thread::sync_threads();

    let (mut starts, mut inside) = ([0; EACH / 4], [false; EACH / 4]);
    let mut runs = [[1.0; 4]; EACH / 4];
    for i in 0..EACH / 4 {
        let element = 4 * (i as u32 * THREADS + thread);
        let (row, col) = (element / COLS, element % COLS);
        starts[i] = u64::from(top + row) * u64::from(args.cols) + u64::from(left + col);
        inside[i] = top + row < args.rows && left + col < args.cols;
        for j in 0..4 {
            if inside[i] && left + col + j != args.ones {
                runs[i][j as usize] = tile.add(row * PITCH + col + j).load();
            }
        }
    }
    if !IN_PARTS {
        return args.float.store_runs(args.to, starts, inside, runs);
    }
    const { assert!(COLS == tf32x3::GROUP) };
    for i in 0..EACH / 4 {
        let at = args.to.cast::<u32>().add(2 * starts[i] - u64::from(4 * thread % COLS));
        let [high, low] = tf32x3::split_run(runs[i]);
        if inside[i] {
            at.cast().store(high);
            at.add(COLS.into()).cast().store(low);
        }
    }
}

/// Brings this thread's elements, `step` apart from `[row, col]` on, into the tile at `corner`.
#[inline(always)]
fn fetch<I: Index, const N: usize>(
    args: &Im2colArgs,
    corner: [u32; 2],
    [row, col]: [u32; 2],
    step: [u32; 2],
) {
    let first = [args.first + corner[0] + row, corner[1] + col];
    let places = args.patches.locate_each::<I, N>(first, step).settled();
    grid::wait_for_previous();
    let values = args.patches.read(places);
    for i in 0..N as u32 {
        let place = Shared::base().add((row + i * step[0]) * PITCH + col + i * step[1]);
        place.store(values[i as usize]);
    }
}

/// Writes rows of the patch matrix, with a block along x for each tile. Windows of one pixel make
/// it a copy to channels-last, and windows of a whole image turn filters into a matrix.
pub static IM2COL: Kernel<Im2colArgs> = kernel!(
    "im2col", im2col::<false>, Im2colArgs, threads: THREADS, min_blocks: 4, shared_bytes: ROWS * PITCH * 4,
    defers_wait: true
);

/// The same in the two parts of [`tf32x3`], and so into rows twice as long. `cols` must be whole groups.
pub static IM2COL_PARTS: Kernel<Im2colArgs> = kernel!(
    "im2col_parts", im2col::<true>, Im2colArgs, threads: THREADS, min_blocks: 4,
    shared_bytes: ROWS * PITCH * 4, defers_wait: true
);

/// The arguments of [`FINISH`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct FinishArgs {
    /// A dense matrix of pixels by channels.
    pub sums: Global<f32>,
    /// Unravels the number of a sum into 0, its row and its channel.
    pub elements: Unravel,
    /// The pixel of the first row.
    pub first: u32,
    /// Where they go.
    pub output: Output,
}

#[inline(always)]
fn finish(args: &FinishArgs) {
    let number = thread::block_idx_x() * THREADS + thread::thread_idx_x();
    if number < args.elements.len {
        let [_, row, channel] = args.elements.position(number);
        let sum = args.sums.add(number.into()).load();
        args.output.of_pixel(args.first + row, 1).store(0, channel, 0, sum);
    }
}

/// Applies the epilogue to a product, with a thread for each sum.
pub static FINISH: Kernel<FinishArgs> =
    kernel!("conv_finish", finish, FinishArgs, threads: THREADS);
