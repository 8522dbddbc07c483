//! A sweep's measurements as JSON Lines: the card, and then a line for each problem.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use ferrotile::ops::Threshold;
use ferrotile::{Arch, Device, DeviceInfo, Error, Precision, Result};
use serde::{Deserialize, Serialize};

use super::cases::Case;
use super::trials::Times;
use crate::{Candidates, Pass, Problem};

/// The times of many plans on one card.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub(super) header: Header,
    pub(super) rows: Vec<Row>,
}

/// What plans and their costs depend on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Header {
    pub card: String,
    compute_capability: (u32, u32),
    sm_count: u32,
    shared_bytes_per_block: u32,
    shared_bytes_per_sm: u32,
    l2_bytes: usize,
    /// The time of the kernel between calls, which every time includes.
    pub spacer_us: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Row {
    pub precision: String,
    pub shape: String,
    /// Only a convolution has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pass: Option<Pass>,
    /// Only a fused layer has one: its activation, or `residual`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer: Option<String>,
    /// Only a trial has one: the name of the threshold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold: Option<String>,
    /// The time of each plan, or under each of the threshold's choices.
    pub us: BTreeMap<String, f64>,
}

impl Sweep {
    pub(super) fn new(card: &DeviceInfo, spacer_us: f64) -> Self {
        let header = Header {
            card: card.name.clone(),
            compute_capability: card.compute_capability,
            sm_count: card.sm_count,
            shared_bytes_per_block: card.shared_bytes_per_block,
            shared_bytes_per_sm: card.shared_bytes_per_sm,
            l2_bytes: card.l2_bytes,
            spacer_us: rounded(spacer_us),
        };
        Self { header, rows: Vec::new() }
    }

    /// Adds what was measured of one shape.
    pub(super) fn add(&mut self, parts: impl IntoIterator<Item = Candidates>) {
        for found in parts {
            let (shape, pass, layer) = match &found.problem {
                Problem::Product(shape) => (shape.to_string(), None, None),
                Problem::Layer(task) => (task.shape().to_string(), None, task.operator.form()),
                // Its time is that of all its phases, and a plan's cost is that of one.
                Problem::Convolution { convolution, pass: Pass::InputGradient, .. }
                    if convolution.stride > 1 =>
                {
                    continue;
                }
                Problem::Convolution { convolution, pass, .. } => {
                    (convolution.to_string(), Some(*pass), None)
                }
            };
            let times = found.candidates.iter();
            let us = times.map(|one| (one.plan.clone(), rounded(one.measured.timing.us))).collect();
            let precision = found.precision.to_owned();
            self.rows.push(Row { precision, shape, pass, layer, threshold: None, us });
        }
    }

    pub(super) fn add_trial(
        &mut self,
        of: Threshold,
        case: &Case,
        precision: Precision,
        times: &Times,
    ) {
        let us = times.iter().map(|&(choice, us)| (choice.to_string(), rounded(us))).collect();
        let (precision, shape) = (precision.name().to_owned(), case.to_string());
        let threshold = Some(of.constant().name.to_owned());
        self.rows.push(Row { precision, shape, pass: None, layer: None, threshold, us });
    }

    /// How many problems were measured.
    pub fn problems(&self) -> usize {
        self.rows.len()
    }

    /// How many plans those have in all.
    pub fn plans(&self) -> usize {
        self.rows.iter().map(|row| row.us.len()).sum()
    }
}

/// To the nanosecond.
fn rounded(us: f64) -> f64 {
    (us * 1e3).round() / 1e3
}

impl Header {
    pub fn device_info(&self) -> Result<DeviceInfo> {
        let mut card = Device::options().sim_sm_count(self.sm_count).open("sim")?.info().clone();
        card.compute_capability = self.compute_capability;
        card.arch = Some(match self.compute_capability {
            (9, 0) => Arch::Sm90a,
            (8.., _) => Arch::Sm80,
            _ => Arch::Sm75,
        });
        card.shared_bytes_per_block = self.shared_bytes_per_block;
        card.shared_bytes_per_sm = self.shared_bytes_per_sm;
        card.l2_bytes = self.l2_bytes;
        Ok(card)
    }
}

impl fmt::Display for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows.iter().map(serde_json::to_string);
        let mut lines = std::iter::once(serde_json::to_string(&self.header)).chain(rows);
        lines.try_for_each(|line| writeln!(f, "{}", line.map_err(|_| fmt::Error)?))
    }
}

impl FromStr for Sweep {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let damaged = |error: &dyn fmt::Display| Error::argument("not a sweep", error.to_string());
        let mut json = serde_json::Deserializer::from_str(text);
        let header = Header::deserialize(&mut json).map_err(|error| damaged(&error))?;
        let rows: Vec<Row> = json.into_iter().collect::<Result<_, _>>().map_err(|e| damaged(&e))?;
        if header.spacer_us < 0.0
            || rows.iter().flat_map(|row| row.us.values()).any(|&us| us <= 0.0)
        {
            return Err(damaged(&"a time is not positive"));
        }
        if header.shared_bytes_per_block > header.shared_bytes_per_sm {
            return Err(damaged(&"a block has more shared memory than an SM"));
        }
        Ok(Self { header, rows })
    }
}
