//! From a thread's registers straight to the output.
//!
//! A part is only a thousand clocks of work, so this does the matmul's epilogue with nothing left
//! to wait for: the bias is read once, and the gate arrives during the products. An SM has too few
//! warps here to hide a branch, so each type is tested once for both of a thread's pixels.

use core::array::from_fn;

use ferrotile_device::convert::{bf16_to_f32, f16_to_f32, pack_bf16, pack_f16};
use ferrotile_device::math::opaque;
use ferrotile_device::{Global, Plain};
use ferrotile_tile::{Epilogue, Float, Matrix, Runs, StandardEpilogue};

use crate::conv::Output;

/// From one of a thread's runs of four channels to its next.
const STEP: u32 = 16;

/// Writes the same `RUNS` runs of two pixels at a time, which makes `BOTH`.
pub(super) struct Writer<'a, const RUNS: usize, const BOTH: usize> {
    output: &'a Output,
    first: u32,
    bias: [[f32; 4]; RUNS],
}

/// Two pixels whose sums are on their way.
pub(super) struct Pixels<const BOTH: usize> {
    at: [[u32; 3]; 2],
    exist: [bool; 2],
    /// As it is stored, since to widen it would be to wait for it. 16 bits fill two words of a run.
    gate: [[u32; 4]; BOTH],
}

impl<'a, const RUNS: usize, const BOTH: usize> Writer<'a, RUNS, BOTH> {
    /// For the runs from channel `first` on.
    #[inline(always)]
    pub fn new(output: &'a Output, first: u32) -> Self {
        const { assert!(BOTH == 2 * RUNS) };
        let (mut writer, all) = (Self { output, first, bias: [[0.0; 4]; RUNS] }, &output.epilogue);
        if all.has_runs_of_four != 0 && !all.bias.base.is_null() {
            let starts = from_fn(|run| u64::from(first + STEP * run as u32));
            let inside = from_fn(|run| writer.has(run));
            writer.bias = all.bias_type.load_runs(all.bias.base, starts, inside);
        }
        writer
    }

    #[inline(always)]
    fn has(&self, run: usize) -> bool {
        self.first + STEP * (run as u32) < self.output.epilogue.cols
    }

    /// Visits each run that exists, as a `T`, of the pixels that start at `indices` from `base`.
    #[inline(always)]
    fn for_each_run<T: Plain>(
        &self,
        (base, indices): (Global<u8>, [u64; 2]),
        exist: [bool; 2],
        mut visit: impl FnMut(usize, Global<T>),
    ) {
        for pixel in 0..2 {
            let first = base.cast::<T>().add((indices[pixel] + u64::from(self.first)) / 4);
            for run in 0..RUNS {
                if exist[pixel] & self.has(run) {
                    visit(pixel * RUNS + run, first.add(u64::from(STEP / 4) * run as u64));
                }
            }
        }
    }

    /// Starts to read what the pixels `at` need besides their sums.
    #[inline(always)]
    pub fn prepare(&self, at: [[u32; 3]; 2], exist: [bool; 2]) -> Pixels<BOTH> {
        let (all, mut gate) = (&self.output.epilogue, [[0; 4]; BOTH]);
        if all.has_runs_of_four != 0 && !all.gate.base.is_null() {
            let from =
                (all.gate.base, [self.output.indices(at[0])[1], self.output.indices(at[1])[1]]);
            if all.gate_type == Float::F32 {
                self.for_each_run(from, exist, |i, run| gate[i] = run.load());
            } else {
                self.for_each_run(from, exist, |i, run| [gate[i][0], gate[i][1]] = run.load());
            }
        }
        Pixels { at, exist, gate }
    }

    /// Finishes and writes the pixels.
    #[inline(always)]
    pub fn store(&self, Pixels { at, exist, gate }: Pixels<BOTH>, mut runs: [[f32; 4]; BOTH]) {
        let all = &self.output.epilogue;
        if all.has_runs_of_four == 0 {
            self.store_elements(at[0], exist[0], from_fn(|run| runs[run]));
            return self.store_elements(at[1], exist[1], from_fn(|run| runs[RUNS + run]));
        }
        let ungated = StandardEpilogue { beta: 0.0, gate: Matrix::NONE, ..*all };
        ungated.apply(&mut Runs::new(&mut runs, |_: &Matrix, _| from_fn(|i| self.bias[i % RUNS])));
        if !all.gate.base.is_null() {
            let half = |words: [u32; 4], c: usize| (words[c / 2] >> (c % 2 * 16)) as u16;
            // Left in the open, each comparison would move up to its load, and wait for it.
            let whole = |word: u32| f32::from_bits(opaque(word.into()) as u32);
            match all.gate_type {
                Float::F32 => close(&mut runs, |i, c| whole(gate[i][c])),
                Float::Bf16 => close(&mut runs, |i, c| bf16_to_f32(half(gate[i], c))),
                Float::F16 => close(&mut runs, |i, c| f16_to_f32(half(gate[i], c))),
            }
        }
        let to = (all.c.base, [self.output.indices(at[0])[0], self.output.indices(at[1])[0]]);
        let packed = match all.c_type {
            Float::F32 => return self.for_each_run(to, exist, |i, run| run.store(runs[i])),
            Float::Bf16 => pack(&runs, pack_bf16),
            Float::F16 => pack(&runs, pack_f16),
        };
        self.for_each_run(to, exist, |i, run| run.store(packed[i]));
    }

    /// The way for any strides. Registers cannot be indexed at run time, so the runs queue up for
    /// one copy of the code.
    #[inline(always)]
    fn store_elements(&self, at: [u32; 3], exists: bool, mut queue: [[f32; 4]; RUNS]) {
        let (epilogue, mut channel) = (self.output.at(at, 1), opaque(self.first.into()) as u32);
        let end = if exists { epilogue.rows.min(channel + STEP * RUNS as u32) } else { 0 };
        while channel < end {
            epilogue.store_runs(0, channel, 1, 0, queue[0].map(|sum| [sum]));
            for i in 1..RUNS {
                queue[i - 1] = queue[i];
            }
            channel += STEP;
        }
    }
}

/// Zeroes each value whose `gate` is not positive.
#[inline(always)]
fn close<const N: usize>(runs: &mut [[f32; 4]; N], gate: impl Fn(usize, usize) -> f32) {
    for i in 0..N {
        for c in 0..4 {
            runs[i][c] = if gate(i, c) <= 0.0 { 0.0 } else { runs[i][c] };
        }
    }
}

#[inline(always)]
fn pack<const N: usize>(runs: &[[f32; 4]; N], pair: impl Fn(f32, f32) -> u32) -> [[u32; 2]; N] {
    let mut packed = [[0; 2]; N];
    for i in 0..N {
        packed[i] = [pair(runs[i][0], runs[i][1]), pair(runs[i][2], runs[i][3])];
    }
    packed
}
