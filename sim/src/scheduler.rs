//! Runs each GPU thread as a coroutine, a warp at a time, in an order that the seed decides.

use std::any::Any;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult};

use crate::cluster::{Cluster, State, WARP};
use crate::fault::{Check, problem, require};
use crate::machine::{self, Machine, with};
use crate::pool::Loan;
use crate::{Counters, Fault, FaultKind, Launch, Memory, isa};

/// Races show whatever the order, so few clusters are interleaved; more join only when these wait.
const INTERLEAVED: usize = 2;
/// How often spinning threads may look again, with nothing else to run, before it is a deadlock.
const IDLE_ROUNDS: u32 = 2000;

/// Runs `body` once for every thread of `launch`, on the calling OS thread. The body reaches
/// memory and other threads through the instructions in [`isa`].
///
/// ```
/// use ferrotile_sim::{FaultKind, Launch, Memory, isa};
///
/// let mut memory = Memory::new();
/// let out = memory.allocate(4)?;
/// let all_write_one_word = || isa::store_global(out, 4, [isa::thread_idx()[0], 0, 0, 0]);
/// let launch = Launch::new("crowd", [1, 1, 1], [32, 1, 1]);
/// let fault = ferrotile_sim::run(&mut memory, &launch, &all_write_one_word).unwrap_err();
/// assert_eq!(fault.kind, FaultKind::GlobalRace);
/// # Ok::<(), ferrotile_sim::MemoryError>(())
/// ```
///
/// # Errors
///
/// The first [`Fault`]. `memory` then holds what had been written by that time.
pub fn run(memory: &mut Memory, launch: &Launch, body: &dyn Fn()) -> Result<Counters, Fault> {
    if let Some(limit) = launch.broken_limit() {
        return Err(Fault {
            kind: FaultKind::InvalidLaunch,
            kernel: launch.name,
            block: [0; 3],
            thread: [0; 3],
            location: None,
            seed: launch.seed,
            detail: limit.into(),
        });
    }
    let threads = INTERLEAVED * launch.cluster as usize * launch.block_threads();
    // A launch from inside a kernel would wait for itself.
    let loan = Loan::new(threads, !machine::is_installed());
    let mut machine = Machine::new(launch.clone(), mem::take(memory));
    let flops_before = isa::scalar_flops();
    let outcome = machine::install(&mut machine, || {
        let mut scheduler = Scheduler { body, resident: Vec::new(), started: 0, loan };
        let outcome = catch_unwind(AssertUnwindSafe(|| scheduler.run(launch)));
        let outcome = outcome.unwrap_or_else(|payload| {
            Err(problem(FaultKind::Panic, format_args!("{}", panic_message(&*payload))))
        });
        let outcome = outcome.map_err(|problem| with(|machine| machine.fault(*problem)));
        scheduler.dismantle();
        outcome
    });
    *memory = machine.memory;
    let mut counters = machine.counters;
    counters += machine.traffic.counted();
    counters.flops += isa::scalar_flops() - flops_before;
    outcome.map(|()| counters)
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("the kernel panicked")
}

type Fiber = Coroutine<(), (), (), DefaultStack>;

struct Resident {
    /// Swapped into the machine for the cluster's turn.
    cluster: Box<Cluster>,
    /// The threads that have started and not yet ended.
    fibers: Vec<Option<Fiber>>,
}

struct Scheduler<'a> {
    body: &'a dyn Fn(),
    resident: Vec<Resident>,
    started: u32,
    loan: Loan,
}

