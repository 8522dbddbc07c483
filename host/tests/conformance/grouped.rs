//! Grouped products and their weights' gradient, each group against the plain product's reference.

use std::ops::Range;

use ferrotile::ops::{Precision, Threshold, grouped_matmul, grouped_weight_gradient};
use ferrotile::{DType, Stream, Tensor};

use crate::matrix::Matrix;
use crate::product::Product;
use crate::random::Random;
use crate::reference::Reference;
use crate::suite::{Outcome, Suite, in_case};

/// `y = x · weights`, group by group. For the gradient, `y` is read and `weights` is written.
#[derive(Debug)]
pub struct Grouped {
    x: Matrix,
    weights: Matrix,
    y: Matrix,
    ends: Vec<u32>,
    /// How far apart the ends are stored.
    ends_stride: usize,
    is_exact: bool,
}

impl Grouped {
    fn new(
        random: &mut Random,
        [m, n, k]: [usize; 3],
        ends: &[u32],
        dtype: DType,
        is_exact: bool,
    ) -> Self {
        let [x, weights, y] = [[1, m, k], [ends.len(), k, n], [1, m, n]]
            .map(|shape| random.values(shape, is_exact).stored_as(dtype));
        Self { x, weights, y, ends: ends.into(), ends_stride: 1, is_exact }
    }

    /// Dense integers. The weights of a Linear layer are `k_major`.
    pub fn of_integers(size: [usize; 3], ends: &[u32], dtype: DType, k_major: bool) -> Self {
        let call = Self::new(&mut Random::new(size[0]), size, ends, dtype, true);
        Self { weights: call.weights.laid_out(k_major, 1), ..call }
    }

    /// The rows of each group.
    fn groups(&self) -> Vec<Range<usize>> {
        let next = |start: &mut usize, &end: &u32| {
            let end = usize::try_from(end as i32).unwrap_or(0).clamp(*start, self.x.shape[1]);
            Some(std::mem::replace(start, end)..end)
        };
        self.ends.iter().scan(0, next).collect()
    }

    fn reference_of(&self, a: Matrix, b: Matrix) -> Vec<(f64, f64)> {
        let product = Product { is_exact: self.is_exact, ..Product::new(a, b) };
        // The operands are rounded already.
        Product { c: product.c.stored_as(self.x.dtype), ..product }.reference(Precision::F32).0
    }

    fn ends_on(&self, stream: &Stream) -> Outcome<Tensor> {
        // Whatever lies between the ends would give a group all the rows.
        let mut spread = vec![i32::MAX as u32; self.ends.len() * self.ends_stride];
        spread
            .iter_mut()
            .step_by(self.ends_stride)
            .zip(&self.ends)
            .for_each(|(to, end)| *to = *end);
        Ok(Tensor::from_slice(stream, &[spread.len()], &spread)?)
    }

    pub fn check_product(&self, stream: &Stream) -> Outcome {
        let [_, k, n] = self.weights.shape;
        let of_group = |(group, rows): (usize, Range<usize>)| {
            let x = Matrix::new(rows.len(), k, |row, step| self.x.at(0, rows.start + row, step));
            self.reference_of(x, Matrix::new(k, n, |step, at| self.weights.at(group, step, at)))
        };
        let mut expected: Vec<_> =
            self.groups().into_iter().enumerate().flat_map(of_group).collect();
        expected.resize(self.y.values.len(), (0.0, 0.0));
        in_case(self, || {
            let (x, weights) = (self.x.as_input(stream)?, self.weights.as_input(stream)?);
            let (ends, unwritten) = (self.ends_on(stream)?, self.y.unwritten());
            let ends = ends.view().strided(0, &[self.ends.len()], &[self.ends_stride])?;
            let mut y = unwritten.as_output(stream)?;
            grouped_matmul(stream, x.view(), weights.stack(), ends, y.view_mut())?;
            Reference(expected).compare("y", self.y.shape, &y.read(stream)?)
        })
    }

    pub fn check_gradient(&self, stream: &Stream) -> Outcome {
        let [_, k, n] = self.weights.shape;
        let of_group = |rows: Range<usize>| {
            let x = Matrix::new(k, rows.len(), |step, row| self.x.at(0, rows.start + row, step));
            let dy = Matrix::new(rows.len(), n, |row, at| self.y.at(0, rows.start + row, at));
            self.reference_of(x, dy)
        };
        let expected = Reference(self.groups().into_iter().flat_map(of_group).collect());
        in_case(self, || {
            let (x, dy) = (self.x.as_input(stream)?, self.y.as_input(stream)?);
            let (ends, unwritten) = (self.ends_on(stream)?, self.weights.unwritten());
            let ends = ends.view().strided(0, &[self.ends.len()], &[self.ends_stride])?;
            let mut gradient = unwritten.as_output(stream)?;
            grouped_weight_gradient(stream, x.view(), dy.view(), ends, gradient.stack_mut())?;
            expected.compare("the gradient", self.weights.shape, &gradient.read(stream)?)
        })
    }

