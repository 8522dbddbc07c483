//! Ping-pong: two teams of consumers take alternate tiles, so that one has the tensor cores while
//! the other writes its output. It pays when k is short, or the output slow to write.

use ferrotile_device::{Mbarrier, Shared};

/// One team's hold on the order of main loops. A team must not look at the ring before the other
/// is through, because a barrier's parity cannot tell this lap from the one after next.
pub struct Turns {
    barriers: Shared<u64>,
    team: u32,
    parity: u32,
    next_is_ours: bool,
}

impl Turns {
    /// The shared memory of the two barriers.
    pub const BYTES: u32 = 16;

    /// Sets up the barrier of `team`, which the `warps` of the other will signal.
    #[inline(always)]
    pub fn init(barriers: Shared<u8>, team: u32, warps: u32) {
        Mbarrier::at(barriers.cast().add(team)).init(warps);
    }

    /// Team 0 goes first.
    #[inline(always)]
    pub fn new(barriers: Shared<u8>, team: u32) -> Self {
        Self { barriers: barriers.cast(), team, parity: team ^ 1, next_is_ours: team == 0 }
    }

    /// Whether the block's next tile is this team's. If so, waits for the turn.
    #[inline(always)]
    pub fn claim_tile(&mut self) -> bool {
        let ours = self.next_is_ours;
        self.next_is_ours = !ours;
        if ours {
            Mbarrier::at(self.barriers.add(self.team)).wait(self.parity);
            self.parity ^= 1;
        }
        ours
    }

    /// Gives the turn to the other team.
    #[inline(always)]
    pub fn pass(&self, lane: u32) {
        if lane == 0 {
            Mbarrier::at(self.barriers.add(self.team ^ 1)).arrive();
        }
    }
}
