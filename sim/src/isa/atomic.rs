//! Relaxed atomics in global memory, and the fence that makes them hand data over.

use crate::check::Kind;
use crate::cluster::State;
use crate::machine::{step, suspend};
use crate::mutation::is_removed;

/// A thread gives way after this many atomics, in case it is waiting for another.
const PATIENCE: u32 = 8;

/// `atom.relaxed.gpu.global.add.u32`
#[track_caller]
pub fn atomic_add(address: u64, value: u32) -> u32 {
    atomic(address, value, u32::wrapping_add)
}

/// `atom.relaxed.gpu.global.max.u32`
#[track_caller]
pub fn atomic_max(address: u64, value: u32) -> u32 {
    atomic(address, value, u32::max)
}

/// `fence.acq_rel.gpu`
#[track_caller]
pub fn device_fence() {
    if is_removed("fence.acq_rel") {
        return;
    }
    step(|machine| {
        let serial = machine.cluster.serial;
        machine.cluster.threads[machine.current].view.device_fence(serial, &mut machine.lessons);
        Ok(())
    });
}

#[track_caller]
fn atomic(address: u64, value: u32, combine: fn(u32, u32) -> u32) -> u32 {
    let (old, gives_way) = step(|machine| {
        let actor = machine.lane_global(Kind::Atomic, address, 4)?;
        let old = machine.global(actor, Kind::Atomic, address, 4, |bytes| {
            let [old, ..] = super::memory::to_words(bytes);
            bytes.copy_from_slice(&combine(old, value).to_ne_bytes());
            old
        })?;
        let changed = combine(old, value) != old;
        machine.changes += u64::from(changed);

        let cluster = &mut *machine.cluster;
        let thread = &mut cluster.threads[machine.current];
        thread.view.exchange(cluster.serial, machine.published.entry(address).or_default());
        let (count, in_vain) = thread.atomics;
        thread.atomics = ((count + 1) % PATIENCE, if changed { 0 } else { in_vain + 1 });
        let gives_way = thread.atomics.0 == 0;
        if gives_way && thread.atomics.1 >= PATIENCE {
            thread.state = State::Spinning;
            cluster.spinners.push(machine.current);
        } else if gives_way {
            cluster.wake(machine.current);
        }
        Ok((old, gives_way))
    });
    if gives_way {
        suspend();
    }
    old
}
