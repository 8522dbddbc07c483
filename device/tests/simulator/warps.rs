//! Shuffles, `cp.async`, `ldmatrix`, `stmatrix` and `mma.sync`, against their definitions.

use ferrotile_device::convert::{pack_bf16, pack_f16};
use ferrotile_device::mma::{self, Bf16, F16, Format, Operand, Tf32};
use ferrotile_device::{copy_async, warp};

use crate::rig::{Rig, entry, me, shared};

#[test]
fn shuffles_and_election() {
    let mut rig = Rig::new(1, 64, 0);
    let out = rig.zeros(64);
    let sum_plus_neighbour = || {
        let sum =
            [1, 2, 4, 8, 16].iter().fold(me(), |sum, &mask| sum + warp::shuffle_xor(sum, mask));
        let elected = 10_000 * u32::from(warp::elect());
        out.add(me().into()).store(sum + warp::shuffle(me(), me() + 1) + elected);
    };
    let expected = |thread: u32| {
        let (first, lane) = (thread / 32 * 32, thread % 32);
        (first..first + 32).sum::<u32>() + first + (lane + 1) % 32 + 10_000 * u32::from(lane == 0)
    };
    rig.expect(sum_plus_neighbour, out, &(0..64).map(expected).collect::<Vec<_>>());
}

#[test]
fn cp_async_fills_with_zeros_and_reads_no_further() {
    let mut rig = Rig::new(1, 3, 48);
    let (data, out) = (rig.upload(1..=5), rig.zeros(12));
    let copy = || {
        let (place, index) = (shared::<[u32; 4]>(16 * me()), u64::from(me()));
        copy_async::copy(place, data.cast().add(index), 20u32.saturating_sub(16 * me()).min(16));
        copy_async::commit();
        copy_async::wait::<0>();
        out.cast().add(index).store(place.load());
    };
    rig.expect(copy, out, &[1, 2, 3, 4, 5, 0, 0, 0, 0, 0, 0, 0]);
}

#[test]
fn matrices_load_transposed_and_store_back() {
    let mut rig = Rig::new(1, 32, 512);
    let out = rig.zeros(128);
    // Word `w` of row `r` of matrix `m`, where an element's value is its index.
    let word = |m: u32, r: u32, w: u32, [down, across]: [u32; 2]| {
        let low = 64 * m + down * r + across * 2 * w;
        low | (low + across) << 16
    };
    let transpose = || {
        let row = shared(16 * me());
        row.store([0, 1, 2, 3].map(|w| word(me() / 8, me() % 8, w, [8, 1])));
        let plain = mma::load_matrices::<false>(row);
        assert_eq!(plain, [0, 1, 2, 3].map(|m| word(m, me() / 4, me() % 4, [8, 1])));
        mma::store_matrices(row, mma::load_matrices::<true>(row));
        out.cast().add(me().into()).store(row.load());
    };
    let expected: Vec<u32> = (0..128).map(|i| word(i / 32, i / 4 % 8, i % 4, [1, 8])).collect();
    rig.expect(transpose, out, &expected);
}

/// Word `index` of a row of an operand. tf32 gets low bits that must be dropped.
pub fn operand_word(format: Format, index: u32, element: impl Fn(u32) -> f32) -> u32 {
    match format {
        Format::Tf32 if element(index) == 0.0 => 0,
        Format::Tf32 => element(index).to_bits() | 0x1fff,
        Format::F16 => pack_f16(element(2 * index), element(2 * index + 1)),
        _ => pack_bf16(element(2 * index), element(2 * index + 1)),
    }
}

fn check_product<T: Operand>() {
    let mut rig = Rig::new(1, 32, 0);
    let out = rig.zeros(128);
    let multiply = || {
        let (g, t) = (me() / 4, me() % 4);
        let a = [0, 1, 2, 3]
            .map(|i| operand_word(T::FORMAT, t + 4 * (i / 2), |k| entry(g + 8 * (i % 2), k)));
        let b = [0, 1].map(|i| operand_word(T::FORMAT, t + 4 * i, |k| entry(k + 1, g)));
        let mut sums = [100.0; 4];
        mma::multiply_add::<T>(&mut sums, a, b);
        for (i, sum) in (0..).zip(sums) {
            out.add(((g + 8 * (i / 2)) * 8 + 2 * t + i % 2).into()).store(sum.to_bits());
        }
    };
    let depth = 32 / T::FORMAT.bytes();
    let sum =
        |i: u32| 100.0 + (0..depth).map(|k| entry(i / 8, k) * entry(k + 1, i % 8)).sum::<f32>();
    rig.expect(multiply, out, &(0..128).map(|i| sum(i).to_bits()).collect::<Vec<_>>());
    assert_eq!(rig.run(multiply).unwrap().flops, 2 * 16 * 8 * u64::from(depth));
}

#[test]
fn mma_in_every_format() {
    check_product::<Bf16>();
    check_product::<F16>();
    check_product::<Tf32>();
}
