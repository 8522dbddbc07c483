//! Where a duel takes place: its rotating operands, and the rule "check, then time".

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use ferrotile::{DeviceKind, Result, Stream, Tensor, View, ViewMut};
use serde::Serialize;

use super::Task;
use crate::answer::Answer;
use crate::operands::ALIGNMENT;
use crate::pool::Pool;
use crate::spacer::Spacer;
use crate::timing::{LARGE_IN_USE, Trial, brief_calls, sets_in_use, time_briefly};
use crate::tolerance::check_error;
use crate::{Bench, Effort, Measured, Operator, Pass, Timing};

/// How one side of a duel did.
#[derive(Clone, Debug, Serialize)]
pub struct Contender {
    /// Its time, with that of the kernel that follows each call; none on `sim`.
    #[serde(flatten)]
    pub timing: Option<Timing>,
    /// 10¹² floating-point operations a second, if it is a timed product.
    pub tflops: Option<f64>,
    /// ‖result − answer‖ / ‖answer‖ on a sample of the output, against f64.
    pub error: f64,
    /// The kernels that a call launches, in order; none on `cpu`.
    pub kernels: Vec<&'static str>,
    /// The bytes of global memory that `sim` saw a call read and write.
    pub moved_bytes: Option<u64>,
}

/// A dense matrix of N(0,1) values, once for each set. The host knows those of the first.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pool: &'a Pool,
    start: usize,
    size: [usize; 2],
}

impl<'a> Operand<'a> {
    /// The distance between its sets.
    fn room([rows, columns]: [usize; 2]) -> usize {
        rows.saturating_mul(columns).checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
    }

    pub(super) fn view(self, set: usize) -> Result<View<'a>> {
        self.pool.view(self.start + set * Self::room(self.size), &self.size)
    }

    pub(super) fn row(self, row: usize) -> Vec<f64> {
        self.pool.line(self.start + row * self.size[1], 1, self.size[1])
    }

    pub(super) fn column(self, column: usize, rows: Range<usize>) -> Vec<f64> {
        self.pool.line(self.start + rows.start * self.size[1] + column, self.size[1], rows.len())
    }

    pub(super) fn at(self, row: usize, column: usize) -> f64 {
        self.column(column, row..row + 1)[0]
    }
}

#[derive(Clone, Copy)]
pub(super) struct Ring<'a> {
    pub(super) stream: &'a Stream,
    /// How many sets of operands the calls rotate through.
    pub(super) sets: usize,
    task: Task,
    effort: Effort,
    spacer: &'a Spacer<'a>,
}

/// A contender that gave the right answer.
pub(super) struct Entry<'a> {
    contender: Contender,
    trial: Option<Trial<'a>>,
}

impl Bench<'_> {
    /// A ring, and operands of those sizes. Neighbours in the list share no values.
    pub(super) fn ring<const N: usize>(
        &mut self,
        task: Task,
        sizes: [[usize; 2]; N],
    ) -> Result<(Ring<'_>, [Operand<'_>; N])> {
        let (dtype, rooms) = (task.precision.storage(), sizes.map(Operand::room));
        let sets = match self.stream.device().kind() {
            DeviceKind::Sim => 1,
            _ => sets_in_use(
                rooms.into_iter().fold(0, usize::saturating_add).saturating_mul(dtype.size()),
            ),
        };
        let (mut starts, mut lens) = ([0; N], [0_usize; 2]);
        for (index, room) in rooms.into_iter().enumerate() {
            starts[index] = lens[index % 2];
            lens[index % 2] = starts[index].saturating_add(room.saturating_mul(sets));
        }
        self.fill_pools(dtype, lens.map(|len| len.max(1)))?;
        self.make_spacer()?;
        let pools = self.pools();
        let operand = |i: usize| Operand { pool: pools[i % 2], start: starts[i], size: sizes[i] };
        let ring =
            Ring { stream: self.stream, sets, task, effort: self.effort, spacer: self.spacer() };
        Ok((ring, std::array::from_fn(operand)))
    }
}

impl<'a> Ring<'a> {
    /// Zeros of the operands' type, for calls to write.
    pub(super) fn output(self, shape: &[usize]) -> Result<RefCell<Tensor>> {
        Ok(Tensor::zeros(self.stream, shape, self.task.precision.storage())?.into())
    }

