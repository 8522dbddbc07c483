//! Takes each barrier, wait and fence out of a kernel in turn: the suite must then fail.

use std::collections::BTreeMap;

use ferrotile::DeviceKind;
use ferrotile_sim::mutation::{self, SyncPoint};

use crate::suite::Suite;
use crate::{cases, random};

/// Whether one target passes a part of the suite.
fn passes(target: usize) -> bool {
    let mut suite = Suite::open(DeviceKind::Sim);
    suite.targets = vec![suite.targets.swap_remove(target)];
    cases::pipeline_slots(&suite);
    random::search(&suite, 0..8);
    suite.failures().is_empty()
}

/// The synchronisations in the kernels with these names that none of them misses.
fn survivors(prefix: &str) -> Vec<SyncPoint> {
    let mut is_missed = BTreeMap::new();
    for (index, target) in Suite::open(DeviceKind::Sim).targets.iter().enumerate() {
        if target.name().starts_with(prefix) {
            for point in mutation::survey(|| assert!(passes(index))) {
                let missed = is_missed.entry(point).or_insert(false);
                *missed = *missed || !mutation::without(point, || passes(index));
            }
        }
    }
    is_missed.iter().for_each(|(point, missed)| println!("missed: {missed:5} {point}"));
    is_missed.into_iter().filter(|(_, missed)| !missed).map(|(point, _)| point).collect()
}

#[test]
fn the_pipelined_rung_needs_every_barrier() {
    assert_eq!(survivors("pipelined-64"), []);
}
