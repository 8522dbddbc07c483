//! Launch shapes, seeds and the limits of the host's side.

use std::cell::RefCell;
use std::sync::Barrier;

use ferrotile_device::thread;
use ferrotile_sim::tma::{Element, TensorMapSpec, encode};
use ferrotile_sim::{FaultKind, Memory, MemoryError};

use crate::rig::{Rig, me};

#[test]
fn every_thread_of_a_3d_grid_runs_once() {
    let mut rig = Rig::new(1, 1, 0);
    (rig.launch.grid, rig.launch.block) = ([2, 3, 2], [5, 3, 3]);
    let out = rig.zeros(12 * 45);
    let number = || {
        use thread::*;
        let block = block_idx_x() + grid_dim_x() * (block_idx_y() + grid_dim_y() * block_idx_z());
        let thread =
            thread_idx_x() + block_dim_x() * (thread_idx_y() + block_dim_y() * thread_idx_z());
        sync_threads();
        // Bytes of one word belong to different threads, which is no race.
        let index = block * 45 + thread;
        (0..4).for_each(|byte| out.cast().add((index + byte * 540).into()).store(7u8));
    };
    rig.expect(number, out, &[0x0707_0707; 12 * 45]);
}

#[test]
fn the_seed_decides_the_order() {
    let order = |seed| {
        let (mut rig, order) = (Rig::new(2, 96, 0), RefCell::new(Vec::new()));
        rig.launch.seed = seed;
        rig.run(|| order.borrow_mut().push((thread::block_idx_x(), me()))).unwrap();
        order.into_inner()
    };
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

/// Between them, these launches have more threads than a process can have stacks.
#[test]
fn os_threads_simulate_side_by_side() {
    let start = Barrier::new(24);
    std::thread::scope(|scope| {
        for value in 0..24 {
            let start = &start;
            scope.spawn(move || {
                let mut rig = Rig::new(2, 1024, 0);
                let out = rig.zeros(2048);
                let fill = || {
                    thread::sync_threads();
                    out.add((thread::block_idx_x() * 1024 + me()).into()).store(value);
                };
                start.wait();
                rig.expect(fill, out, &[value; 2048]);
            });
        }
    });
}

#[test]
#[should_panic = "outside a simulated launch"]
fn an_instruction_needs_a_launch() {
    thread::sync_threads();
}

#[test]
fn impossible_launches_are_refused() {
    for (blocks, threads, shared) in [(0, 32, 0), (1, 0, 0), (1, 1025, 0), (1, 32, 228 * 1024)] {
        let fault = Rig::new(blocks, threads, shared).run(|| unreachable!()).unwrap_err();
        assert_eq!(fault.kind, FaultKind::InvalidLaunch);
    }
}

#[test]
fn the_host_stays_inside_allocations() {
    let mut memory = Memory::new();
    let address = memory.allocate(8).unwrap();
    assert!(memory.write(address + 4, &[0; 5]).is_err());
    assert!(memory.free(address + 4).is_err());
    assert!(matches!(memory.allocate(usize::MAX), Err(MemoryError::OutOfMemory { .. })));
    memory.free(address).unwrap();
    assert!(memory.read(address, &mut [0]).is_err());
    assert_eq!(memory.available(), Memory::CAPACITY);
}

#[test]
fn tensor_maps_keep_the_drivers_limits() {
    let good = TensorMapSpec {
        element: Element::Bf16,
        address: 4096,
        dims: &[100, 100],
        strides: &[208],
        box_dims: &[64, 256],
        swizzle_bytes: 128,
    };
    assert!(encode(&good).is_ok());
    for bad in [
        TensorMapSpec { address: 4104, ..good },
        TensorMapSpec { dims: &[0, 100], ..good },
        TensorMapSpec { strides: &[200], ..good },
        TensorMapSpec { box_dims: &[64, 257], ..good },
        TensorMapSpec { box_dims: &[4, 256], ..good },
        TensorMapSpec { swizzle_bytes: 64, ..good },
        TensorMapSpec { dims: &[], ..good },
    ] {
        assert!(encode(&bad).is_err(), "{bad:?}");
    }
}
