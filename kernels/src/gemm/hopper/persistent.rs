//! The skeleton of the fast Hopper kernels: one producer, and a consumer for each 64 rows.
//!
//! Beyond the ladder's top rung, a block stays on its SM and takes tile after tile, so the loads
//! of one overlap the epilogue of the last; the blocks of a cluster share their loads; and the
//! set-up runs before the previous launch has finished.

use core::mem::replace;

use ferrotile_device::tma::{self, Tensor};
use ferrotile_device::{Shared, cluster, grid, thread, warp, wgmma};

use super::loader::Loader;
use super::main_loop::{Consumer, MainLoop};
use super::operand::ROW_BYTES;
use super::ring::Ring;
use super::schedule::Schedule;
use super::send::Backlog;
use super::store::{self, WarpTile};
use super::turns::Turns;
use crate::gemm::{Arithmetic, Major, Operands, PersistentArgs, Shape};

/// The threads of a block whose consumers hold `rows` rows between them. The producer needs only
/// a warp, but it takes a whole warpgroup to hand registers over to the consumers.
pub const fn threads(rows: u32) -> u32 {
    rows / 64 * wgmma::THREADS + if rows > 64 { wgmma::THREADS } else { warp::SIZE }
}

const fn stage_bytes(m: u32, n: u32) -> u32 {
    (m + n) * ROW_BYTES
}

/// The stages, the epilogue's buffers and the barriers.
pub const fn shared_bytes(m: u32, n: u32, stages: u32, teams: u32) -> u32 {
    stages * (stage_bytes(m, n) + Ring::BARRIER_BYTES)
        + store::buffer_bytes(m * teams)
        + Turns::BYTES
}

/// Tiles of `M` by `N` through `STAGES` stages, for one or two `TEAMS` of consumers. A consumer
/// thread holds `R = N / 2` sums.
#[inline(always)]
pub fn gemm<
    L: MainLoop,
    const M: u32,
    const N: u32,
    const R: usize,
    const STAGES: u32,
    const TEAMS: u32,
>(
    args: &PersistentArgs,
) {
    const { assert!(matches!(TEAMS * M, 64 | 128 | 192) && N.is_multiple_of(32)) };
    let thread = thread::thread_idx_x();
    // The shuffle tells the assembler that the whole warp has the same value.
    let warp = warp::shuffle(thread / warp::SIZE, 0);
    let (team_warps, consumer_warps) = (M / 16, TEAMS * M / 16);
    let blocks = 1 << (args.paired[0] + args.paired[1]);

    let buffers = Shared::base().add(STAGES * stage_bytes(M, N));
    let turns = buffers.add(store::buffer_bytes(TEAMS * M));
    let barriers = turns.add(Turns::BYTES);
    let ring = Ring::new(Shared::base(), barriers, STAGES, stage_bytes(M, N));
    if thread < STAGES {
        ring.init(thread, team_warps * blocks);
        let Shape { m, n, .. } = args.tma.gemm.shape;
        if !m.is_multiple_of(M << args.paired[0]) || !n.is_multiple_of(N << args.paired[1]) {
            // What lies past an operand's edge is never loaded.
            Shared::base().add(thread * stage_bytes(M, N)).accept_garbage(stage_bytes(M, N));
        }
        if TEAMS == 2 && thread < 2 {
            Turns::init(turns, thread, team_warps);
        }
        tma::fence_shared();
    }
    if warp == consumer_warps && warp::elect() {
        Tensor::new(args, &args.tma.a).prefetch();
        Tensor::new(args, &args.tma.b).prefetch();
        if args.stores_by_tma != 0 {
            Tensor::new(args, &args.c).prefetch();
        }
        for side in 0..2 {
            if args.has_edges >> side & 1 != 0 {
                Tensor::new(args, &args.edges[side]).prefetch();
            }
        }
    }
    if blocks == 1 {
        thread::sync_threads();
    } else {
        cluster::arrive();
        cluster::wait();
    }

    if warp < consumer_warps {
        match TEAMS * M {
            128 => thread::claim_registers::<224>(),
            192 => thread::claim_registers::<152>(),
            _ => {}
        }
        let (team, warp) =
            if TEAMS == 2 { (warp / team_warps, warp % team_warps) } else { (0, warp) };
        let consumer = Consumer {
            ring,
            warp,
            lane: warp::lane(),
            tile_m: M,
            blocks,
            a_k_major: args.tma.gemm.a.col_stride == 1,
            b_k_major: args.tma.gemm.b.row_stride == 1,
        };
        let turns = (TEAMS == 2).then(|| Turns::new(turns, team));
        consume::<L, R>(args, Schedule::new(args, [M, N]), consumer, buffers, turns);
    } else {
        if TEAMS * M > 64 {
            thread::release_registers::<56>();
        }
        if warp == consumer_warps && warp::elect() {
            produce::<L, M, N>(args, ring);
        }
    }
}

