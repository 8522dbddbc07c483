//! Order between launches. They run one at a time here, so only the rule is modelled.

use crate::fault::{Check, require};
use crate::machine::{Machine, step};
use crate::mutation::is_removed;

/// `griddepcontrol.wait`
#[track_caller]
pub fn wait_for_previous() {
    if is_removed("griddepcontrol.wait") {
        return;
    }
    step(|machine| {
        if !std::mem::replace(&mut machine.thread().follows_previous_launch, true) {
            let stamp = machine.actor().stamp;
            machine.cluster.launch_waits.push(stamp);
        }
        Ok(())
    });
}

impl Machine {
    /// A thread that has not waited itself may rely on a barrier with one that has.
    #[cold]
    pub(crate) fn require_previous_launch(&mut self, thread: usize) -> Check {
        let cluster = &mut *self.cluster;
        let thread = &mut cluster.threads[thread];
        require!(
            cluster.launch_waits.iter().any(|&wait| thread.view.follows(wait)),
            MissingWait,
            "this touches global memory before a wait for the previous launch"
        );
        thread.follows_previous_launch = true;
        Ok(())
    }
}
