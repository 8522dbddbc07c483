//! The f32 main loop for Hopper, where TMA streams the operands into shared memory.
//!
//! A scheduler issues one instruction a cycle, and any that is not a multiply-add is lost work.
//! With no global loads, address arithmetic or edge tests left to the threads, the loop is
//! multiply-adds and the vector reads that feed them: 6 for every 128 with 8 by 16 sums a thread.
//!
//! When C has too few tiles to fill the card, a block has several *teams*. They take turns along
//! k, each with a ring of stages of its own, and their sums are added in order at the end.

use ferrotile_device::{Shared, grid, thread, tma, warp};
use ferrotile_tile::{Ring, partials};

use super::feed::{Ends, Extras, Feed, K, Team, boxes, stage_bytes};
use super::spread::Spread;
use crate::gemm::{Tile, TmaArgs, TmaBox};

/// An `M` by `N` tile, of which a thread has `ROWS` by `COLS` sums. Each of the `TEAMS` has
/// `STAGES` stages.
pub struct Streamed<
    const M: u32,
    const N: u32,
    const ROWS: usize,
    const COLS: usize,
    const TEAMS: u32,
    const STAGES: u32,
>;

impl<
    const M: u32,
    const N: u32,
    const ROWS: usize,
    const COLS: usize,
    const TEAMS: u32,
    const STAGES: u32,
