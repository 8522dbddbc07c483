//! Counts transactions and bank conflicts.
//!
//! Lanes run one after another here, not in step. So their accesses are logged during a warp's
//! turn, and each lane's n-th access from a source line is taken to be the same instruction.

use crate::Counters;
use crate::cluster::WARP;
use crate::sites::Site;

pub(crate) const SECTOR_BYTES: u64 = 32;
const BANKS: u32 = 32;
/// Bounds the log. A longer turn is counted in pieces, as if its lanes had diverged.
const MAX_INSTRUCTIONS: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Global,
    Shared,
}

/// One instruction of a warp.
struct Instruction {
    lanes: u32,
    bytes: u32,
    /// For each lane, a sector of global memory or an address in shared memory.
    places: [u32; WARP],
}

#[derive(Default)]
struct Line {
    executed: [u32; WARP],
    instructions: Vec<Instruction>,
}

#[derive(Default)]
pub(crate) struct Traffic {
    /// Indexed by site, then space.
    lines: Vec<Line>,
    in_use: Vec<usize>,
    counted: Counters,
}

impl Traffic {
    #[inline(always)]
    pub fn record(&mut self, space: Space, site: Site, lane: usize, address: u64, bytes: usize) {
        let place = match space {
            // Folding in the high half tells allocations apart.
            Space::Global => (address / SECTOR_BYTES + (address >> 40 << 22)) as u32,
            Space::Shared => address as u32,
        };
        let index = 2 * usize::from(site) + space as usize;
        let executed = self.lines.get(index).map_or(0, |line| line.executed[lane] as usize);
        let logged = self.lines.get(index).map_or(0, |line| line.instructions.len());
        let position = if executed < logged { executed } else { self.extend(index, bytes) };
        let line = &mut self.lines[index];
        line.executed[lane] = position as u32 + 1;
        line.instructions[position].lanes |= 1 << lane;
        line.instructions[position].places[lane] = place;
    }

    /// Adds an instruction to a line, and returns its position.
    #[inline(never)]
    fn extend(&mut self, index: usize, bytes: usize) -> usize {
        if self.lines.len() <= index {
            self.lines.resize_with(index + 1, Line::default);
        }
        if self.lines[index].instructions.len() == MAX_INSTRUCTIONS {
            self.end_turn();
        }
        let instructions = &mut self.lines[index].instructions;
        if instructions.is_empty() {
            self.in_use.push(index);
        }
        instructions.push(Instruction { lanes: 0, bytes: bytes as u32, places: [0; WARP] });
        instructions.len() - 1
    }

    pub fn end_turn(&mut self) {
        for index in self.in_use.drain(..) {
            let line = &mut self.lines[index];
            line.executed = [0; WARP];
            for instruction in &line.instructions {
                if index % 2 == Space::Global as usize {
                    self.counted.global_transactions += instruction.sectors();
                } else {
                    instruction.count_passes(&mut self.counted);
                }
            }
            line.instructions.clear();
        }
    }

    pub fn counted(&self) -> Counters {
        self.counted
    }
}

impl Instruction {
    /// The distinct places that the given lanes touch, in `buffer`.
    fn distinct<'a>(&self, lanes: u32, buffer: &'a mut [u32; WARP]) -> &'a [u32] {
        let (mut left, mut count, mut highest) = (self.lanes & lanes, 0, 0);
        while left != 0 {
            let place = self.places[left.trailing_zeros() as usize % WARP];
            left &= left - 1;
            if count == 0
                || place > highest
                || place != highest && !buffer[..count].contains(&place)
            {
                buffer[count] = place;
                count += 1;
                highest = highest.max(place);
            }
        }
        &buffer[..count]
    }

    fn sectors(&self) -> u64 {
        self.distinct(u32::MAX, &mut [0; WARP]).len() as u64
    }

    /// A pass moves 128 bytes, so wide accesses are served by half or quarter warps. Within each,
    /// different words of one bank need a pass apiece, while lanes that want one word share it.
    fn count_passes(&self, counters: &mut Counters) {
        let words = self.bytes.div_ceil(4);
        let lanes = BANKS / words;
        let in_words = Self { places: self.places.map(|address| address / 4), ..*self };
        for part in 0..words {
            let mut demand = [0u8; BANKS as usize];
            let part_lanes = (u32::MAX >> (BANKS - lanes)) << (part * lanes);
            for word in in_words.distinct(part_lanes, &mut [0; WARP]) {
                demand[(word % BANKS) as usize] += 1;
            }
            let passes = u64::from(demand.into_iter().fold(0, u8::max));
            counters.shared_transactions += passes;
            counters.bank_conflicts += passes.saturating_sub(1);
        }
    }
}
