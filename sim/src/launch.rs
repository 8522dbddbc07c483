//! The description of a launch.

/// The shape of one launch, and how to schedule it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// The kernel's name, for fault reports.
    pub name: &'static str,
    /// Blocks along x, y and z.
    pub grid: [u32; 3],
    /// Threads in a block along x, y and z.
    pub block: [u32; 3],
    /// Blocks in a cluster, along x.
    pub cluster: u32,
    /// Shared memory of each block.
    pub shared_bytes: u32,
    /// Decides the order of threads and when asynchronous copies complete.
    pub seed: u64,
    /// The most blocks that are resident at once. Waiting for a block beyond them is a deadlock.
    pub resident_blocks: u32,
}

impl Launch {
    /// A launch with no clusters and no shared memory, seed 0 and up to 8 resident blocks.
    pub fn new(name: &'static str, grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { name, grid, block, cluster: 1, shared_bytes: 0, seed: 0, resident_blocks: 8 }
    }
}
