//! The skeleton of the fast Hopper kernels: one producer, and a consumer for each 64 rows.
//!
//! Beyond the ladder's top rung, a block stays on its SM and takes tile after tile, so the loads
//! of one overlap the epilogue of the last; the blocks of a cluster share their loads; and the
//! set-up runs before the previous launch has finished.

use ferrotile_device::tma::{self, Tensor};
use ferrotile_device::{Shared, cluster, grid, thread, warp, wgmma};

use super::main_loop::{Consumer, MainLoop};
use super::operand::{Loader, ROW_BYTES, loaded_lines};
use super::ring::Ring;
use super::schedule::Schedule;
use super::send::Backlog;
use super::store::{self, WarpTile};
use super::turns::Turns;
use crate::gemm::{Arithmetic, PersistentArgs, Tile};

/// The threads of a block whose consumers hold `rows` rows between them. The producer needs only
/// a warp, but it takes a whole warpgroup to hand registers over to the consumers.
pub const fn threads(rows: u32) -> u32 {
    rows / 64 * wgmma::THREADS + if rows > 64 { wgmma::THREADS } else { warp::SIZE }
}

const fn stage_bytes(m: u32, n: u32) -> u32 {
    (m + loaded_lines(n)) * ROW_BYTES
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
    const { assert!(matches!(TEAMS * M, 64 | 128) && N.is_multiple_of(32)) };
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
    }
    if blocks == 1 {
        thread::sync_threads();
    } else {
        cluster::arrive();
        cluster::wait();
    }

    if warp < consumer_warps {
        if TEAMS * M == 128 {
            thread::claim_registers::<232>();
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
        if TEAMS * M == 128 {
            thread::release_registers::<40>();
        }
        if warp == consumer_warps && warp::elect() {
            produce::<L, M, N>(args, ring);
        }
    }
}

/// Finds the first tile, and only then waits for the previous launch.
#[inline(always)]
fn start<L: MainLoop>(args: &PersistentArgs, schedule: &mut Schedule) -> Option<Tile> {
    let first = schedule.next();
    grid::wait_for_previous();
    grid::admit_next();
    let stands_down = L::ARITHMETIC == Arithmetic::Split && args.findings.needs_f32.load() != 0;
    first.filter(|_| !stands_down)
}

#[inline(always)]
fn produce<L: MainLoop, const M: u32, const N: u32>(args: &PersistentArgs, mut ring: Ring) {
    let gemm = &args.tma.gemm;
    let mut schedule = Schedule::new(args, [M, N]);
    let loader = |map, k_major, lines, sharing| Loader {
        tensor: Tensor::new(args, map),
        k_major,
        element_bytes: L::ELEMENT_BYTES,
        lines,
        sharing,
    };
    let (a_sharing, b_sharing) = schedule.sharing();
    let a = loader(&args.tma.a, gemm.a.col_stride == 1, M, a_sharing);
    let b = loader(&args.tma.b, gemm.b.row_stride == 1, loaded_lines(N), b_sharing);

    let mut next = start::<L>(args, &mut schedule);
    while let Some(tile) = next {
        let (a_batch, b_batch) = (gemm.a.stored(tile.batch), gemm.b.stored(tile.batch));
        for step in tile.k_start / L::K..tile.k_end.div_ceil(L::K) {
            let stage = ring.acquire();
            a.load(stage.buffer, [a_batch, tile.row, step], stage.full);
            b.load(stage.buffer.add(M * ROW_BYTES), [b_batch, tile.col, step], stage.full);
        }
        next = schedule.next();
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
    let mut next = start::<L>(args, &mut schedule);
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
