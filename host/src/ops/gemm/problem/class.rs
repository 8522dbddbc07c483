//! What about a problem decides how it is best run.

use std::fmt;

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::Major;

use super::{Output, Problem};
use crate::Precision;

/// Everything about a problem that its best plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops::gemm) struct Class {
    pub sides: [SideClass; 2],
    pub k: u32,
    pub batch: u32,
    /// The length of the outer batch axis, if there are two that do not merge; or else 1.
    pub outer: u32,
    pub precision: Precision,
    pub store: Store,
    /// Whether only a beta keeps `store` from being TMA.
    pub accumulates: bool,
    pub c_bytes: u32,
}

impl Problem {
    pub(in crate::ops::gemm) fn class(&self) -> Class {
        let store = Store::of(&self.output);
        let sides = self.sides().map(|side| SideClass {
            rows: side.rows,
            matrices: side.matrices,
            float: side.operand.float,
            aligned: [Major::K, Major::Mn].into_iter().find(|&axis| side.aligned(axis).is_some()),
        });
        let (k, batch, precision) = (self.k, self.batch, self.precision);
        let accumulates =
            self.output.beta != 0.0 && Output { beta: 0.0, ..self.output }.for_tma().is_some();
        let c_bytes = self.output.c.float.bytes();
        Class { sides, k, batch, outer: 1, precision, store, accumulates, c_bytes }
    }
}

impl Class {
    /// How many of the operands have aligned rows along k.
    pub fn k_major_operands(&self) -> i32 {
        self.sides.iter().filter(|side| side.aligned == Some(Major::K)).count() as i32
    }

    pub fn is_nested(&self) -> bool {
        self.outer > 1
    }
}

/// Its key in the tuning file.
impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |side: &SideClass| {
            let float = match side.float {
                Float::F32 => "f32",
                Float::Bf16 => "bf16",
                Float::F16 => "f16",
            };
            let layout = match side.aligned {
                Some(Major::K) => "k",
                Some(_) => "mn",
                None => "strided",
            };
            format!("{}*{float}/{layout}", side.matrices)
        };
        let store = match self.store {
            Store::Tma => "tma",
            Store::Runs => "runs",
            Store::Elements => "elements",
        };
        let Class { sides: [a, b], k, batch, precision, c_bytes, .. } = self;
        let (m, n, a, b) = (a.rows, b.rows, describe(a), describe(b));
        write!(f, "{precision} {batch}*{m}x{n}x{k} a={a} b={b} c={c_bytes}/{store}")?;
        if self.is_nested() { write!(f, " outer={}", self.outer) } else { Ok(()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops::gemm) struct SideClass {
    pub rows: u32,
    pub matrices: u32,
    pub float: Float,
    /// The axis that is contiguous and aligned, if any is.
    pub aligned: Option<Major>,
}

impl SideClass {
    /// How many elements it stores, with sums of `k` terms.
    pub fn elements(&self, k: u32) -> f32 {
        self.rows as f32 * k as f32 * self.matrices as f32
    }
}

/// The fastest way in which the output can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops::gemm) enum Store {
    Tma,
    Runs,
    Elements,
}

impl Store {
    pub fn of(output: &Output) -> Self {
        match () {
            () if output.for_tma().is_some() => Self::Tma,
            () if output.has_runs_of_four() => Self::Runs,
            () => Self::Elements,
        }
    }
}
