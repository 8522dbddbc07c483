//! `cp.async`. The data moves at once, but stays stamped as unfinished until its wait, so that
//! any earlier use is a fault rather than a matter of luck.

use std::collections::VecDeque;

use crate::check::{Kind, Stamp};
use crate::fault::require;
use crate::machine::step;
use crate::mutation::is_removed;

/// A thread's unfinished copies, oldest first.
#[derive(Default)]
pub(crate) struct CopyGroups {
    committed: u32,
    /// The group, offset in shared memory and length of each.
    copies: VecDeque<(u32, u32, u32)>,
}

/// `cp.async.shared.global`: reads `valid_bytes`, and fills the rest of `bytes` with zeros.
#[track_caller]
pub fn copy_async(to: u32, from: u64, bytes: usize, valid_bytes: u32) {
    step(|machine| {
        let valid = valid_bytes as usize;
        require!(
            matches!(bytes, 4 | 8 | 16),
            IllegalInstruction,
            "cp.async moves 4, 8 or 16 bytes, not {bytes}"
        );
        require!(
            valid <= bytes,
            IllegalInstruction,
            "cp.async reads {valid} bytes of only {bytes}"
        );
        let mut data = [0; 16];
        if valid > 0 {
            let actor = machine.lane_global(Kind::Read, from, bytes)?;
            machine.global(actor, Kind::Read, from, valid, |source| {
                data[..valid].copy_from_slice(source)
            })?;
        }
        let actor = machine.actor_for(machine.current as u16, Stamp::UNFINISHED);
        machine.lane_shared(actor, Kind::Write, to, bytes)?.copy_from_slice(&data[..bytes]);
        let offset = machine.shared_offset(to, bytes)? as u32;
        let groups = &mut machine.thread().copies;
        groups.copies.push_back((groups.committed + 1, offset, bytes as u32));
        Ok(())
    });
}

/// `cp.async.commit_group`
#[track_caller]
pub fn copy_async_commit() {
    step(|machine| {
        machine.thread().copies.committed += 1;
        Ok(())
    });
}

/// `cp.async.wait_group`
#[track_caller]
pub fn copy_async_wait(pending: u32) {
    if is_removed("cp.async.wait_group") {
        return;
    }
    step(|machine| {
        let cluster = &mut *machine.cluster;
        let thread = &mut cluster.threads[machine.current];
        let finished = thread.copies.committed.saturating_sub(pending);
        while let Some((_, offset, bytes)) =
            thread.copies.copies.pop_front_if(|copy| copy.0 <= finished)
        {
            cluster.blocks[machine.rank].shared.finish_write(
                offset as usize,
                bytes as usize,
                thread.view.time,
            );
        }
        Ok(())
    });
}