impl Scheduler<'_> {
    fn run(&mut self, launch: &Launch) -> Check {
        let capacity = (launch.resident_blocks / launch.cluster).max(1) as usize;
        let (mut idle_rounds, mut changes) = (0, 0);
        loop {
            while self.resident.len() < capacity.min(INTERLEAVED) && self.admit(launch) {}
            if self.resident.is_empty() {
                return Ok(());
            }
            if self.advance_any()? || self.resident.len() < capacity && self.admit(launch) {
                continue;
            }
            let before = mem::replace(&mut changes, with(|machine| machine.changes));
            idle_rounds = if before == changes { idle_rounds + 1 } else { 0 };
            let is_spinning =
                self.resident.iter().any(|resident| !resident.cluster.spinners.is_empty());
            if !is_spinning || idle_rounds > IDLE_ROUNDS {
                self.swap_in(0);
                return Err(with(Machine::explain_stall));
            }
            self.resident.iter_mut().for_each(|resident| resident.cluster.wake_spinners());
        }
    }

    /// Starts the next cluster, if one is left. Like a GPU, this goes in the order of the grid.
    fn admit(&mut self, launch: &Launch) -> bool {
        let Some(serial) = with(|machine| machine.serials.clone().nth(self.started as usize))
        else {
            return false;
        };
        let cluster = Box::new(Cluster::new(launch, self.started, serial, &mut self.loan));
        let fibers = cluster.threads.iter().map(|_| None).collect();
        self.resident.push(Resident { cluster, fibers });
        self.started += 1;
        true
    }

    fn swap_in(&mut self, index: usize) {
        with(|machine| mem::swap(&mut machine.cluster, &mut self.resident[index].cluster));
    }

    /// Gives some cluster a few turns. False if none can move.
    fn advance_any(&mut self) -> Check<bool> {
        let count = self.resident.len();
        let (first, turns) =
            with(|machine| (machine.random.below(count), 1 + machine.random.below(256)));
        for index in (first..count).chain(0..first) {
            self.swap_in(index);
            let mut moved = false;
            for _ in 0..turns {
                let Some(warp) = with(Machine::choose_warp)? else { break };
                self.run_warp(index, warp)?;
                moved = true;
            }
            self.swap_in(index);
            if self.resident[index].cluster.is_finished() {
                let blocks = self.resident.remove(index).cluster.blocks;
                self.loan.shared.extend(blocks.into_iter().map(|block| block.shared));
            }
            if moved {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs each ready lane of a warp until it waits or ends.
    fn run_warp(&mut self, resident: usize, warp: usize) -> Check {
        let (ready, order) = with(|machine| {
            machine.rank = machine.cluster.rank_of(warp * WARP);
            (mem::take(&mut machine.cluster.warps[warp].ready), machine.random.below(WARP))
        });
        for lane in (0..WARP).map(|step| step ^ order).filter(|lane| ready >> lane & 1 == 1) {
            self.run_thread(resident, warp * WARP + lane)?;
        }
        with(|machine| machine.traffic.end_turn());
        Ok(())
    }

    #[inline(always)]
    fn run_thread(&mut self, resident: usize, thread: usize) -> Check {
        with(|machine| {
            machine.current = thread;
            machine.site = machine.thread().site;
            machine.repeated_load.1 = 0;
        });
        let slot = &mut self.resident[resident].fibers[thread];
        let fiber = match slot {
            Some(fiber) => fiber,
            None => {
                let stack = self.loan.stack()?;
                let body = self.body;
                // SAFETY: the coroutine borrows only `body`, and never runs after `dismantle`.
                slot.insert(unsafe {
                    Fiber::with_stack_unchecked(stack, move |yielder, ()| {
                        machine::enter_thread(yielder, body)
                    })
                })
            }
        };
        match fiber.resume(()) {
            CoroutineResult::Yield(()) => with(|machine| {
                machine.thread().site = machine.site;
                machine.problem.take().map_or(Ok(()), Err)
            }),
            CoroutineResult::Return(()) => {
                self.loan.stacks.extend(slot.take().map(Fiber::into_stack));
                with(Machine::exit_thread)
            }
        }
    }

    /// Unwinds the threads that a fault left unfinished, and keeps their stacks.
    fn dismantle(mut self) {
        for mut fiber in self.resident.into_iter().flat_map(|resident| resident.fibers).flatten() {
            if cfg!(panic = "unwind") {
                fiber.force_unwind();
                self.loan.stacks.push(fiber.into_stack());
            } else {
                mem::forget(fiber);
            }
        }
    }
}

impl Cluster {
    fn wake_spinners(&mut self) {
        while let Some(thread) = self.spinners.pop() {
            self.wake(thread);
        }
    }
}

impl Machine {
    /// Lets copies land, then picks the next warp of the present cluster.
    fn choose_warp(&mut self) -> Check<Option<usize>> {
        if mem::replace(&mut self.cluster.spinners_looked_at, self.changes) != self.changes {
            self.cluster.wake_spinners();
        }
        self.deliver_copies()?;
        let ready = &mut self.cluster.ready_warps;
        // Favouring the warp woken last lets one run far ahead, and keeps its stacks in cache.
        if ready.is_empty() || self.random.below(4) > 0 {
            return Ok(ready.pop());
        }
        Ok(Some(ready.swap_remove(self.random.below(ready.len()))))
    }

    fn exit_thread(&mut self) -> Check {
        self.changes += 1;
        self.thread().state = State::Exited;
        self.block().live_threads -= 1;
        self.leave_barriers()?;
        let Cluster { threads, blocks, .. } = &mut *self.cluster;
        let block = &mut blocks[self.rank];
        block.visitors.retain(|&visitor| !threads[self.current].view.follows(visitor));
        if let (0, Some(&visitor)) = (block.live_threads, block.visitors.first()) {
            let who = self.describe(visitor);
            require!(
                false,
                MissingWait,
                "the block exits while its shared memory may be in use by {who}"
            );
        }
        Ok(())
    }
}
