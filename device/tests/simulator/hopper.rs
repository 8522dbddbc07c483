//! TMA, `wgmma` and clusters, alone and in a warp-specialised pipeline.

use ferrotile_device::convert::f32_to_bf16;
use ferrotile_device::mma::{Bf16, E4m3, Format};
use ferrotile_device::tma::{self, Tensor, TensorMap};
use ferrotile_device::wgmma::{self, Accumulator, Descriptor};
use ferrotile_device::{Mbarrier, Shared, cluster, thread};
use ferrotile_sim::isa;
use ferrotile_sim::tma::{Element, Im2col, TensorMapSpec, encode_im2col};

use crate::rig::{Rig, entry, matrix_map, me, shared, survivors};
use crate::warps::operand_word;

/// Loads one box of 8 rows, and returns shared memory as it then lies.
fn load_box(
    words: Vec<u32>,
    element: Element,
    columns: u32,
    corner: [i32; 3],
    swizzle: u32,
) -> Vec<u32> {
    let mut rig = Rig::new(1, 1, 1032);
    let dims = [32, words.len() as u64 / 32];
    let map = matrix_map(element, rig.upload(words), 128, dims, [columns, 8], swizzle);
    let out = rig.zeros(256);
    let load = || {
        let full = Mbarrier::at(shared(1024));
        full.init(1);
        tma::fence_shared();
        full.arrive_expecting(32 * columns);
        Tensor::new(&map, &map).load(shared(0), corner, full);
        full.wait(0);
        (0..8 * columns).for_each(|word| out.add(word.into()).store(shared(4 * word).load()));
    };
    rig.run(load).unwrap();
    rig.download(out, 8 * columns as usize)
}

#[test]
fn tma_swizzles_pieces_within_rows() {
    for span in [32, 64, 128] {
        let columns = span / 4;
        let loaded = load_box((0..256).collect(), Element::F32, columns, [0; 3], span);
        for (row, column) in (0..8).flat_map(|row| (0..columns).map(move |column| (row, column))) {
            let piece = (column / 4) ^ (row * span / 128 % (span / 16));
            assert_eq!(
                loaded[(row * columns + 4 * piece + column % 4) as usize],
                32 * row + column
            );
        }
    }
}

#[test]
fn tma_leaves_a_gap_after_a_row_that_is_narrower_than_its_swizzle() {
    let mut rig = Rig::new(1, 1, 1032);
    let map = matrix_map(
        Element::F32,
        rig.upload((0..256).collect::<Vec<u32>>()),
        128,
        [32, 8],
        [20, 8],
        128,
    );
    let out = rig.zeros(256);
    let load = || {
        (0..256).for_each(|word| shared(4 * word).store(u32::MAX));
        let full = Mbarrier::at(shared(1024));
        full.init(1);
        tma::fence_shared();
        full.arrive_expecting(8 * 80);
        Tensor::new(&map, &map).load(shared(0), [0; 3], full);
        full.wait(0);
        (0..256).for_each(|word| out.add(word.into()).store(shared(4 * word).load()));
    };
    rig.run(load).unwrap();
    let loaded: Vec<u32> = rig.download(out, 256);
    for (row, column) in (0..256).map(|word| (word / 32, word % 32)) {
        let expected = if column < 20 { 32 * row + column } else { u32::MAX };
        assert_eq!(loaded[(32 * row + (column ^ (4 * row))) as usize], expected);
    }
}

#[test]
fn tma_fills_the_outside_with_zeros() {
    let loaded = load_box((1..=64).collect(), Element::F32, 8, [-4, -1, 0], 0);
    let mut expected = [0; 64];
    expected[12..16].copy_from_slice(&[1, 2, 3, 4]);
    expected[20..24].copy_from_slice(&[33, 34, 35, 36]);
    assert_eq!(loaded, expected);
}

#[test]
fn tma_rounds_tf32_to_nearest() {
    let loaded = load_box(vec![1024.75f32.to_bits(); 32], Element::Tf32, 4, [0; 3], 0);
    assert_eq!(f32::from_bits(loaded[0]), 1025.0);
}

#[test]
fn wgmma_takes_tf32_from_registers_and_truncates() {
    let mut rig = Rig::new(1, 128, 2048);
    let out = rig.zeros(64 * 16);
    let multiply = || {
        let (column, word) = (me() / 8, me() % 8);
        let place = 128 * column + 16 * ((word / 4) ^ (column % 8)) + 4 * (word % 4);
        shared(place).store(operand_word(Format::Tf32, word, |k| entry(k + 1, column)));
        tma::fence_shared();
        thread::sync_threads();
        let (row, t) = (me() / 32 * 16 + me() % 32 / 4, me() % 4);
        let a = [0, 1, 2, 3]
            .map(|i| operand_word(Format::Tf32, t + 4 * (i / 2), |k| entry(row + 8 * (i % 2), k)));
        let mut sums = Accumulator::<8>::default();
        sums.sums().fill(f32::NAN);
        wgmma::fence();
        sums.multiply_tf32_fragment(a, Descriptor::k_major(shared(0)), false);
        wgmma::commit();
        wgmma::wait::<0>();
        for (i, sum) in (0..).zip(*sums.sums()) {
            let (row, column) = place_of_sum(i);
            out.add((16 * row + column).into()).store((sum + 0.0).to_bits());
        }
    };
    let expected: Vec<u32> = (0..64 * 16).map(|i| product(i / 16, i % 16, 8)).collect();
    rig.expect(multiply, out, &expected);
}

