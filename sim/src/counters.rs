//! What a launch cost.

use std::ops::AddAssign;

/// The work and the memory traffic of one launch, or a sum over several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Two for each multiply-add, on the ordinary units and on tensor cores.
    pub flops: u64,
    /// Bytes that threads and the copy engine asked of global memory.
    pub global_read_bytes: u64,
    /// Bytes that threads and the copy engine wrote to global memory.
    pub global_write_bytes: u64,
    /// 32-byte sectors of global memory touched, counted once for each warp's instruction.
    pub global_transactions: u64,
    /// Passes through the 32 banks of shared memory that warps' instructions needed.
    pub shared_transactions: u64,
    /// Those passes that were needed only because lanes met in one bank.
    pub bank_conflicts: u64,
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.flops += other.flops;
        self.global_read_bytes += other.global_read_bytes;
        self.global_write_bytes += other.global_write_bytes;
        self.global_transactions += other.global_transactions;
        self.shared_transactions += other.shared_transactions;
        self.bank_conflicts += other.bank_conflicts;
    }
}
