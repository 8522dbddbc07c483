//! The ring of shared-memory stages between the thread that loads and the warps that multiply.

use ferrotile_device::{Mbarrier, Shared};

/// A position in the ring. The producer and each consumer walk it with a copy of their own.
///
/// A stage has two barriers. `full` ends a phase when the stage's bytes have arrived, and `empty`
/// when every warp that reads them is done.
#[derive(Clone, Copy)]
pub struct Ring {
    buffers: Shared<u8>,
    barriers: Shared<u64>,
    stages: u32,
    stage_bytes: u32,
    stage: u32,
    /// Flips with each lap.
    parity: u32,
}

/// One stage, held between an acquire or wait and its release.
#[derive(Clone, Copy)]
pub struct Stage {
    /// Its memory.
    pub buffer: Shared<u8>,
    /// The barrier that loads into it report to.
    pub full: Mbarrier,
    empty: Mbarrier,
}

impl Ring {
    /// The shared memory that the barriers of one stage take.
    pub const BARRIER_BYTES: u32 = 16;

    /// The first of `stages` stages, each of `stage_bytes`.
    #[inline(always)]
    pub fn new(buffers: Shared<u8>, barriers: Shared<u8>, stages: u32, stage_bytes: u32) -> Self {
        Self { buffers, barriers: barriers.cast(), stages, stage_bytes, stage: 0, parity: 0 }
    }

    /// Sets up the barriers of stage `index`, which `releases` warps will release each lap.
    #[inline(always)]
    #[track_caller]
    pub fn init(&self, index: u32, releases: u32) {
        let stage = self.stage(index);
        stage.full.init(1);
        stage.empty.init(releases);
    }

    /// For the producer: waits until the next stage is free, and announces `bytes` for it.
    #[inline(always)]
    pub fn acquire(&mut self, bytes: u32) -> Stage {
        let stage = self.stage(self.stage);
        stage.empty.wait(self.parity ^ 1);
        stage.full.arrive_expecting(bytes);
        self.advance();
        stage
    }

    /// For the producer, last of all: waits until every stage has been released, since a block
    /// must outlive the signals that its cluster sends it.
    #[inline(always)]
    pub fn drain(&mut self) {
        for _ in 0..self.stages {
            self.stage(self.stage).empty.wait(self.parity ^ 1);
            self.advance();
        }
    }

    /// For a consumer: waits until the next stage has been loaded.
    #[inline(always)]
    pub fn wait(&mut self) -> Stage {
        let stage = self.stage(self.stage);
        stage.full.wait(self.parity);
        self.advance();
        stage
    }

    /// For a consumer: passes over `count` stages that another one takes.
    #[inline(always)]
    pub fn skip(&mut self, count: u32) {
        let stage = self.stage + count;
        self.parity ^= stage / self.stages % 2;
        self.stage = stage % self.stages;
    }

    #[inline(always)]
    fn stage(&self, index: u32) -> Stage {
        Stage {
            buffer: self.buffers.add(index * self.stage_bytes),
            full: Mbarrier::at(self.barriers.add(2 * index)),
            empty: Mbarrier::at(self.barriers.add(2 * index + 1)),
        }
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.stage += 1;
        if self.stage == self.stages {
            self.stage = 0;
            self.parity ^= 1;
        }
    }
}

impl Stage {
    /// For each consumer warp: hands the stage back to the producers of all `blocks` blocks of
    /// the cluster, any of which may load into it.
    #[inline(always)]
    pub fn release(self, lane: u32, blocks: u32) {
        if lane < blocks {
            self.empty.arrive_in_block(lane);
        }
    }
}
