//! A tile of A and a tile of B in shared memory, and the way there through registers.
//!
//! Both are stored with one row for each step of k, whatever their layout in global memory, so
//! that a thread reads four of its rows or columns in one instruction.

use ferrotile_device::Shared;

use super::sums::fragment;
use super::{Fragments, Runs, Share, Strided, Sums};

/// Follows each row. It moves the row four steps on by 16 banks, which lets a warp transpose
/// 16 lines by 8 steps without a conflict.
pub(super) const PADDING: u32 = 4;

/// One thread's share of a stage, on its way from global to shared memory.
pub struct InFlight {
    a: (Share, Runs),
    b: (Share, Runs),
}

impl InFlight {
    /// Starts to load the next stage. The thread waits only when it uses the values.
    #[inline(always)]
    pub fn load(a: &mut Strided, b: &mut Strided) -> Self {
        Self { a: (a.share, a.load_next()), b: (b.share, b.load_next()) }
    }
}

/// Room for `K` steps of an `M` by `N` tile.
#[derive(Clone, Copy)]
pub struct Stage<const M: u32, const N: u32, const K: u32>(Shared<f32>);

impl<const M: u32, const N: u32, const K: u32> Stage<M, N, K> {
    /// The shared memory that it takes.
    pub const BYTES: u32 = K * (M + N + 2 * PADDING) * 4;

    /// Stage `index` of those at the start of shared memory.
    #[inline(always)]
    pub fn number(index: u32) -> Self {
        Self(Shared::base().byte_add(index * Self::BYTES))
    }

    /// Writes this thread's share. Other threads see it after a barrier.
    #[inline(always)]
    pub fn fill(self, loaded: &InFlight) {
        store_runs(self.0, M + PADDING, &loaded.a);
        store_runs(self.b(), N + PADDING, &loaded.b);
    }

    /// Reads what this thread multiplies at `step`: four vector loads.
    #[inline(always)]
    pub fn fragments(self, step: u32) -> Fragments {
        let [row, col] = Sums::<M, N>::corner();
        let a = self.0.add(row).add(step * (M + PADDING));
        let b = self.b().add(col).add(step * (N + PADDING));
        Fragments { a: fragment(a, Sums::<M, N>::ROW_GAP), b: fragment(b, Sums::<M, N>::COL_GAP) }
    }

    #[inline(always)]
    fn b(self) -> Shared<f32> {
        self.0.add(K * (M + PADDING))
    }
}

/// Writes an operand's runs into a tile whose rows are `pitch` apart.
#[inline(always)]
fn store_runs(tile: Shared<f32>, pitch: u32, (share, runs): &(Share, Runs)) {
    let first = tile.add(share.step * pitch + share.line);
    if share.along_k {
        for run in 0..share.runs {
            for i in 0..4 {
                first.add(i as u32 * pitch + run as u32 * share.gap).store(runs[run][i]);
            }
        }
    } else {
        for run in 0..share.runs {
            first.add(run as u32 * share.gap * pitch).cast().store(runs[run]);
        }
    }
}