    pub fn check(&self, stream: &Stream) -> Outcome {
        self.check_product(stream)?;
        self.check_gradient(stream)
    }
}

/// Runs `work` with dispatch at its most ready to take large tiles.
pub fn in_large_tiles<R>(work: impl FnOnce() -> R) -> R {
    Threshold::GroupRows.trying(0, || Threshold::GroupTiles.trying(0, work))
}

pub fn large_tiles_stop_at_each_end(suite: &Suite) {
    suite.each_type(|target, dtype| {
        let (stream, k_major, ends) =
            (&target.stream, dtype == DType::BF16, [0, 150, 150, 171, 299]);
        // In pairs, with a group that is taller than a band, and alone.
        let cases: &[(_, &[u32])] = match dtype {
            DType::BF16 => &[([310, 264, 72], &ends), ([2230, 264, 8], &[5, 2230])],
            DType::F16 => &[([310, 136, 136], &ends)],
            _ => &[([150, 132, 12], &[3, 3, 140, 149])],
        };
        for &(size, ends) in cases {
            let call = Grouped::of_integers(size, ends, dtype, k_major);
            in_large_tiles(|| call.check_product(stream))?;
        }
        Grouped::of_integers([310, 136, 16], &ends, dtype, !k_major).check_gradient(stream)?;
        if suite.is_fast() {
            let ends = [0, 700, 701, 3000, 3000, 3333, 4090];
            in_large_tiles(|| {
                Grouped::of_integers([4100, 1408, 24], &ends, dtype, k_major).check(stream)
            })?;
            Grouped::of_integers([4100, 136, 328], &ends, dtype, !k_major).check(stream)?;
        }
        Ok(())
    });
}

pub fn small_tiles_walk_many_groups(suite: &Suite) {
    // The second 32 groups are all empty, and the rest is alone in its 32.
    let ends: Vec<u32> =
        (0..96).map(|g| if g < 70 { g.min(30) / 8 * 3 } else { g / 8 * 9 }).collect();
    suite.each_type(|target, dtype| match dtype {
        DType::BF16 => {
            Grouped::of_integers([110, 136, 72], &ends, dtype, true).check_product(&target.stream)
        }
        DType::F16 => Grouped::of_integers([110, 8, 8], &ends, dtype, false).check(&target.stream),
        _ => Grouped::of_integers([110, 8, 8], &ends, dtype, false).check_product(&target.stream),
    });
}

pub fn wild_ends_stay_inside(suite: &Suite) {
    suite.each_type(|target, dtype| {
        let wild = [[30, 10, u32::MAX, 35], [1 << 31, 7, i32::MAX as u32, 3], [0; 4]];
        let call = |ends| Grouped::of_integers([40, 8, 8], ends, dtype, dtype == DType::BF16);
        wild.iter().try_for_each(|ends| call(ends).check(&target.stream))
    });
}

pub fn groups_with_empty_axes(suite: &Suite) {
    suite.each_type(|target, dtype| {
        for size in [[0, 8, 8], [8, 0, 8], [8, 8, 0], [1, 1, 1]] {
            Grouped::of_integers(size, &[2, 8], dtype, false).check(&target.stream)?;
        }
        Grouped::of_integers([8, 8, 8], &[], dtype, false).check(&target.stream)
    });
}

/// A call with sides up to `most`. Some groups are empty, and one call in four has a wild end.
fn random_call(random: &mut Random, dtype: DType, most: usize, is_exact: bool) -> Grouped {
    let ([m, n, k], tidy) =
        ([2 * most, most, most].map(|limit| random.size(limit)), !random.one_in(3));
    let n = if tidy { n.next_multiple_of(8) } else { n };
    let mut ends: Vec<_> =
        (0..random.size(most / 16)).map(|_| random.below(m + 1) as u32).collect();
    ends.sort_unstable();
    let spoiled = random.below(4 * ends.len());
    if let Some(end) = ends.get_mut(spoiled) {
        *end = random.pick(&[0, m as u32 + 1, i32::MAX as u32, u32::MAX]);
    }
    let call = Grouped::new(random, [m, n, k], &ends, dtype, is_exact);
    Grouped {
        x: random.scatter_input(call.x, tidy, [1, 24, 24]),
        weights: random.scatter(call.weights, tidy),
        y: if tidy { call.y.laid_out(false, 24) } else { random.scatter(call.y, false) },
        ends_stride: random.pick(&[1, 1, 3]),
        ..call
    }
}

/// Checks random calls, half of them exact.
pub fn search(suite: &Suite, cases: Range<usize>) {
    suite.each_type(|target, dtype| {
        cases.clone().try_for_each(|case| {
            let (mut random, most) = (Random::of_target(target, case), suite.size(144, 400));
            let call = random_call(&mut random, dtype, most, case % 2 == 0);
            let check = || call.check(&target.stream);
            if case % 4 < 2 { in_large_tiles(check) } else { check() }
        })
    });
}

pub fn random_groups(suite: &Suite) {
    search(suite, 0..suite.size(6, 60));
}
