//! The model of each PTX instruction. `ferrotile-device` calls these; kernels do not.
//!
//! An instruction that breaks a rule ends the launch with a [`Fault`](crate::Fault) and does not
//! return. All but the arithmetic panic if they are called outside [`run`](crate::run).

mod atomic;
mod barrier;
mod copy_async;
mod entry;
mod grid;
mod math;
mod mbarrier;
mod memory;
mod mma;
mod position;
mod print;
mod remote;
mod tma;
mod warp;
mod wgmma;

pub use atomic::{
    add_release, atomic_add, atomic_add_f32, atomic_max, device_fence, load_acquire, store_release,
};
pub use barrier::{cluster_arrive, cluster_arrive_relaxed, cluster_wait, sync_group, sync_threads};
pub use copy_async::{copy_async, copy_async_commit, copy_async_wait};
pub use entry::{enter, require_arch, require_map_in_parameter};
pub use grid::wait_for_previous;
pub use math::{f16_to_f32, f32_to_f16, fma};
pub use mbarrier::{
    mbarrier_arrive, mbarrier_arrive_remote, mbarrier_init, mbarrier_publish, mbarrier_wait,
    mbarrier_wait_for_blocks,
};
pub use memory::{accept_garbage, load_global, load_shared, store_global, store_shared};
pub use mma::{Format, load_matrices, mma, store_matrices, store_matrices_transposed};
pub use position::{block_dim, block_idx, cluster_rank, grid_dim, shared_base, thread_idx};
pub use print::print_line;
pub use remote::{copy_to_block, load_remote, map_to_block, store_remote};
pub use tma::{fence_proxy_async, tma_commit, tma_load, tma_load_im2col, tma_store, tma_wait_read};
pub use warp::{ballot, elect, shuffle, shuffle_down, shuffle_xor, sync_warp};
pub use wgmma::{
    WgmmaA, set_max_registers, wgmma, wgmma_commit, wgmma_fence, wgmma_mixed, wgmma_use, wgmma_wait,
};

pub(crate) use barrier::{Barrier, ClusterBarrier};
pub(crate) use copy_async::CopyGroups;
pub(crate) use entry::NEWEST_ARCH;
pub(crate) use math::scalar_flops;
pub(crate) use mbarrier::{Delivery, Mbarrier};
pub(crate) use tma::StoreGroups;
pub(crate) use warp::Meeting;
pub(crate) use wgmma::{TensorCore, WgmmaGroups};