#[test]
fn sums_of_8_bit_products_keep_13_bits_of_fraction() {
    let multiply = || {
        (0..4).for_each(|piece| shared(64 * me() + 16 * piece).store([0x3838_3838u32; 4]));
        tma::fence_shared();
        thread::sync_threads();
        let (mut sums, ones) = (Accumulator::<4>::default(), Descriptor::k_major(shared(0)));
        *sums.sums() = [1.0, 262_144.0, 524_288.0, -1_048_576.0];
        wgmma::fence();
        sums.multiply::<E4m3, false, false>(ones, ones, true);
        wgmma::commit();
        wgmma::wait::<0>();
        assert_eq!(*sums.sums(), [33.0, 262_176.0, 524_288.0, -1_048_512.0]);
    };
    assert_eq!(Rig::new(1, 128, 8192).run(multiply).unwrap().flops, 2 * 64 * 8 * 32);
}

#[test]
fn an_im2col_load_starts_at_a_window_of_its_own_kind_of_map() {
    let mut rig = Rig::new(1, 1, 136);
    let spec = TensorMapSpec {
        element: Element::F32,
        address: rig.zeros(36).address(),
        dims: &[4, 3, 3, 1],
        strides: &[16, 48, 144],
        box_dims: &[4, 8],
        swizzle_bytes: 0,
    };
    let im2col = Im2col { lower: [-1; 2], upper: [-1; 2], stride: [1; 2] };
    let map = TensorMap(encode_im2col(&spec, im2col).unwrap());
    let (tensor, full) = (Tensor::new(&map, &map), Mbarrier::at(shared(128)));
    let fault = rig.run(|| tensor.load_im2col(shared(0), [0, 2, 0, 0], [0; 2], full)).unwrap_err();
    assert!(fault.detail.contains("at 2, outside the map's -1..2"), "{fault}");
    let fault = rig.run(|| tensor.load(shared(0), [0; 4], full)).unwrap_err();
    assert!(fault.detail.contains("both be for im2col"), "{fault}");
    for wrong in [
        Im2col { lower: [-129, 0], ..im2col },
        Im2col { upper: [0, -4], ..im2col },
        Im2col { stride: [1, 9], ..im2col },
    ] {
        assert!(encode_im2col(&spec, wrong).is_err(), "{wrong:?}");
    }
}

/// The layouts are the PTX manual's canonical ones.
#[test]
fn wgmma_follows_descriptors_of_every_swizzle() {
    const LEADING: u32 = 2048;
    const STRIDE: u32 = 8192;
    for (mode, span) in [(0u64, 16), (3, 32), (2, 64), (1, 128)] {
        for mn_major in [false, true] {
            let place = |line: u32, k: u32| {
                let offset = match (mn_major, mode) {
                    (false, 0) => line % 8 * 16 + line / 8 * STRIDE + k % 8 * 2 + k / 8 * LEADING,
                    (false, _) => line % 8 * span + line / 8 * STRIDE + k * 2,
                    (true, 0) => line % 8 * 2 + line / 8 * STRIDE + k % 8 * 16 + k / 8 * LEADING,
                    (true, _) => {
                        2 * line % span + 2 * line / span * LEADING + k % 8 * span + k / 8 * STRIDE
                    }
                };
                shared::<u16>(offset ^ (offset / 128 % (span / 16) * 16))
            };
            let square = || {
                for k in (me() / 64..16).step_by(2) {
                    place(me() % 64, k).store(f32_to_bf16(entry(me() % 64, k)));
                }
                tma::fence_shared();
                thread::sync_threads();
                let fields =
                    [shared::<u8>(0).address(), LEADING, STRIDE].map(|bytes| u64::from(bytes / 16));
                let descriptor = fields[0] | fields[1] << 16 | fields[2] << 32 | mode << 62;
                let (mut sums, a) = ([0.0; 32], isa::WgmmaA::Shared { descriptor, mn_major });
                wgmma::fence();
                isa::wgmma(isa::Format::Bf16, &mut sums, a, descriptor, mn_major, false);
                for (i, sum) in (0..).zip(sums) {
                    let (row, column) = place_of_sum(i);
                    assert_eq!(sum, (0..16).map(|k| entry(row, k) * entry(column, k)).sum::<f32>());
                }
            };
            Rig::new(1, 128, 8 * STRIDE).run(square).unwrap();
        }
    }
}

/// The row and column of register `i` of the calling thread's accumulator.
fn place_of_sum(i: u32) -> (u32, u32) {
    (me() % 128 / 32 * 16 + me() % 32 / 4 + 8 * (i / 2 % 2), 8 * (i / 4) + 2 * (me() % 4) + i % 2)
}

