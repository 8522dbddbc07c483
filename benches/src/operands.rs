//! The operands of one shape, and the f64 answer that every contender is checked against.

use std::cell::RefCell;

use ferrotile::{Result, Stream, Tensor, View, ViewMut};
use rayon::prelude::*;

use crate::Shape;
use crate::answer::{Answer, SAMPLE_COLUMNS, dot, spread_over};
use crate::pool::Pool;

/// Operands start at multiples of this many values, as separate allocations would.
pub(crate) const ALIGNMENT: usize = 256;

/// Enqueues c = a·b.
pub(crate) type Multiply<'a> = dyn Fn(View<'_>, View<'_>, ViewMut<'_>) -> Result<()> + 'a;

pub(crate) struct Operands<'a> {
    pub(crate) stream: &'a Stream,
    sets: Vec<[View<'a>; 2]>,
    output: RefCell<Tensor>,
    /// That of the first set.
    answer: Answer,
}

impl<'a> Operands<'a> {
    /// The values that the pools of A and B must have for `sets` of that shape.
    pub(crate) fn pool_lens(shape: Shape, sets: usize) -> [usize; 2] {
        lengths(shape).map(|len| sets * len)
    }

    /// Works out the answer in up to `sample_rows` rows.
    pub(crate) fn new(
        stream: &'a Stream,
        [left, right]: [&'a Pool; 2],
        shape: Shape,
        sets: usize,
        sample_rows: usize,
    ) -> Result<Self> {
        let Shape { batch, m, n, k, layout } = shape;
        let ([a_room, b_room], [a_len, b_len, _]) = (lengths(shape), shape.elements());
        let sets = (0..sets).map(|set| {
            shape.operands(left.view(set * a_room, &[a_len])?, right.view(set * b_room, &[b_len])?)
        });
        let sets = sets.collect::<Result<Vec<_>>>()?;
        let output =
            Tensor::zeros(stream, &[batch, m, n][usize::from(batch == 1)..], left.dtype())?;

        let (rows, columns) = (spread_over(batch * m, sample_rows), spread_over(n, SAMPLE_COLUMNS));
        let a_row = |&row: &usize| match layout.a_transposed {
            true => left.line(row / m * m * k + row % m, m, k),
            false => left.line(row * k, 1, k),
        };
        let b_column = |matrix: usize, column: usize| match layout.b_transposed {
            true => right.line((matrix * n + column) * k, 1, k),
            false => right.line(matrix * n * k + column, n, k),
        };
        let mut values = Vec::new();
        for rows in rows.chunk_by(|a, b| a / m == b / m) {
            let a_rows: Vec<_> = rows.par_iter().map(a_row).collect();
            let sums = |&column: &usize| -> Vec<_> {
                let b_column = b_column(rows[0] / m, column);
                a_rows.iter().map(|a_row| dot(a_row, &b_column)).collect()
            };
            let by_column: Vec<_> = columns.par_iter().map(sums).collect();
            values.extend((0..rows.len()).flat_map(|row| by_column.iter().map(move |c| c[row])));
        }
        let answer = Answer { rows, columns, values, typical: k as f64 * left.power() };
        Ok(Self { stream, sets, output: output.into(), answer })
    }

    /// The first set's A and B, and C, for `inspect` to look at or to run once.
    pub(crate) fn with<T>(&self, inspect: impl FnOnce(View<'_>, View<'_>, ViewMut<'_>) -> T) -> T {
        inspect(self.sets[0][0], self.sets[0][1], self.output.borrow_mut().view_mut())
    }

    /// Runs `multiply` on a cleared output, and returns ‖result − answer‖ / ‖answer‖.
    pub(crate) fn error_of(&self, multiply: &Multiply<'_>) -> Result<f64> {
        self.output.borrow_mut().zero(self.stream)?;
        self.with(multiply)?;
        self.answer.error_of(self.stream, self.output.borrow().view())
    }

    pub(crate) fn sets(&self) -> usize {
        self.sets.len()
    }

    /// Enqueues `multiply` on the set with that index.
    pub(crate) fn enqueue(&self, multiply: &Multiply<'_>, set: usize) -> Result<()> {
        let [a, b] = self.sets[set];
        multiply(a, b, self.output.borrow_mut().view_mut())
    }
}

fn lengths(shape: Shape) -> [usize; 2] {
    let [a, b, _] = shape.elements();
    [a, b].map(|len| len.next_multiple_of(ALIGNMENT))
}
