//! A sample of a result in f64, which every contender is checked against.

use ferrotile::{DType, Result, Stream, View, bf16, f16};
use rayon::prelude::*;

/// The answer is worked out where some rows cross this many columns.
pub(crate) const SAMPLE_COLUMNS: usize = 256;
/// As many rows as that takes, unless the check must be quick.
pub(crate) const SAMPLE_ROWS: usize = 32;

pub(crate) struct Answer {
    /// Rows count on through the matrices of a batch.
    pub(crate) rows: Vec<usize>,
    pub(crate) columns: Vec<usize>,
    /// At `rows` × `columns`.
    pub(crate) values: Vec<f64>,
    /// The mean square that the values should have.
    pub(crate) typical: f64,
}

impl Answer {
    /// Samples a matrix of that size, whose elements are `value(row, column)`.
    pub(crate) fn of(
        [rows, columns]: [usize; 2],
        typical: f64,
        value: impl Fn(usize, usize) -> f64 + Sync,
    ) -> Self {
        let (rows, columns) =
            (spread_over(rows, SAMPLE_ROWS), spread_over(columns, SAMPLE_COLUMNS));
        let at = |index: usize| value(rows[index / columns.len()], columns[index % columns.len()]);
        let values = (0..rows.len() * columns.len()).into_par_iter().map(at).collect();
        Self { rows, columns, values, typical }
    }

    /// ‖result − answer‖ / ‖answer‖, for a dense result.
    pub(crate) fn error_of(&self, stream: &Stream, result: View<'_>) -> Result<f64> {
        let width = result.shape().last().copied().unwrap_or(1);
        let result = result.reshape(&[result.len() / width, width])?;
        let row = |&row: &usize| pick(stream, result.slice(0, row..row + 1)?, &self.columns);
        Ok(self.distance(&self.rows.iter().map(row).collect::<Result<Vec<_>>>()?.concat()))
    }

    /// The same, for a result that is sampled already.
    pub(crate) fn distance(&self, found: &[f64]) -> f64 {
        // A handful of sums may all happen to cancel, which says nothing about the kernel.
        let least = self.values.len() as f64 * self.typical / 2.0;
        floored_distance(found, &self.values, least)
    }
}

pub(crate) fn dot(x: &[f64], y: &[f64]) -> f64 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

/// Up to `count` indices below `len`, evenly spaced from the first to the last.
pub(crate) fn spread_over(len: usize, count: usize) -> Vec<usize> {
    let count = count.min(len);
    (0..count).map(|index| index * (len - 1) / (count - 1).max(1)).collect()
}

pub(crate) fn pick(stream: &Stream, row: View<'_>, columns: &[usize]) -> Result<Vec<f64>> {
    fn at<T: Copy + Into<f64>>(values: &[T], columns: &[usize]) -> Vec<f64> {
        columns.iter().map(|&column| values[column].into()).collect()
    }
    Ok(match row.dtype() {
        DType::BF16 => at(&row.to_vec::<bf16>(stream)?, columns),
        DType::F16 => at(&row.to_vec::<f16>(stream)?, columns),
        _ => at(&row.to_vec::<f32>(stream)?, columns),
    })
}

/// ‖found − answer‖ / ‖answer‖.
pub(crate) fn distance(found: &[f64], answer: &[f64]) -> f64 {
    floored_distance(found, answer, f64::MIN_POSITIVE)
}

/// The same, with ‖answer‖² taken as at least `least`.
fn floored_distance(found: &[f64], answer: &[f64], least: f64) -> f64 {
    let difference: f64 = found.iter().zip(answer).map(|(x, y)| (x - y).powi(2)).sum();
    (difference / dot(answer, answer).max(least)).sqrt()
}