> Streamed<M, N, ROWS, COLS, TEAMS, STAGES>
{
    const TEAM_THREADS: u32 = Spread::<M, N, ROWS, COLS>::THREADS;
    /// The error of a chain of `n` additions grows as `√n`. So a thread moves its sums into totals
    /// after this many steps, and starts again from zero.
    const CHAIN: u32 = 64;
    /// That costs the smallest tiles 1%. The others lack the registers, and would lose 4 to 7%.
    const HAS_TOTALS: bool = ROWS * COLS <= 16;
    /// The rows, columns and steps of k that a block handles at a time.
    pub const TILE: [u32; 3] = [M, N, TEAMS * K];
    /// What TMA moves of A and of B, when k-major and when not.
    pub const BOXES: [[TmaBox; 2]; 2] = [boxes(M), boxes(N)];
    /// The threads of a block.
    pub const THREADS: u32 = TEAMS * Self::TEAM_THREADS;
    /// The threads that write the output.
    pub const WRITERS: u32 = if Self::THREADS < M * N / 16 { Self::THREADS } else { M * N / 16 };
    /// From one row of sums to the next, in shared memory.
    pub const PITCH: u32 = N + 4;
    /// The sums take the place of the stages, and the barriers follow both.
    const BARRIERS_AT: u32 = {
        let (stages, sums) = (STAGES * stage_bytes(M, N), M * Self::PITCH * 4);
        TEAMS * if stages > sums { stages } else { sums }
    };
    /// The shared memory of a block.
    pub const SHARED_BYTES: u32 = Self::BARRIERS_AT + TEAMS * STAGES * Ring::BARRIER_BYTES;

    /// The whole kernel, which must be declared with `defers_wait`. Its parameters are this type's
    /// constants of the same names, which Rust cannot yet pass on by itself.
    #[inline(always)]
    pub fn gemm<const PITCH: u32, const WRITERS: u32>(args: &TmaArgs) {
        Self::gemm_tile::<PITCH, WRITERS>(args, None, thread::block_idx_x(), &mut None);
    }

    /// [`Self::gemm`] for a kernel with `extras`.
    #[inline(always)]
    pub fn gemm_with<const PITCH: u32, const WRITERS: u32>(args: &TmaArgs, extras: &Extras) {
        Self::gemm_tile::<PITCH, WRITERS>(args, Some(extras), thread::block_idx_x(), &mut None);
    }

    /// The same in a grid of any size, whose blocks take the `tiles` in turn.
    #[inline(always)]
    pub fn gemm_in_turn<const PITCH: u32, const WRITERS: u32>(
        args: &TmaArgs,
        extras: &Extras,
        tiles: u32,
    ) {
        let (mut number, mut ends) = (thread::block_idx_x(), None);
        while number < tiles {
            Self::gemm_tile::<PITCH, WRITERS>(args, Some(extras), number, &mut ends);
            // The next loads overwrite the sums.
            tma::fence_shared();
            thread::sync_threads();
            number += thread::grid_dim_x();
        }
    }

    /// Computes and writes one tile. `ends` carries the team's ring from one to the next.
    #[inline(always)]
    fn gemm_tile<const PITCH: u32, const WRITERS: u32>(
        args: &TmaArgs,
        extras: Option<&Extras>,
        number: u32,
        ends: &mut Option<Ends>,
    ) {
        let tile = Tile::numbered(number, M, N, &args.gemm.shape);
        let team = Team::of_thread(TEAMS, Self::TEAM_THREADS);
        let [row, col] = Spread::<M, N, ROWS, COLS>::corner(team.warp);
        let sums = Self::multiply(args, extras, &tile, team, [row, col], ends);

        // Every team has finished with its stages, and the sums can go there.
        thread::sync_threads();
        let totals = Shared::<f32>::base(); // [TEAMS, M, PITCH]
        let own = totals.add((team.number * M + row) * PITCH + col);
        Spread::<M, N, ROWS, COLS>::store(&sums, own, PITCH);
        thread::sync_threads();
        partials::add_tiles(TEAMS, [M, N, PITCH], Self::THREADS);
        let index = thread::thread_idx_x();
        if index < WRITERS {
            let corner = [tile.output, tile.row, tile.col];
            let epilogue = match extras {
                Some(extras) => &extras.places.epilogue(&args.gemm.epilogue, tile.output),
                None => &args.gemm.epilogue,
            };
            epilogue.store_tile::<M, N, PITCH, WRITERS>(totals, corner, index);
        }
    }

    /// Sums the products over the team's turns of k, for the thread whose first sum is at `corner`.
    #[inline(always)]
    fn multiply(
        args: &TmaArgs,
        extras: Option<&Extras>,
        tile: &Tile,
        team: Team,
        corner: [u32; 2],
        ends: &mut Option<Ends>,
    ) -> [[f32; COLS]; ROWS] {
        let at = |start: u32, bytes: u32| Shared::base().add(start + team.number * STAGES * bytes);
        let (stages, barriers) =
            (at(0, stage_bytes(M, N)), at(Self::BARRIERS_AT, Ring::BARRIER_BYTES));
        let ring = Ring::new(stages, barriers, STAGES, stage_bytes(M, N));
        let mut feed = match ends.take() {
            None => Feed::<M, N>::open(args, tile, team, ring, STAGES, extras),
            Some(ends) => Feed::resume(args, tile, team, ends),
        };
        let (mut k, turn) = (tile.k_start + team.number * K, TEAMS * K);
        // Teams with a barrier of their own all take as many turns as the first, on zeros if need
        // be: `compute-sanitizer` reports false races once they have passed unequal numbers.
        let end = tile.k_end + if team.threads > warp::SIZE { team.number * K } else { 0 };
        grid::wait_for_previous();
        match extras {
            None => (0..STAGES - 1).for_each(|stage| feed.load(k + stage * turn, end)),
            Some(extras) => {
                (0..STAGES - 1).for_each(|stage| feed.load_with(k + stage * turn, end, extras))
            }
        }
        grid::admit_next();
        team.sync();

        let [mut sums, mut totals] = [[[0.0; COLS]; ROWS]; 2];
        // Where one team sums all of k, every tile must add in one order, for batch invariance.
        let has_totals = Self::HAS_TOTALS && (TEAMS > 1 || args.gemm.shape.splits > 1);
        while k < end {
            let [a, b] = feed.acquire();
            match extras {
                None => feed.load(k + (STAGES - 1) * turn, end),
                Some(extras) => feed.load_with(k + (STAGES - 1) * turn, end, extras),
            }
            let steps = tile.k_end.saturating_sub(k).min(K);
            let firsts = [a.add(corner[0]), b.add(corner[1])];
            Spread::<M, N, ROWS, COLS>::add_stage::<K>(&mut sums, firsts, [M, N], steps);
            // What this thread did with the stage must be over before TMA writes there again.
            tma::fence_shared();
            k += turn;
            if has_totals && ((k - tile.k_start) / turn).is_multiple_of(Self::CHAIN / K) {
                (0..ROWS).for_each(|i| partials::add(&mut totals[i], sums[i]));
                sums = [[0.0; COLS]; ROWS];
            }
        }
        *ends = Some(feed.close());
        if has_totals {
            (0..ROWS).for_each(|i| partials::add(&mut sums[i], totals[i]));
        }
        sums
    }
}
