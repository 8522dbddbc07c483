//! The [`Engine`] of `ldmatrix` and `mma.sync`.
//!
//! A warp reads both operands in *groups* of 16 lines by 32 bytes of k. A group of A is one
//! fragment, and a group of B is two.

use core::marker::PhantomData;

use ferrotile_device::convert::round_to_tf32;
use ferrotile_device::mma::{self, Format, Operand};
use ferrotile_device::{Shared, thread, warp};
use ferrotile_tile::Fragment;

use super::{Block, Engine, Panel, Tiling};

/// The most groups of one operand that a warp covers. The compiler drops the unused registers.
const MOST_GROUPS: usize = 6;

/// A thread's words of a group, by the half of its lines and then the half of its k.
type Group = [[u32; 2]; 2];

/// One thread's share of its warp's sums of products of `T`, in a block shaped as `S`.
pub struct TensorCores<T, S> {
    /// By group of A, group of B, and half of that group.
    sums: [[[[f32; 4]; 2]; MOST_GROUPS]; MOST_GROUPS],
    row_sums: [[f32; 4]; MOST_GROUPS],
    sums_rows: bool,
    types: PhantomData<(T, S)>,
}

impl<T: Operand, S: Tiling> Tiling for TensorCores<T, S> {
    const BLOCK: Block = {
        assert!(S::BLOCK.element == T::FORMAT.bytes());
        S::BLOCK
    };
}

impl<T: Operand, S: Tiling> TensorCores<T, S> {
    const ROWS: u32 = S::BLOCK.m / S::BLOCK.warps[0];
    const COLS: u32 = S::BLOCK.n / S::BLOCK.warps[1];
    const SLICE_STEPS: u32 = 32 / T::FORMAT.bytes();

    #[inline(always)]
    fn rounded(mut groups: [Group; MOST_GROUPS], lines: u32) -> [Group; MOST_GROUPS] {
        if matches!(T::FORMAT, Format::Tf32) {
            for group in 0..lines as usize / 16 {
                for word in groups[group].as_flattened_mut() {
                    *word = round_to_tf32(f32::from_bits(*word)).to_bits();
                }
            }
        }
        groups
    }
}

impl<T: Operand, S: Tiling> Engine for TensorCores<T, S> {
    const SLICES: u32 = S::BLOCK.k / Self::SLICE_STEPS / S::BLOCK.warps[2];
    type Fragments = [[Group; MOST_GROUPS]; 2];

    #[inline(always)]
    fn new(sums_rows: bool) -> Self {
        Self {
            sums: Default::default(),
            row_sums: Default::default(),
            sums_rows: sums_rows && S::BLOCK.warp()[1] == 0,
            types: PhantomData,
        }
    }

    #[inline(always)]
    fn read(a: Panel, b: Panel, slice: u32) -> Self::Fragments {
        let [down, across, deep] = S::BLOCK.warp();
        let step = (deep * Self::SLICES + slice) * Self::SLICE_STEPS;
        [
            read_groups(a, down * Self::ROWS, Self::ROWS, step, true),
            read_groups(b, across * Self::COLS, Self::COLS, step, false),
        ]
    }

    #[inline(always)]
    fn multiply(&mut self, [a, b]: &Self::Fragments) {
        let (a, b) = (Self::rounded(*a, Self::ROWS), Self::rounded(*b, Self::COLS));
        let fragment = |[upper, lower]: Group| [upper[0], lower[0], upper[1], lower[1]];
        for i in 0..Self::ROWS as usize / 16 {
            for j in 0..Self::COLS as usize / 16 {
                for half in 0..2 {
                    mma::multiply_add::<T>(&mut self.sums[i][j][half], fragment(a[i]), b[j][half]);
                }
            }
        }
        if self.sums_rows {
            for i in 0..Self::ROWS as usize / 16 {
                mma::multiply_add::<T>(&mut self.row_sums[i], fragment(a[i]), [ones(T::FORMAT); 2]);
            }
        }
    }

