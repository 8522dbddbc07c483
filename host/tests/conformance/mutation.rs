//! Takes each barrier, wait and fence out of a kernel in turn: the suite must then fail.

use std::collections::BTreeMap;

use ferrotile::DeviceKind;
use ferrotile::ops::MatmulKernel;
use ferrotile_sim::mutation::{self, SyncPoint};

use crate::suite::{Suite, is_selected};
use crate::{pipeline, random};

/// Whether one target passes a part of the suite.
fn passes(target: usize) -> bool {
    let mut suite = Suite::open(DeviceKind::Sim);
    suite.targets = vec![suite.targets.swap_remove(target)];
    pipeline::pipeline_slots(&suite);
    random::search(&suite, 0..8);
    suite.failures().is_empty()
}

/// The synchronisations of a kernel whose removal the suite misses in every precision.
fn survivors(name: &str) -> Vec<SyncPoint> {
    let mut is_needed = BTreeMap::new();
    for (index, target) in Suite::open(DeviceKind::Sim).targets.iter().enumerate() {
        if target.name() == name {
            for point in mutation::survey(|| assert!(passes(index))) {
                let needed = is_needed.entry(point).or_insert(false);
                *needed = *needed || !mutation::without(point, || passes(index));
            }
        }
    }
    assert_eq!(
        is_needed.is_empty(),
        !is_selected(name),
        "no kernel `{name}`, or it has no barrier"
    );
    for (point, &needed) in &is_needed {
        println!("{point}: {}", if needed { "needed" } else { "SURVIVED" });
    }
    is_needed.into_iter().filter(|(_, needed)| !needed).map(|(point, _)| point).collect()
}

#[test]
fn the_ladder_needs_every_barrier() {
    for rung in ["shared-16", "register-64x64x8", "pipelined-64x128x16", "mma", "wgmma-128x128"] {
        assert_eq!(survivors(rung), []);
    }
}

#[test]
fn the_fast_kernels_need_every_barrier() {
    let names: Vec<_> = MatmulKernel::all().iter().map(MatmulKernel::name).collect();
    for family in ["simt-", "streamed-", "mma-", "hopper-"] {
        // The tile that comes in the most precisions has the most main loops.
        let precisions = |name: &&&str| names.iter().filter(|other| other == name).count();
        let name = names.iter().filter(|name| name.starts_with(family)).max_by_key(precisions);
        let mut survivors = survivors(name.expect(family));
        // There, all threads wait for the previous launch after one has, and before a barrier with it.
        survivors
            .retain(|point| family != "streamed-" || point.instruction != "griddepcontrol.wait");
        assert_eq!(survivors, []);
    }
}
