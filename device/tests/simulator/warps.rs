//! Shuffles, `cp.async`, `ldmatrix`, `stmatrix` and `mma.sync`, against their definitions.

use ferrotile_device::convert::{pack_bf16, pack_f16};
use ferrotile_device::mma::{self, Bf16, F16, Format, Operand, Tf32};
use ferrotile_device::{block, copy_async, thread, warp};

use crate::rig::{Rig, entry, me, shared, survivors};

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
fn a_shuffle_down_stops_at_the_last_lane() {
    let mut rig = Rig::new(1, 64, 0);
    let out = rig.zeros(64);
    let expected: Vec<u32> = (0..64).map(|i| if i % 32 < 27 { i + 5 } else { i }).collect();
    rig.expect(|| out.add(me().into()).store(warp::shuffle_down(me(), 5)), out, &expected);
}

#[test]
fn a_ballot_counts_the_lanes_that_exist() {
    let mut rig = Rig::new(1, 37, 0);
    let out = rig.zeros(37);
    let expected = [[0x5555_5555; 32].as_slice(), &[0b10101; 5]].concat();
    let vote = || out.add(me().into()).store(warp::ballot(me().is_multiple_of(2)));
    rig.expect(vote, out, &expected);
}

#[test]
fn reductions_reach_every_thread_and_free_their_scratch() {
    let mut rig = Rig::new(1, 1, 12);
    rig.launch.block = [8, 4, 3];
    let out = rig.zeros(4 * 96);
    let reduce = || {
        let index = me() + 8 * (thread::thread_idx_y() + 4 * thread::thread_idx_z());
        let of_warp = warp::reduce(index, u32::min);
        let sum = block::reduce(index, shared(0), |a, b| a + b);
        let largest = block::reduce(-(index as f32) - 1.0, shared(0), f32::max);
        out.cast().add(index.into()).store([of_warp, sum, largest.to_bits(), 0]);
    };
    let expected = (0..96).flat_map(|i| [i / 32 * 32, 95 * 48, (-1f32).to_bits(), 0]);
    rig.expect(reduce, out, &expected.collect::<Vec<_>>());
    assert_eq!(survivors(|| rig.run(reduce)), [""; 0]);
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
fn cp_async_reads_no_element_that_does_not_exist() {
    let mut rig = Rig::new(1, 4, 16);
    let (data, out) = (rig.upload(1..=2), rig.zeros(4));
    let copy = || {
        let (place, index) = (shared::<u32>(4 * me()), u64::from(me()));
        place.store(9);
        copy_async::copy_or_zero(place, data.add(index), me() < 2);
        copy_async::commit();
        copy_async::wait::<0>();
        out.add(index).store(place.load());
    };
    rig.expect(copy, out, &[1, 2, 0, 0]);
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
        let transposed = row.load();
        mma::store_matrices_transposed(row, plain);
        assert_eq!(row.load(), transposed);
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
