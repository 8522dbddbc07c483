//! The constants of the cost model, and the unit of its estimates.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::fitted::FITTED;
use crate::DeviceInfo;

/// The unit of every estimate.
pub(crate) type Nanoseconds = f64;

/// A positive number in a family's cost, which measurements settle.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Constant {
    /// The kernel or the family that it describes.
    pub scope: &'static str,
    /// What it is.
    pub name: &'static str,
    /// The value until it has been fitted.
    pub guess: f32,
}

impl Constant {
    pub(crate) const fn new(scope: &'static str, name: &'static str, guess: f32) -> Self {
        Self { scope, name, guess }
    }

    /// The scope, name and value of each that has been fitted.
    pub fn fitted() -> &'static [(&'static str, &'static str, f32)] {
        FITTED
    }

    /// The value that dispatch uses.
    pub fn value(self) -> f32 {
        static VALUES: LazyLock<HashMap<(&str, &str), f32>> = LazyLock::new(|| {
            FITTED.iter().map(|&(scope, name, value)| ((scope, name), value)).collect()
        });
        VALUES.get(&(self.scope, self.name)).copied().unwrap_or(self.guess)
    }
}

/// A card, and a value for each constant. A fit finds the constants by seeing which are asked for.
#[derive(Clone, Copy)]
pub(crate) struct Model<'a> {
    pub card: &'a DeviceInfo,
    pub values: &'a dyn Fn(Constant) -> f32,
}

impl<'a> Model<'a> {
    pub fn fitted(card: &'a DeviceInfo) -> Self {
        Self { card, values: &Constant::value }
    }

    pub fn get(&self, constant: Constant) -> f32 {
        (self.values)(constant)
    }
}

/// The time of things that overlap, though never perfectly: a little over the longest.
pub(crate) fn overlapped<const N: usize>(times: [f32; N]) -> f32 {
    times.iter().map(|&time| f64::from(time).powi(4)).sum::<f64>().sqrt().sqrt() as f32
}