    #[inline(always)]
    fn unload(&self, a: Panel, b: Panel, tiles: Shared<f32>) {
        let (block, [g, t]) = (S::BLOCK, lane_position());
        let [down, across, deep] = block.warp();
        let corner = tiles.add((deep * block.m + down * Self::ROWS) * block.pitch());
        for eight in 0..Self::ROWS / 8 {
            let line = if is_dealt(a) { eight / 4 * 32 + eight % 4 + 4 * g } else { 8 * eight + g };
            let (row, i, first) = (corner.add(line * block.pitch()), eight / 2, eight % 2 * 2);
            let sum = |eight: u32, col: u32| {
                self.sums[i as usize][eight as usize / 2][eight as usize % 2]
                    [(first + col) as usize]
            };
            let own = row.add(across * Self::COLS);
            for j in 0..Self::COLS / 8 {
                if !is_dealt(b) {
                    own.add(2 * t).add(8 * j).cast().store([sum(j, 0), sum(j, 1)]);
                } else if j % 4 < 2 {
                    let (j, col) = (j / 4 * 4, j % 4);
                    let run = [sum(j, col), sum(j + 1, col), sum(j + 2, col), sum(j + 3, col)];
                    own.add(8 * t).add(8 * j + 4 * col).cast().store(run);
                }
            }
            if self.sums_rows && t == 0 {
                row.add(block.n).store(self.row_sums[i as usize][first as usize]);
            }
        }
    }
}

/// A word in which every element is 1. A product with such an operand sums the other.
pub const fn ones(format: Format) -> u32 {
    match format {
        Format::Bf16 => 0x3f80_3f80,
        Format::F16 => 0x3c00_3c00,
        _ => 1f32.to_bits(),
    }
}

/// The `g` and `t` of the fragment layouts in [`mma`], whose sums lie as a warp's do in `wgmma`.
#[inline(always)]
pub(crate) fn lane_position() -> [u32; 2] {
    let lane = thread::thread_idx_x() % warp::SIZE;
    let [row, col] = Fragment::<4>::position(lane, [0, 0]);
    [row, col / 2]
}

/// `ldmatrix` cannot transpose 32-bit elements. A thread reads four neighbouring lines of such a
/// panel at once instead, and *deals* them to four different eights: line `g` of eight `e` is
/// really line `4 * g + e` of its 32. The order of lines matters only when sums are written.
#[inline(always)]
fn is_dealt(panel: Panel) -> bool {
    panel.element == 4 && !panel.k_major
}

/// Reads 32 bytes of k from `step` on, in `lines` lines from `first` on. `ldmatrix` fills four
/// adjacent registers, so it is asked for the order in which `mma.sync` wants them.
#[inline(always)]
fn read_groups(
    panel: Panel,
    first: u32,
    lines: u32,
    step: u32,
    is_a: bool,
) -> [Group; MOST_GROUPS] {
    let mut groups = [[[0; 2]; 2]; MOST_GROUPS];
    if is_dealt(panel) {
        let [g, t] = lane_position();
        let chunk = panel.chunk(first + 4 * g, step + t);
        for pair in 0..lines as usize / 32 {
            for half in 0..2 {
                let words = panel.past(chunk, 32 * pair as u32, 4 * half as u32).load();
                for eight in 0..4 {
                    groups[2 * pair + eight / 2][eight % 2][half] = words[eight];
                }
            }
        }
        return groups;
    }

    let lane = thread::thread_idx_x() % warp::SIZE;
    let (row, minor, major) = (lane % 8, lane / 8 % 2, lane / 16);
    let (line_half, k_half) = if is_a { (minor, major) } else { (major, minor) };
    let (line, step) = (first + 8 * line_half, step + k_half * 16 / panel.element);
    for group in 0..lines / 16 {
        let w = if panel.k_major {
            mma::load_matrices::<false>(panel.past(panel.chunk(line + row, step), 16 * group, 0))
        } else {
            mma::load_matrices::<true>(panel.chunk(line + 16 * group, step + row))
        };
        groups[group as usize] =
            if is_a { [[w[0], w[2]], [w[1], w[3]]] } else { [[w[0], w[1]], [w[2], w[3]]] };
    }
    groups
}
