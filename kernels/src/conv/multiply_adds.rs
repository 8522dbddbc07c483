//! The [`Engine`] of f32 multiply-adds, for the precisions that keep off the tensor cores.

use core::marker::PhantomData;

use ferrotile_device::math::fma;
use ferrotile_device::{Shared, thread};

use crate::gemm::mma::{Block, Engine, Panel, Tiling};

/// The most lines of one operand that a thread covers. The compiler drops the unused registers.
const MOST_LINES: usize = 12;
/// The threads along n. The rest of the block lies along m.
const ACROSS: u32 = 8;

/// Four steps of k in each of a thread's lines.
type Lines = [[f32; 4]; MOST_LINES];

/// One thread's sums in a block shaped as `S`, whose warps all lie along m.
pub struct MultiplyAdds<S> {
    sums: [[f32; MOST_LINES]; MOST_LINES],
    row_sums: [f32; MOST_LINES],
    sums_rows: bool,
    shape: PhantomData<S>,
}

impl<S: Tiling> Tiling for MultiplyAdds<S> {
    const BLOCK: Block = {
        assert!(S::BLOCK.element == 4 && S::BLOCK.warps[1] * S::BLOCK.warps[2] == 1);
        S::BLOCK
    };
}

impl<S: Tiling> MultiplyAdds<S> {
    const DOWN: u32 = S::BLOCK.threads() / ACROSS;
    const ROWS: usize = (S::BLOCK.m / Self::DOWN) as usize;
    const COLS: usize = (S::BLOCK.n / ACROSS) as usize;

    #[inline(always)]
    fn shares(a: Panel, b: Panel) -> [Share; 2] {
        let thread = thread::thread_idx_x() % S::BLOCK.threads();
        [
            Share { panel: a, own: thread / ACROSS, threads: Self::DOWN },
            Share { panel: b, own: thread % ACROSS, threads: ACROSS },
        ]
    }
}

/// The lines of a panel that thread `own` of `threads` takes. Neighbours take neighbouring chunks.
#[derive(Clone, Copy)]
struct Share {
    panel: Panel,
    own: u32,
    threads: u32,
}

impl Share {
    #[inline(always)]
    fn line(self, i: usize) -> u32 {
        let (i, run) = (i as u32, if self.panel.k_major { 1 } else { 4 });
        run * (i / run * self.threads + self.own) + i % run
    }

    #[inline(always)]
    fn read(self, step: u32) -> Lines {
        let (panel, mut lines) = (self.panel, [[0.0; 4]; MOST_LINES]);
        for i in 0..(panel.lines / self.threads) as usize {
            if panel.k_major {
                let first = panel.chunk(self.own, step);
                lines[i] = panel.past(first, i as u32 * self.threads, 0).cast().load();
            } else {
                let (quad, k) = (i / 4 * 4, i % 4);
                let first = panel.chunk(self.line(0), k as u32);
                let run: [f32; 4] =
                    panel.past(first, quad as u32 * self.threads, step).cast().load();
                for j in 0..4 {
                    lines[quad + j][k] = run[j];
                }
            }
        }
        lines
    }
}

impl<S: Tiling> Engine for MultiplyAdds<S> {
    const SLICES: u32 = S::BLOCK.k / 4;
    type Fragments = [Lines; 2];

    #[inline(always)]
    fn new(sums_rows: bool) -> Self {
        Self {
            sums: Default::default(),
            row_sums: Default::default(),
            sums_rows,
            shape: PhantomData,
        }
    }

    #[inline(always)]
    fn read(a: Panel, b: Panel, slice: u32) -> Self::Fragments {
        let [a, b] = Self::shares(a, b);
        [a.read(4 * slice), b.read(4 * slice)]
    }

    #[inline(always)]
    fn multiply(&mut self, [a, b]: &Self::Fragments) {
        for k in 0..4 {
            for i in 0..Self::ROWS {
                for j in 0..Self::COLS {
                    self.sums[i][j] = fma(a[i][k], b[j][k], self.sums[i][j]);
                }
            }
        }
        if self.sums_rows {
            for i in 0..Self::ROWS {
                self.row_sums[i] += (a[i][0] + a[i][1]) + (a[i][2] + a[i][3]);
            }
        }
    }

    #[inline(always)]
    fn unload(&self, a: Panel, b: Panel, tiles: Shared<f32>) {
        let [rows, cols] = Self::shares(a, b);
        for i in 0..Self::ROWS {
            let row = tiles.add(rows.line(i) * S::BLOCK.pitch());
            for j in 0..Self::COLS {
                row.add(cols.line(j)).store(self.sums[i][j]);
            }
            if self.sums_rows && cols.own == 0 {
                row.add(S::BLOCK.n).store(self.row_sums[i]);
            }
        }
    }
}
