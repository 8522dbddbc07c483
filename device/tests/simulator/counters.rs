//! Transactions and bank conflicts of patterns whose cost is well known.

use ferrotile_device::{math, thread};

use crate::rig::{Rig, me, shared};

#[test]
fn a_stride_costs_sectors() {
    for (stride, sectors) in [(0, 1), (1, 4), (2, 8), (8, 32), (100, 32)] {
        let mut rig = Rig::new(1, 32, 0);
        let data = rig.zeros(4000);
        let walk =
            || (0..3).for_each(|step| _ = data.add((me() * stride + 8 * step).into()).load());
        let counters = rig.run(walk).unwrap();
        assert_eq!(counters.global_transactions, 3 * sectors, "stride {stride}");
        assert_eq!((counters.global_read_bytes, counters.global_write_bytes), (3 * 128, 0));
    }
}

#[test]
fn a_stride_costs_bank_conflicts() {
    for (stride, conflicts) in [(1, 0), (2, 1), (32, 31), (33, 0)] {
        let counters = Rig::new(1, 32, 8192).run(|| shared(4 * stride * me()).store(0u32)).unwrap();
        assert_eq!(counters.bank_conflicts, conflicts, "stride {stride}");
    }
    // 16-byte accesses go a quarter of a warp at a time.
    for (stride, passes) in [(1, 4), (2, 8), (8, 32), (9, 4)] {
        let store = || shared(16 * stride * me()).store([0u32; 4]);
        let counters = Rig::new(1, 32, 8192).run(store).unwrap();
        assert_eq!((counters.shared_transactions, counters.bank_conflicts), (passes, passes - 4));
    }
}

#[test]
fn a_broadcast_is_one_pass() {
    let counters = Rig::new(1, 32, 4).run(|| {
        if me() == 0 {
            shared(0).store(2.0f32);
        }
        thread::sync_threads();
        assert_eq!(math::fma(shared(0).load(), 3.0, 1.0), 7.0);
    });
    let counters = counters.unwrap();
    assert_eq!((counters.shared_transactions, counters.bank_conflicts, counters.flops), (2, 0, 64));
}

#[test]
fn accepted_garbage_reads_as_nan_and_costs_nothing() {
    let counters = Rig::new(1, 32, 4096).run(|| {
        shared::<u8>(128 * me()).accept_garbage(128);
        assert!(shared::<f32>(132 * me()).load().is_nan());
    });
    let counters = counters.unwrap();
    assert_eq!((counters.shared_transactions, counters.bank_conflicts), (1, 0));
}
