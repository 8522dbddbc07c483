//! A row of bias, fetched into shared memory while the first stage is still on its way.

use ferrotile_device::{Shared, thread, warp};

use crate::{Float, Fragment, Matrix, StandardEpilogue, Values};

/// The room for a tile's longest side.
pub(super) const BYTES: u32 = 4 * 256;

/// Has the first `threads` threads fetch the bias of `count` columns from `left` on, in `matrix`.
#[inline(always)]
pub(super) fn fetch(
    of: &StandardEpilogue,
    to: Shared<f32>,
    [matrix, left, count]: [u32; 3],
    threads: u32,
) {
    let mut index = thread::thread_idx_x();
    while index < count {
        let (start, inside) = (of.bias.index(matrix, 0, left + index), left + index < of.cols);
        to.add(index).store(of.bias_type.load_runs::<1, 1>(of.bias.base, [start], [inside])[0][0]);
        index += threads;
    }
}

/// A warp's sums, whose only input is that bias.
pub(super) struct Biased<'a, const R: usize> {
    pub sums: &'a mut Fragment<R>,
    /// From this warp's first column of the output on.
    pub bias: Shared<f32>,
    /// Whether the sums are the transpose of the output.
    pub transposed: bool,
}

impl<const R: usize> Values for Biased<'_, R> {
    #[inline(always)]
    fn map(&mut self, function: impl Fn(f32) -> f32) {
        self.sums.update(|_, sum| function(sum));
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn combine(&mut self, _: &Matrix, _: Float, function: impl Fn(f32, f32) -> f32) {
        let lane = warp::lane();
        let position = |index| Fragment::<R>::position(lane, index);
        if self.transposed {
            let of_row = |i| self.bias.add(position([i, 0])[0]).load();
            let bias = [of_row(0), of_row(1)];
            return self.sums.update(|[i, _], sum| function(sum, bias[i]));
        }
        for pair in 0..R / 4 {
            let bias: [f32; 2] = self.bias.add(position([0, 2 * pair])[1]).cast().load();
            for n in 0..4 {
                let index = [n / 2, 2 * pair + n % 2];
                self.sums[index] = function(self.sums[index], bias[n % 2]);
            }
        }
    }
}