fn product(row: u32, column: u32, depth: u32) -> u32 {
    (0..depth).fold(0.0, |sum, k| sum + entry(row, k) * entry(k + 1, column)).to_bits()
}

const M: u32 = 250;
const N: u32 = 60;
const K: u32 = 5 * 64 - 8;
const STAGES: u32 = 2;
/// 128 rows of A, then 64 steps of B.
const STAGE_BYTES: u32 = (128 + 64) * 128;
const STAGING: u32 = STAGES * STAGE_BYTES;
const BARRIERS: u32 = STAGING + 2 * 64 * 128;

fn stage(step: u32) -> (Shared<u8>, Mbarrier, Mbarrier) {
    let barrier = |which: u32| Mbarrier::at(shared(BARRIERS + 16 * (step % STAGES) + 8 * which));
    (shared(step % STAGES * STAGE_BYTES), barrier(0), barrier(1))
}

/// Two blocks share an n-major B by multicast. Each has a producer and two consumer warpgroups.
fn pipeline(maps: &[TensorMap; 3]) {
    let [a, b, c] = [0, 1, 2].map(|index| Tensor::new(maps, &maps[index]));
    if me() == 0 {
        for (_, full, empty) in (0..STAGES).map(stage) {
            full.init(1);
            empty.init(4);
        }
        tma::fence_shared();
    }
    cluster::arrive();
    cluster::wait();
    if me() < 256 {
        consume(c);
    } else if me() == 256 {
        produce(a, b);
    }
    cluster::arrive();
    cluster::wait();
}

fn produce(a: Tensor<'_>, b: Tensor<'_>) {
    let rank = cluster::block_rank();
    for step in 0..K.div_ceil(64) {
        let (tiles, full, empty) = stage(step);
        empty.wait((step / STAGES + 1) % 2);
        full.arrive_expecting(STAGE_BYTES);
        a.load(tiles, [64 * step as i32, 128 * rank as i32, 0], full);
        let half_of_b = tiles.byte_add((128 + 32 * rank) * 128);
        b.multicast(half_of_b, [0, (64 * step + 32 * rank) as i32, 0], full, 0b11);
    }
}

fn consume(c: Tensor<'_>) {
    let (group, is_leader) = (me() / 128, me().is_multiple_of(128));
    let mut sums = Accumulator::<32>::default();
    for step in 0..K.div_ceil(64) {
        let (tiles, full, _) = stage(step);
        full.wait(step / STAGES % 2);
        wgmma::fence();
        for k in 0..4 {
            let a = Descriptor::k_major(tiles.byte_add(group * 64 * 128 + 32 * k));
            let b = Descriptor::mn_major(tiles.byte_add((128 + 16 * k) * 128), 0);
            sums.multiply::<Bf16, false, true>(a, b, true);
        }
        wgmma::commit();
        wgmma::wait::<1>();
        if step > 0 && is_leader {
            (0..2).for_each(|rank| stage(step - 1).2.arrive_in_block(rank));
        }
    }
    wgmma::wait::<0>();

    let staging = shared::<f32>(STAGING + group * 64 * 128);
    for (half, sums) in (0..).zip(sums.sums().chunks(16)) {
        for (i, &sum) in (0..).zip(sums) {
            let (row, column) = place_of_sum(i);
            staging.add(32 * row + column).store(sum);
        }
        tma::fence_shared();
        thread::sync_group(1 + group, 128);
        if is_leader {
            c.store(
                staging.cast(),
                [32 * half, (128 * cluster::block_rank() + 64 * group) as i32, 0],
            );
            tma::commit_stores();
            tma::wait_for_stores::<0>();
        }
        thread::sync_group(1 + group, 128);
    }
}

#[test]
fn a_warp_specialised_pipeline_is_right_and_needs_every_wait() {
    let mut rig = Rig::new(2, 288, BARRIERS + 16 * STAGES);
    rig.launch.cluster = 2;
    let a_word = |i: u32| operand_word(Format::Bf16, i % (K / 2), |k| entry(i / (K / 2), k));
    let b_word = |i: u32| operand_word(Format::Bf16, i % 32, |column| entry(i / 32 + 1, column));
    let (a, b) = (rig.upload((0..M * K / 2).map(a_word)), rig.upload((0..K * 32).map(b_word)));
    let c = rig.zeros((M * N) as usize);
    let [m, n, k] = [M, N, K].map(u64::from);
    let maps = [
        matrix_map(Element::Bf16, a, 2 * k, [k, m], [64, 128], 128),
        matrix_map(Element::Bf16, b, 128, [n, k], [64, 32], 128),
        matrix_map(Element::F32, c, 4 * n, [n, m], [32, 64], 0),
    ];
    let expected: Vec<u32> = (0..M * N).map(|i| product(i / N, i % N, K)).collect();
    rig.expect(|| pipeline(&maps), c, &expected);
    let counters = rig.run(|| pipeline(&maps)).unwrap();
    assert_eq!(counters.global_read_bytes, 2 * (m * k + k * n), "multicast reads B once");
    assert_eq!(survivors(|| rig.run(|| pipeline(&maps))), [""; 0]);
}
