//! Runs kernels with one barrier, wait or fence taken out, to see whether a test notices.
//!
//! Both functions affect the launches that the calling OS thread makes inside their closure.

use std::cell::RefCell;
use std::fmt;
use std::panic::Location;

/// One synchronising instruction in a kernel's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct SyncPoint {
    /// Its source line.
    pub location: &'static Location<'static>,
    /// Its name in PTX.
    pub instruction: &'static str,
}

impl fmt::Display for SyncPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.instruction, self.location)
    }
}

/// Lists the synchronising instructions that `launches` execute, in source order.
pub fn survey(launches: impl FnOnce()) -> Vec<SyncPoint> {
    let mut points = under(Experiment::Survey(Vec::new()), || {
        launches();
        match EXPERIMENT.take() {
            Experiment::Survey(points) => points,
            _ => Vec::new(),
        }
    });
    points.sort();
    points
}

/// Calls `launches` as if `point` had been deleted from the source.
pub fn without<T>(point: SyncPoint, launches: impl FnOnce() -> T) -> T {
    under(Experiment::Skip(point), launches)
}

#[derive(Default)]
enum Experiment {
    #[default]
    None,
    Survey(Vec<SyncPoint>),
    Skip(SyncPoint),
}

thread_local! {
    static EXPERIMENT: RefCell<Experiment> = const { RefCell::new(Experiment::None) };
}

fn under<T>(experiment: Experiment, launches: impl FnOnce() -> T) -> T {
    struct Restore(Experiment);
    impl Drop for Restore {
        fn drop(&mut self) {
            EXPERIMENT.set(std::mem::take(&mut self.0));
        }
    }
    let _restore = Restore(EXPERIMENT.replace(experiment));
    launches()
}

/// Whether the calling instruction is the one taken out.
#[track_caller]
pub(crate) fn is_removed(instruction: &'static str) -> bool {
    let point = SyncPoint { location: Location::caller(), instruction };
    EXPERIMENT.with_borrow_mut(|experiment| match experiment {
        Experiment::None => false,
        Experiment::Skip(removed) => *removed == point,
        Experiment::Survey(points) => {
            if !points.contains(&point) {
                points.push(point);
            }
            false
        }
    })
}
