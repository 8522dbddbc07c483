//! Says why no thread can continue.

use crate::FaultKind;
use crate::cluster::{State, WARP};
use crate::fault::{Problem, problem};
use crate::machine::Machine;

impl Machine {
    /// Explains the stall of the present cluster, and makes the thread to blame the current one.
    pub fn explain_stall(&mut self) -> Box<Problem> {
        let threads = &self.cluster.threads;
        // Barriers mostly wait for a thread that is stuck on something else, so blame that first.
        let blame = |&index: &usize| match threads[index].state {
            State::AtMbarrier(_) | State::Spinning => 0,
            State::AtMeeting(_) => 1,
            State::AtBarrier(_) | State::AtClusterBarrier => 2,
            State::Ready | State::Exited => 3,
        };
        let culprit = (0..threads.len()).min_by_key(blame).unwrap_or(0);
        let state = threads[culprit].state;
        let warp = &threads[culprit / WARP * WARP..][..WARP];
        let is_split = warp.iter().any(|lane| lane.exists && lane.state != state);
        let kind = match state {
            State::AtMeeting(_) => FaultKind::DivergentBarrier,
            State::AtBarrier(_) if is_split => FaultKind::DivergentBarrier,
            _ => FaultKind::Deadlock,
        };
        self.blame(culprit, self.cluster.threads[culprit].site);
        let (own, census) = (self.describe_state(state), self.census());
        problem(kind, format_args!("this thread {own}; in its block, {census}"))
    }

    /// What the threads of the current block are doing, in groups.
    fn census(&self) -> String {
        let mut groups: Vec<(State, _, usize)> = Vec::new();
        let block = &self.cluster.threads[self.cluster.threads_of(self.rank)];
        for thread in block.iter().filter(|thread| thread.exists) {
            let site = (thread.state != State::Exited).then_some(thread.site);
            match groups.iter_mut().find(|group| (group.0, group.1) == (thread.state, site)) {
                Some(group) => group.2 += 1,
                None => groups.push((thread.state, site, 1)),
            }
        }
        let describe = |&(_, site, count): &(State, Option<_>, usize)| match site {
            Some(site) => format!("{count} waiting at {}", self.sites.describe(site)),
            None => format!("{count} exited"),
        };
        groups.iter().map(describe).collect::<Vec<_>>().join(", ")
    }

    fn describe_state(&self, state: State) -> String {
        match state {
            State::AtMbarrier(index) => {
                format!("waits at {}", self.cluster.blocks[self.rank].mbarriers[usize::from(index)])
            }
            State::Spinning => "spins on a word that no resident block will change".into(),
            State::AtMeeting(instruction) => {
                format!(
                    "waits at a {instruction} that the rest of its warp or warpgroup never reaches"
                )
            }
            State::AtBarrier(id) => format!("waits at barrier {id}, which too few threads reach"),
            State::AtClusterBarrier => "waits at the cluster barrier".into(),
            State::Ready | State::Exited => "cannot continue".into(),
        }
    }
}
