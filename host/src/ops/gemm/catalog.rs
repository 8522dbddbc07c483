//! The matmul kernels that the library has, read from their declarations.

use std::sync::LazyLock;

use ferrotile_kernels::gemm::{Entry, GemmKernel, hopper, ladder, mma, short, simt};

use super::batched::PerThread;
use super::hopper::{Persistent, Split, StreamK, Tf32x3, Wave};
use super::kernel::{Declared, MatmulKernel, Speed};
use super::problem::Problem;
use super::short::Short;
use super::tiled::{Direct, Streamed};
use super::{GemmError, Precision};
use crate::Result;
use crate::ops::dispatch::AnyFamily;

/// Every compiled kernel, the ladder first.
pub(super) fn compiled() -> impl Iterator<Item = &'static Declared> + Clone {
    static ALL: LazyLock<Vec<Declared>> = LazyLock::new(|| {
        let tables = [
            ladder::KERNELS,
            simt::KERNELS,
            mma::KERNELS,
            short::KERNELS,
            hopper::KERNELS,
            hopper::wave::KERNELS,
        ];
        tables.into_iter().flatten().map(declare).collect()
    });
    ALL.iter()
}

/// Gives a row of a table its family. Nothing else looks at what kind of entry it has.
fn declare(row: &'static GemmKernel) -> Declared {
    let precision = Precision::of(row.arithmetic);
    let family: Box<dyn AnyFamily<Problem>> = match &row.entry {
        Entry::Direct(kernel) => Box::new(Direct { kernel, only_spares_repacking: false }),
        Entry::Copied(kernel) => Box::new(Direct { kernel, only_spares_repacking: true }),
        Entry::PerThread(kernel) => Box::new(PerThread(kernel)),
        Entry::Short(kernel) => Box::new(Short(kernel)),
        &Entry::Tma { ref kernel, a, b } => Box::new(Streamed { kernel, boxes: [a, b] }),
        Entry::Persistent(entry) => Box::new(Persistent(entry)),
        Entry::Split(entry) => Box::new(Split(entry)),
        Entry::Tf32x3(entry) => Box::new(Tf32x3(entry)),
        Entry::StreamK(entry) => Box::new(StreamK(entry)),
        Entry::Wave(entry) => Box::new(Wave(entry)),
    };
    let GemmKernel { name, tile, operands, is_dispatched, .. } = *row;
    let is_per_thread = matches!(row.entry, Entry::PerThread(_));
    let speed = is_dispatched
        .then(|| if is_per_thread { PerThread::GUESS } else { Speed::guess(precision) });
    // Stream-K changes only the schedule, so a tile keeps its speeds.
    let scope = format!("{} {}", name.replace("streamk", "hopper"), precision.speed_class());
    Declared { name, tile, precision, operands, info: row.info(), speed, scope, family }
}

impl MatmulKernel {
    /// Each name in each precision that it was compiled for, the ladder first.
    pub fn all() -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for kernel in compiled().map(Self) {
            if !all.contains(&kernel) {
                all.push(kernel);
            }
        }
        all
    }

    /// The kernel of this name that computes in `precision`.
    pub fn find(name: &str, precision: Precision) -> Result<Self> {
        let named = compiled().map(Self).filter(|kernel| kernel.name() == name);
        let native = |precision| named.clone().find(|kernel| kernel.precision() == precision);
        if let Some(kernel) = native(precision).or_else(|| native(Precision::F32)) {
            return Ok(kernel);
        }
        let Some(kernel) = named.clone().next().map(|kernel| kernel.name()) else {
            return Err(GemmError::UnknownKernel(name.into()).into());
        };
        let offered = Precision::ALL.iter().copied().filter(|&p| native(p).is_some()).collect();
        Err(GemmError::WrongPrecision { kernel, precision, offered }.into())
    }
}
