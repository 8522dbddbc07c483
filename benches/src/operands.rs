//! The operands of one shape, and the f64 answer that every contender is checked against.

use std::cell::RefCell;

use ferrotile::{DType, Result, Stream, Tensor, View, ViewMut, bf16, f16};
use rayon::prelude::*;

use crate::Shape;
use crate::pool::Pool;
use crate::timing::{Call, Effort, SETS, Trial};

/// The answer is worked out where this many rows and columns cross.
const SAMPLE: [usize; 2] = [32, 256];
/// Operands start at multiples of this many values, as separate allocations would.
const ALIGNMENT: usize = 256;

/// Enqueues c = a·b.
pub(crate) type Multiply<'a> = dyn Fn(View<'_>, View<'_>, ViewMut<'_>) -> Result<()> + 'a;

pub(crate) struct Operands<'a> {
    pub(crate) stream: &'a Stream,
    shape: Shape,
    sets: Vec<[View<'a>; 2]>,
    output: RefCell<Tensor>,
    rows: Vec<usize>,
    columns: Vec<usize>,
    /// The first set's product at `rows` × `columns`.
    answer: Vec<f64>,
}

impl<'a> Operands<'a> {
    /// The values that the pools of A and B must have for that shape.
    pub(crate) fn pool_lens(shape: Shape) -> [usize; 2] {
        lengths(shape).map(|len| SETS * len)
    }

    pub(crate) fn new(
        stream: &'a Stream,
        [left, right]: [&'a Pool; 2],
        shape: Shape,
    ) -> Result<Self> {
        let Shape { m, n, k, .. } = shape;
        let [a_len, b_len] = lengths(shape);
        let sets = (0..SETS).map(|set| {
            shape.operands(left.view(set * a_len, &[m * k])?, right.view(set * b_len, &[k * n])?)
        });
        let sets = sets.collect::<Result<Vec<_>>>()?;
        let output = Tensor::zeros(stream, &[m, n], left.dtype())?.into();

        let (rows, columns) = (spread_over(m, SAMPLE[0]), spread_over(n, SAMPLE[1]));
        let lines = |pool: &Pool, view: View<'_>, indices: &[usize]| -> Vec<_> {
            let (across, along) = (view.strides()[0], view.strides()[1]);
            indices.par_iter().map(|index| pool.line(index * across, along, k)).collect()
        };
        let [a, b] = sets[0];
        let (a_rows, b_columns) = (lines(left, a, &rows), lines(right, b.t(), &columns));
        let dot = |x: &[f64], y: &[f64]| x.iter().zip(y).map(|(x, y)| x * y).sum();
        let answer = (a_rows.par_iter())
            .flat_map_iter(|row| b_columns.iter().map(move |column| dot(row, column)))
            .collect();
        Ok(Self { stream, shape, sets, output, rows, columns, answer })
    }

    /// The first set's A and B, and C, for `inspect` to look at or to run once.
    pub(crate) fn with<T>(&self, inspect: impl FnOnce(View<'_>, View<'_>, ViewMut<'_>) -> T) -> T {
        inspect(self.sets[0][0], self.sets[0][1], self.output.borrow_mut().view_mut())
    }

    /// Runs `multiply` on a cleared output, and returns ‖result − answer‖ / ‖answer‖.
    pub(crate) fn error_of(&self, multiply: &Multiply<'_>) -> Result<f64> {
        self.output.borrow_mut().zero(self.stream)?;
        self.with(multiply)?;
        let output = self.output.borrow();
        let (mut difference, mut norm) = (0.0, 0.0);
        for (&row, answers) in self.rows.iter().zip(self.answer.chunks(self.columns.len())) {
            let found = pick(self.stream, output.view().slice(0, row..row + 1)?, &self.columns)?;
            for (found, answer) in found.into_iter().zip(answers) {
                difference += (found - answer).powi(2);
                norm += answer.powi(2);
            }
        }
        // A handful of sums may all happen to cancel, which says nothing about the kernel.
        let typical = (self.answer.len() * self.shape.k) as f64;
        Ok((difference / norm.max(typical / 2.0)).sqrt())
    }

    /// Prepares `multiply`, which [`Self::error_of`] has run, for timing.
    pub(crate) fn trial<'t>(
        &'t self,
        effort: Effort,
        multiply: &'t Multiply<'t>,
    ) -> Result<Trial<'t>> {
        let call: Call<'_> = Box::new(move |set| {
            let [a, b] = self.sets[set];
            multiply(a, b, self.output.borrow_mut().view_mut())
        });
        Trial::new(self.stream, effort, self.shape.flops() > 2_f64.powi(33), call)
    }
}

fn lengths(Shape { m, n, k, .. }: Shape) -> [usize; 2] {
    [m * k, k * n].map(|len| len.next_multiple_of(ALIGNMENT))
}

/// Up to `count` indices below `len`, evenly spaced from the first to the last.
fn spread_over(len: usize, count: usize) -> Vec<usize> {
    let count = count.min(len);
    (0..count).map(|index| index * (len - 1) / (count - 1).max(1)).collect()
}

fn pick(stream: &Stream, row: View<'_>, columns: &[usize]) -> Result<Vec<f64>> {
    fn at<T: Copy + Into<f64>>(values: &[T], columns: &[usize]) -> Vec<f64> {
        columns.iter().map(|&column| values[column].into()).collect()
    }
    Ok(match row.dtype() {
        DType::BF16 => at(&row.to_vec::<bf16>(stream)?, columns),
        DType::F16 => at(&row.to_vec::<f16>(stream)?, columns),
        _ => at(&row.to_vec::<f32>(stream)?, columns),
    })
}
