//! Sums of any number of rows and columns a thread, for the main loops whose stages arrive unaided.

use ferrotile_device::Shared;

use super::sums::{add_product, fragment, lane_position};

/// How an `M` by `N` tile is dealt out, `ROWS` by `COLS` sums to a thread. Threads take rows and
/// columns in fours, by turns.
pub struct Spread<const M: u32, const N: u32, const ROWS: usize, const COLS: usize>;

impl<const M: u32, const N: u32, const ROWS: usize, const COLS: usize> Spread<M, N, ROWS, COLS> {
    /// The threads that share the tile.
    pub const THREADS: u32 = {
        assert!(M.is_multiple_of(4 * ROWS as u32) && N.is_multiple_of(8 * COLS as u32));
        M * N / (ROWS * COLS) as u32
    };
    /// The steps in the innermost loop's body. All of a stage would outgrow the instruction cache.
    const UNROLL: u32 = 8;
    /// From one of a thread's fours to the next.
    const ROW_GAP: u32 = 4 * M / ROWS as u32;
    const COL_GAP: u32 = 4 * N / COLS as u32;

    /// The first row and column of this thread, which is in that `warp` of those that share the tile.
    #[inline(always)]
    pub fn corner(warp: u32) -> [u32; 2] {
        let ([row, col], across) = (lane_position(), N / COLS as u32 / 8);
        [(warp / across * 4 + row) * 4, (warp % across * 8 + col) * 4]
    }

    /// Adds the products of the first `steps` of a stage of `K`, reading each during the one before.
    /// `a` and `b` are the thread's first values, and `pitches` lead from one step to the next.
    /// The stage holds zeros after those steps, since the loop may run on.
    #[inline(always)]
    pub fn add_stage<const K: u32>(
        sums: &mut [[f32; COLS]; ROWS],
        [a, b]: [Shared<f32>; 2],
        pitches: [u32; 2],
        steps: u32,
    ) {
        let read = |first: u32, step: u32| {
            let (a, b) = (a.add(first * pitches[0]), b.add(first * pitches[1]));
            let (a, b) = (a.add(step * pitches[0]), b.add(step * pitches[1]));
            (fragment(a, Self::ROW_GAP), fragment(b, Self::COL_GAP))
        };
        let (mut first, mut now) = (0, read(0, 0));
        loop {
            for step in 1..Self::UNROLL + 1 {
                // The last read wraps round, to stay inside the stage.
                let coming = if step < Self::UNROLL {
                    read(first, step)
                } else {
                    read((first + step) % K, 0)
                };
                add_product(sums, now.0, now.1);
                now = coming;
            }
            first += Self::UNROLL;
            if first >= steps {
                return;
            }
        }
    }

    /// Writes the sums into a tile whose rows are `pitch` apart. `own` is the first one's place.
    #[inline(always)]
    pub fn store(sums: &[[f32; COLS]; ROWS], own: Shared<f32>, pitch: u32) {
        let offset = |i: usize, gap: u32| i as u32 / 4 * gap + i as u32 % 4;
        for i in 0..ROWS {
            for j in 0..COLS {
                // Adding zero frees ptxas from keeping the sums in the aligned fours of registers
                // that these stores want, which would cost the main loop many bank conflicts.
                own.add(offset(i, Self::ROW_GAP) * pitch + offset(j, Self::COL_GAP))
                    .store(sums[i][j] + 0.0);
            }
        }
    }
}
