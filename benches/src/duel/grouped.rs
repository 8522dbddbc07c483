//! A grouped product, against a product for each group, whose ends the host must then know.

use std::ops::Range;

use ferrotile::ops::{grouped_matmul, grouped_weight_gradient, matmul};
use ferrotile::{Error, Result, Tensor, View, ViewMut};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::ring::{Operand, Ring};
use super::{Contender, Operator, Task};
use crate::answer::{Answer, dot};
use crate::{Bench, Pass};

/// Deals the rows out as a router would: one group may get six times as many as another.
fn deal(rows: usize, groups: usize) -> Vec<Range<usize>> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let shares: Vec<usize> = (0..groups).map(|_| rng.random_range(20..=120)).collect();
    let (total, mut dealt) = (shares.iter().sum::<usize>(), 0);
    let next = |share: usize| {
        dealt += share;
        rows * (dealt - share) / total..rows * dealt / total
    };
    shares.into_iter().map(next).collect()
}

/// The input times the weights' transposes, or else the output's gradient times the weights.
#[derive(Clone, Copy)]
struct Product<'a> {
    ring: Ring<'a>,
    input: Operand<'a>,
    weights: Operand<'a>,
    /// The groups, n and k.
    stored: [usize; 3],
    is_forward: bool,
    /// That of the result.
    size: [usize; 2],
}

impl<'a> Product<'a> {
    fn weights(self, set: usize) -> Result<View<'a>> {
        let stored = self.weights.view(set)?.reshape(&self.stored)?;
        Ok(if self.is_forward { stored.t() } else { stored })
    }

    fn run(self, ends: &Tensor, set: usize, y: ViewMut<'_>) -> Result<()> {
        grouped_matmul(self.ring.stream, self.input.view(set)?, self.weights(set)?, ends.view(), y)
    }

    fn run_each(self, groups: &[Range<usize>], set: usize, mut y: ViewMut<'_>) -> Result<()> {
        let (input, weights) = (self.input.view(set)?, self.weights(set)?);
        for (group, rows) in groups.iter().enumerate() {
            let weight = weights.slice(0, group..group + 1)?.reshape(&weights.shape()[1..])?;
            let y = y.reborrow().slice(0, rows.clone())?;
            matmul(self.ring.stream, input.slice(0, rows.clone())?, weight, y)?;
        }
        Ok(())
    }
}

impl Bench<'_> {
    pub(super) fn grouped(
        &mut self,
        task: Task,
        count: usize,
        pass: Pass,
    ) -> Result<[Contender; 2]> {
        let (groups, ends) = &self.groups(task, count)?;
        if pass == Pass::WeightGradient {
            return self.grouped_gradient(task, groups, ends);
        }
        let (product @ Product { ring, size, .. }, answer) =
            self.grouped_product(task, groups, pass)?;
        let ours = ring.enter_product(&size, &answer, move |set, y| product.run(ends, set, y))?;
        let looped =
            ring.enter_product(&size, &answer, move |set, y| product.run_each(groups, set, y))?;
        ring.race([ours, looped])
    }

    /// Gives the microseconds of a grouped product or its input's gradient, after checking it.
    pub(crate) fn grouped_timer(
        &mut self,
        task: Task,
        expected_seconds: f64,
    ) -> Result<impl Fn() -> Result<f64>> {
        let Operator::Grouped { groups, pass: pass @ (Pass::Forward | Pass::InputGradient) } =
            task.operator
        else {
            return Err(Error::argument("bench", format!("{task} has no groups of rows")));
        };
        let (groups, ends) = self.groups(task, groups)?;
        let (product @ Product { ring, size, .. }, answer) =
            self.grouped_product(task, &groups, pass)?;
        Ok(move || {
            let call = |set, y: ViewMut<'_>| product.run(&ends, set, y);
            Ok(ring.measure_briefly(&size, &answer, expected_seconds, call)?.timing.us)
        })
    }

    /// The rows of each group, and their ends on the device.
    fn groups(&self, task: Task, count: usize) -> Result<(Vec<Range<usize>>, Tensor)> {
        let groups = deal(task.sizes[0], count);
        let ends: Vec<_> = groups.iter().map(|rows| rows.end as u32).collect();
        Ok((groups, Tensor::from_slice(self.stream, &[count], &ends)?))
    }

    fn grouped_product(
        &mut self,
        task: Task,
        groups: &[Range<usize>],
        pass: Pass,
    ) -> Result<(Product<'_>, Answer)> {
        let ([m, n, k], is_forward) = (task.sizes, pass == Pass::Forward);
        let (terms, width) = if is_forward { (k, n) } else { (n, k) };
        let (ring, [input, w]) = self.ring(task, [[m, terms], [groups.len() * n, k]])?;
        let answer = Answer::of([m, width], terms as f64, |row, column| {
            let top = n * groups.partition_point(|rows| rows.end <= row);
            let line =
                if is_forward { w.row(top + column) } else { w.column(column, top..top + n) };
            dot(&input.row(row), &line)
        });
        let (stored, size) = ([groups.len(), n, k], [m, width]);
        Ok((Product { ring, input, weights: w, stored, is_forward, size }, answer))
    }

    /// Into the weights' own layout.
    fn grouped_gradient(
        &mut self,
        task: Task,
        groups: &[Range<usize>],
        ends: &Tensor,
    ) -> Result<[Contender; 2]> {
        let ([m, n, k], count) = (task.sizes, groups.len());
        let (ring, [x, dy]) = self.ring(task, [[m, k], [m, n]])?;
        let answer = Answer::of([count * n, k], m as f64 / count as f64, |row, column| {
            let rows = &groups[row / n];
            dot(&dy.column(row % n, rows.clone()), &x.column(column, rows.clone()))
        });
        let stream = ring.stream;
        let ours = ring.enter_product(&[count, n, k], &answer, move |set, dw| {
            grouped_weight_gradient(stream, x.view(set)?, dy.view(set)?, ends.view(), dw.t())
        })?;
        let looped = ring.enter_product(&[count * n, k], &answer, move |set, mut dw| {
            for (group, rows) in groups.iter().enumerate() {
                let [x, dy] = [x, dy].map(|all| all.view(set)?.slice(0, rows.clone()));
                matmul(stream, dy?.t(), x?, dw.reborrow().slice(0, group * n..(group + 1) * n)?)?;
            }
            Ok(())
        })?;
        ring.race([ours, looped])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_dealt_once_and_unevenly() {
        let groups = deal(1000, 8);
        assert!(groups.iter().cloned().flatten().eq(0..1000));
        assert!(
            groups.iter().any(|rows| rows.len() > 2 * groups.iter().map(Range::len).min().unwrap())
        );
    }
}