/// Waits for the previous launch, and says whether this one is still wanted.
#[inline(always)]
fn may_start<L: MainLoop>(args: &PersistentArgs) -> bool {
    grid::wait_for_previous();
    grid::admit_next();
    L::ARITHMETIC != Arithmetic::Split || args.findings.needs_f32.load() == 0
}

#[inline(always)]
fn produce<L: MainLoop, const M: u32, const N: u32>(args: &PersistentArgs, mut ring: Ring) {
    let gemm = &args.tma.gemm;
    let schedule = Schedule::new(args, [M, N]);
    let (a_sharing, b_sharing) = schedule.sharing();
    let a = Loader::<M> {
        whole: Tensor::new(args, &args.tma.a),
        edge: Tensor::new(args, &args.edges[0]),
        k_major: gemm.a.col_stride == 1,
        element_bytes: L::ELEMENT_BYTES,
        end: gemm.shape.m,
        sharing: a_sharing,
    };
    let of_b = |map| Tensor::new(args, map).evicted_first_if(args.b_passes != 0);
    let b = Loader::<N> {
        whole: of_b(&args.tma.b),
        edge: of_b(&args.edges[1]),
        k_major: matches!(L::OPERANDS, Operands::Aligned { b: Major::K, .. })
            || gemm.b.row_stride == 1,
        element_bytes: L::ELEMENT_BYTES,
        end: gemm.shape.n,
        sharing: b_sharing,
    };

    let mut has_waited = false;
    for tile in schedule {
        let a = a.tile(gemm.a.stored(tile.batch), tile.row);
        let b = b.tile(gemm.b.stored(tile.batch), tile.col);
        for step in tile.k_start / L::K..tile.k_end.div_ceil(L::K) {
            // As late as can be, so that all the arithmetic above overlaps the previous launch.
            if !replace(&mut has_waited, true) && !may_start::<L>(args) {
                return;
            }
            let stage = ring.acquire(a.bytes + b.bytes);
            a.load(stage.buffer, step, stage.full);
            b.load(stage.buffer.add(M * ROW_BYTES), step, stage.full);
        }
    }
    if args.paired != [0, 0] {
        ring.drain();
    }
}

#[inline(always)]
fn consume<L: MainLoop, const R: usize>(
    args: &PersistentArgs,
    mut schedule: Schedule,
    mut consumer: Consumer,
    buffers: Shared<u8>,
    mut turns: Option<Turns>,
) {
    let (c, mut backlog) = (Tensor::new(args, &args.c), Backlog::EMPTY);
    let mut next = schedule.next();
    if !may_start::<L>(args) {
        return;
    }
    while let Some(tile) = next {
        let steps = (tile.k_end - tile.k_start).div_ceil(L::K);
        if turns.as_mut().is_none_or(Turns::claim_tile) {
            let mut sums = L::run::<R>(
                &mut consumer,
                steps,
                #[inline(always)]
                || backlog.send::<R>(c, buffers),
            );
            if let Some(turns) = &turns {
                turns.pass(consumer.lane);
            }
            let part = WarpTile::new(buffers, &tile, consumer.warp);
            if L::ARITHMETIC == Arithmetic::Split {
                part.unscale(&args.findings, tile.batch, &mut sums);
            }
            backlog = finish::<L, R>(args, &part, &mut sums);
        } else {
            consumer.ring.skip(steps);
        }
        next = schedule.next();
    }
    backlog.send::<R>(c, buffers);
    // Shared memory must outlive the stores that read it.
    tma::wait_for_stores::<0>();
}

#[inline(always)]
fn finish<L: MainLoop, const R: usize>(
    args: &PersistentArgs,
    part: &WarpTile,
    sums: &mut [f32; R],
) -> Backlog {
    let (epilogue, c) = (&args.tma.gemm.epilogue, Tensor::new(args, &args.c));
    match (args.stores_by_tma != 0, L::ARITHMETIC == Arithmetic::Tf32 && args.swapped != 0) {
        (true, false) => return part.send(c, epilogue, sums, L::HAS_SPARE_REGISTERS),
        (true, true) => part.send_transposed(c, epilogue, sums),
        (false, false) => part.store(epilogue, sums),
        (false, true) => part.store_transposed(epilogue, sums),
    }
    Backlog::EMPTY
}
