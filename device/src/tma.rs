//! The tensor memory accelerator: one thread moves a whole box of a tensor. Hopper only.
//!
//! Coordinates are in elements, fastest axis first. A load fills what lies outside the tensor
//! with zeros, and a store leaves it out.

use crate::{Mbarrier, Shared};

/// A tensor's address, shape and strides, and the box to move, as the driver encodes them.
///
/// The hardware wants it aligned to 64 bytes, which rustc cannot do for a parameter. Put tensor
/// maps first in the argument struct; the builder raises the alignment of the whole.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(16))]
pub struct TensorMap(pub [u64; 16]);

/// A [`TensorMap`] among the kernel's arguments, ready for use.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    #[cfg(target_arch = "nvptx64")]
    address: u64,
    #[cfg_attr(target_arch = "nvptx64", allow(dead_code))]
    map: &'a TensorMap,
}

impl<'a> Tensor<'a> {
    /// The tensor that `map`, a field of the kernel's own argument struct `args`, describes.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), allow(unused_variables))]
    pub fn new<A>(args: &'a A, map: &'a TensorMap) -> Self {
        Self {
            // A reference would point at a copy in local memory, and TMA needs the parameter
            // itself. The builder replaces `ferrotile_params` with that parameter's name.
            #[cfg(target_arch = "nvptx64")]
            address: instruction! {
                gpu: result_of!(
                    reg64: u64, "mov.u64 {0}, ferrotile_params; cvta.param.u64 {0}, {0};",
                    options(pure, nomem, nostack)
                ) + core::ptr::from_ref(map).byte_offset_from(args) as u64,
                sim: (),
            },
            map,
        }
    }

    /// Fetches the map into the accelerator's cache ahead of the first copy.
    #[inline(always)]
    pub fn prefetch(self) {
        instruction! {
            gpu: asm!("prefetch.tensormap [{}];", in(reg64) self.address, options(nostack)),
            sim: (),
        }
    }

    /// Starts to load the box at `corner`, of 2 to 4 axes. Its bytes count towards `done`.
    #[inline(always)]
    #[track_caller]
    pub fn load<const RANK: usize>(self, to: Shared<u8>, corner: [i32; RANK], done: Mbarrier) {
        const { assert!(2 <= RANK && RANK <= 4) };
        #[cfg(target_arch = "nvptx64")]
        macro_rules! load {
            ($rank:literal, $($axis:literal)*) => {
                core::arch::asm!(
                    concat!("cp.async.bulk.tensor.", $rank,
                        "d.shared::cluster.global.mbarrier::complete_tx::bytes ",
                        "[{to}], [{map}, {{{0}", $(", {", $axis, "}",)* "}}], [{done}];"),
                    in(reg32) corner[0], $(in(reg32) corner[$axis],)*
                    to = in(reg32) to.address(), map = in(reg64) self.address,
                    done = in(reg32) done.0, options(nostack),
                )
            };
        }
        instruction! {
            gpu: match RANK {
                2 => load!(2, 1),
                3 => load!(3, 1 2),
                _ => load!(4, 1 2 3),
            },
            sim: isa::tma_load(&self.map.0, to.address(), &corner, done.0, None),
        }
    }

    /// Like [`load`](Self::load), but delivers to the same place and barrier in each block of
    /// the cluster whose bit is set in `blocks`, with one read of global memory.
    #[inline(always)]
    #[track_caller]
    pub fn multicast(self, to: Shared<u8>, corner: [i32; 3], done: Mbarrier, blocks: u16) {
        instruction! {
            gpu: asm!(
                concat!("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx",
                    "::bytes.multicast::cluster [{}], [{}, {{{}, {}, {}}}], [{}], {};"),
                in(reg32) to.address(), in(reg64) self.address, in(reg32) corner[0],
                in(reg32) corner[1], in(reg32) corner[2], in(reg32) done.0, in(reg16) blocks,
                options(nostack),
            ),
            sim: isa::tma_load(&self.map.0, to.address(), &corner, done.0, Some(blocks)),
        }
    }

    /// Starts to store the box at `corner`. See [`commit_stores`].
    #[inline(always)]
    #[track_caller]
    pub fn store(self, from: Shared<u8>, corner: [i32; 3]) {
        instruction! {
            gpu: asm!(
                "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [{}, {{{}, {}, {}}}], [{}];",
                in(reg64) self.address, in(reg32) corner[0], in(reg32) corner[1],
                in(reg32) corner[2], in(reg32) from.address(), options(nostack),
            ),
            sim: isa::tma_store(&self.map.0, from.address(), &corner),
        }
    }
}

/// Closes the stores that this thread has started into one group.
#[inline(always)]
#[track_caller]
pub fn commit_stores() {
    instruction! {
        gpu: asm!("cp.async.bulk.commit_group;", options(nostack)),
        sim: isa::tma_commit(),
    }
}

/// Waits until at most the `PENDING` newest of this thread's groups still read shared memory.
#[inline(always)]
#[track_caller]
pub fn wait_for_stores<const PENDING: u32>() {
    instruction! {
        gpu: asm!("cp.async.bulk.wait_group.read {};", const PENDING, options(nostack)),
        sim: isa::tma_wait_read(PENDING),
    }
}

/// The proxy fence: makes this thread's ordinary writes to shared memory visible to TMA and
/// `wgmma`, which reach it by another path. Each writer calls it, before the barrier.
#[inline(always)]
#[track_caller]
pub fn fence_shared() {
    instruction! {
        gpu: asm!("fence.proxy.async.shared::cta;", options(nostack)),
        sim: isa::fence_proxy_async(),
    }
}