    /// Runs `call` on the first set, and admits it if `judge` then accepts its error.
    pub(super) fn enter(
        self,
        call: impl Fn(usize) -> Result<()> + 'a,
        judge: impl FnOnce() -> Result<f64>,
    ) -> Result<Entry<'a>> {
        let Self { stream, sets, task, effort, spacer } = self;
        stream.take_counters();
        stream.start_profile()?;
        let outcome = call(0);
        let kernels = stream.take_profile()?.into_iter().flat_map(|op| op.kernels).collect();
        let moved_bytes =
            stream.take_counters().map(|seen| seen.global_read_bytes + seen.global_write_bytes);
        let error = outcome.and_then(|()| judge())?;

        let is_large = task.flops().is_some_and(|flops| flops > LARGE_IN_USE);
        let call = Box::new(move |set| call(set).and_then(|()| spacer.enqueue()));
        let trial = match stream.device().kind() {
            DeviceKind::Sim => None,
            _ => Some(Trial::in_use(stream, effort, is_large, sets, call)?),
        };
        let contender = Contender { timing: None, tflops: None, error, kernels, moved_bytes };
        Ok(Entry { contender, trial })
    }

    /// [`Self::enter`] for a call that writes one tensor of that shape.
    pub(super) fn enter_product(
        self,
        shape: &[usize],
        answer: &Answer,
        call: impl Fn(usize, ViewMut<'_>) -> Result<()> + 'a,
    ) -> Result<Entry<'a>> {
        let output = Rc::new(self.output(shape)?);
        let written = output.clone();
        self.enter(
            move |set| call(set, written.borrow_mut().view_mut()),
            || self.check(answer, &output.borrow()),
        )
    }

    /// The error of `output`, unless it is more than rounding explains.
    fn check(self, answer: &Answer, output: &Tensor) -> Result<f64> {
        let Task { operator, precision, sizes: [m, n, k] } = self.task;
        let terms = match operator {
            Operator::Grouped { pass: Pass::InputGradient, .. } => n,
            Operator::Grouped { pass: Pass::WeightGradient, .. } => m,
            _ => k,
        };
        check_error(answer.error_of(self.stream, output.view())?, terms, precision)
    }

    /// Checks and times one of many ways to write a tensor of that shape, which must all give the
    /// same `expected_seconds`.
    pub(super) fn measure_briefly(
        self,
        shape: &[usize],
        answer: &Answer,
        expected_seconds: f64,
        call: impl Fn(usize, ViewMut<'_>) -> Result<()>,
    ) -> Result<Measured> {
        let Self { stream, sets, task, spacer, .. } = self;
        let output = self.output(shape)?;
        let call = |set| call(set, output.borrow_mut().view_mut());
        call(0)?;
        let error = self.check(answer, &output.borrow())?;
        let spaced = |set| call(set).and_then(|()| spacer.enqueue());
        let timing = time_briefly(stream, brief_calls(sets, expected_seconds), &spaced)?;
        Ok(Measured::new(timing, task.flops().unwrap_or_default(), error))
    }

    /// Times both, in turns.
    pub(super) fn race(self, mut entries: [Entry<'_>; 2]) -> Result<[Contender; 2]> {
        for _ in 0..self.effort.samples() {
            entries.iter_mut().flat_map(|entry| &mut entry.trial).try_for_each(Trial::sample)?;
        }
        Ok(entries.map(|Entry { contender, trial }| {
            let timing = trial.map(|trial| trial.timing());
            let tflops = timing.zip(self.task.flops()).map(|(time, flops)| time.tera_rate(flops));
            Contender { timing, tflops, ..contender }
        }))
    }
}

#[cfg(test)]
mod tests {
    use ferrotile::ops::Gemm;
    use ferrotile::{Device, Precision};

    use super::*;
    use crate::answer::dot;

    #[test]
    fn only_a_right_product_enters() {
        let stream = Device::cpu().stream().unwrap();
        let mut bench = Bench::new(&stream, Effort::Quick);
        let task = Task { operator: Operator::Invariant, precision: Precision::F32, sizes: [9; 3] };
        let (ring, [x, w]) = bench.ring(task, [[9, 9]; 2]).unwrap();
        let answer = Answer::of([9, 9], 9.0, |row, column| dot(&x.row(row), &w.row(column)));
        let enters = |alpha| {
            let gemm = Gemm::new().alpha(alpha);
            let call =
                move |set, y: ViewMut<'_>| gemm.run(ring.stream, x.view(set)?, w.view(set)?.t(), y);
            ring.enter_product(&[9, 9], &answer, call).is_ok()
        };
        assert_eq!([1.0, 1.0001, f32::NAN].map(enters), [true, false, false]);
    }
}
