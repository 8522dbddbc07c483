//! Fused, 8-bit, grouped and batch-invariant products, each against what a program would do without
//! it. A `task` says which, `ring` checks and times the two, and the other files make them.

mod fp8;
mod fused;
mod grouped;
mod ring;
mod task;

use ferrotile::Result;
use ferrotile::ops::Gemm;
pub use ring::Contender;
use serde::Serialize;
pub use task::{Operator, Task};

use crate::Bench;
use crate::answer::{Answer, dot};

/// One of our operators, and its rival.
#[derive(Clone, Debug, Serialize)]
pub struct Duel {
    /// What was measured.
    #[serde(flatten)]
    pub task: Task,
    /// How the operator did.
    #[serde(flatten)]
    pub ours: Contender,
    /// How the rival did.
    pub rival: Contender,
    /// Our speed over the rival's, unless the device keeps no time.
    pub ratio: Option<f64>,
}

impl Bench<'_> {
    /// Checks an operator and its rival, and times them in use. `sim` counts their traffic instead.
    pub fn duel(&mut self, task: Task) -> Result<Duel> {
        let [ours, rival] = match task.operator {
            Operator::Activated(_) | Operator::Residual => self.fused(task),
            Operator::Scaled { scaling, fast_accum } => self.scaled(task, scaling, fast_accum),
            Operator::Quantize(scaling) => self.quantizing(task, scaling),
            Operator::Grouped { groups, pass } => self.grouped(task, groups, pass),
            Operator::Invariant => self.invariant(task),
        }?;
        let ratio = ours.timing.zip(rival.timing).map(|(ours, rival)| rival.us / ours.us);
        Ok(Duel { task, ours, rival, ratio })
    }

    fn invariant(&mut self, task: Task) -> Result<[Contender; 2]> {
        let ([m, n, k], gemm) = (task.sizes, Gemm::new().precision(task.precision));
        let (ring, [x, w]) = self.ring(task, [[m, k], [n, k]])?;
        let answer = Answer::of([m, n], k as f64, |row, column| dot(&x.row(row), &w.row(column)));
        let [ours, rival] = [gemm.batch_invariant(), gemm].map(|gemm| {
            ring.enter_product(&[m, n], &answer, move |set, y| {
                gemm.run(ring.stream, x.view(set)?, w.view(set)?.t(), y)
            })
        });
        ring.race([ours?, rival?])
    }
}
