//! Seeded searches over shapes, strides, offsets, types and epilogues.

use ferrotile::ops::{Gemm, MatmulKernel, Precision};
use ferrotile::{Card, DType, DeviceKind};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::matrix::Matrix;
use crate::product::Product;
use crate::suite::{Suite, Target, seed};
use crate::{fused, grouped, invariant, quantize, scaled};

pub const FLOATS: [DType; 3] = [DType::F32, DType::BF16, DType::F16];

pub struct Random(ChaCha8Rng);

impl Random {
    pub fn new(case: usize) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed() << 32 ^ case as u64))
    }

    /// Other numbers for each target, where they would not share a reference anyway.
    pub fn of_target(target: &Target, case: usize) -> Self {
        let name = target.name().bytes().chain(target.precision.name().bytes());
        let mut random = Self::new(case);
        random.0.set_stream(name.fold(0, |hash, byte| hash.rotate_left(7) ^ u64::from(byte)));
        random
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A size from 1 to about `most`: often small, and often at or beside the edge of a tile.
    pub fn size(&mut self, most: usize) -> usize {
        let limit = (most >> self.below(4)).max(1);
        let size = 1 + self.below(limit);
        match self.below(4) {
            0 => size.next_multiple_of(8),
            1 => (size.next_power_of_two().min(most) + self.below(3)).max(2) - 1,
            _ => size,
        }
    }

    /// Values in (-1, 1). An odd last bit keeps them off the ties of every narrower type.
    pub fn reals(&mut self, shape: [usize; 3]) -> Matrix {
        Matrix::batch(shape, |_, _, _| {
            let value = 2.0 * self.0.random::<f32>() - 1.0;
            f32::from_bits((value * 0.9).to_bits() | 1)
        })
    }

    pub fn values(&mut self, shape: [usize; 3], are_integers: bool) -> Matrix {
        let mut matrix = self.reals(shape);
        if are_integers {
            matrix.values.iter_mut().for_each(|value| *value = (*value * 4.0).round() + 0.0);
        }
        matrix
    }

    /// Any layout that does not overlap itself. A `tidy` one is aligned as fast paths need.
    pub fn scatter(&mut self, matrix: Matrix, tidy: bool) -> Matrix {
        let align = if tidy { 8 } else { self.pick(&[1, 1, 2, 3, 4, 8]) };
        let mut matrix = matrix.laid_out(self.one_in(2), align);
        matrix.strides[0] += align * self.below(3);
        matrix.offset = if tidy { 8 * self.below(3) } else { self.below(9) };
        if !tidy && self.one_in(6) {
            matrix.strides = matrix.strides.map(|stride| 2 * stride);
        }
        matrix
    }

    /// Like [`Self::scatter`], but each axis may repeat, one time in its `odds`.
    pub fn scatter_input(&mut self, matrix: Matrix, tidy: bool, odds: [usize; 3]) -> Matrix {
        let matrix = self.scatter(matrix, tidy);
        (0..3).fold(
            matrix,
            |matrix, axis| if self.one_in(odds[axis]) { matrix.repeated(axis) } else { matrix },
        )
    }

    /// A product with sides up to `most`. One in five is small with a long k, to be split.
    pub fn product(&mut self, precision: Precision, most: usize, is_exact: bool) -> Product {
        let batch = self.pick(&[1, 1, 1, 2, 3]);
        let most = most / batch;
        let limits = if self.one_in(5) { [40, 40, 6 * most] } else { [most, most, most / 2] };
        let [m, n, k] = limits.map(|limit| self.size(limit));
        let tidy = !self.one_in(3);
        let operand_type = self.pick(&[precision.storage(), precision.storage(), DType::F32]);
        let [a, b] = [[batch, m, k], [batch, k, n]].map(|shape| {
            let matrix = self.values(shape, is_exact).stored_as(operand_type);
            self.scatter_input(matrix, tidy, [4, 24, 24])
        });

        let scales: &[f32] = if is_exact { &[1.0, -2.0, 0.5] } else { &[1.0, -0.7, 1.3] };
        let mut product = Product { is_exact, ..Product::new(a, b) };
        product.plan = (!self.one_in(3)).then(|| self.below(1 << 20));
        let is_plain = self.one_in(3);
        if !is_plain {
            product.alpha = self.pick(scales);
            product.relu = self.one_in(2);
            if self.one_in(2) {
                product.beta = self.pick(scales);
                product.c = self.values([batch, m, n], is_exact);
            }
            let mut extra = |odds| {
                let matrix = self.values([batch, m, n], is_exact).stored_as(self.pick(&FLOATS));
                let matrix = if tidy && !self.one_in(4) {
                    matrix.laid_out(false, 8)
                } else {
                    self.scatter(matrix, tidy)
                };
                let repeats: [usize; 3] = odds;
                let matrix = (0..3).fold(matrix, |m, axis| {
                    if self.below(8) < repeats[axis] { m.repeated(axis) } else { m }
                });
                self.one_in(2).then_some(matrix)
            };
            (product.bias, product.gate) = (extra([6, 6, 1]), extra([0, 0, 0]));
        }
        let output_type = if self.one_in(6) {
            self.pick(&FLOATS)
        } else {
            self.pick(&[DType::F32, precision.storage()])
        };
        let c = product.c.stored_as(output_type);
        product.c =
            if tidy && !self.one_in(4) { c.laid_out(false, 8) } else { self.scatter(c, tidy) };
        product
    }
}

/// Checks random products, half of them exact.
pub fn search(suite: &Suite, cases: std::ops::Range<usize>) {
    let most = suite.size(272, 400);
    // A kernel for tiny products would take a second on each large one.
    let threads = suite.size(100_000, usize::MAX);
    for case in cases {
        suite.check_within(threads, |precision| {
            Some(Random::new(case).product(precision, most, case % 2 == 0))
        });
    }
}

pub fn random_products(suite: &Suite) {
    search(suite, 0..if suite.is_sanitized() { 8 } else { suite.size(24, 48) });
}

pub fn under_other_cards_limits(suite: &Suite) {
    for (index, &card) in Card::ALL.iter().enumerate() {
        let mut limited = suite.limited_to(card);
        let small = Product::of_integers(9, 10, 11);
        limited.check_all(&small);
        // A kernel that the card cannot run must be refused, and never swapped for another.
        let stream = limited.device.stream().unwrap();
        let inputs = small.inputs(&stream).unwrap();
        for kernel in MatmulKernel::all() {
            if suite.device.kind() != DeviceKind::Cpu
                && limited.device.info().can_run(kernel.info()).is_err()
            {
                let gemm = Gemm::new().precision(kernel.precision()).kernel(kernel.name());
                let error = small
                    .run(gemm, &stream, &inputs, &|_| Ok(()))
                    .expect_err(kernel.name())
                    .to_string();
                assert!(error.contains(kernel.name()) && error.contains("it needs"), "{error}");
            }
        }
        assert_eq!(limited.failures(), [""; 0]);

        // What the limits change is dispatch.
        limited.targets.retain(|target| target.kernel.is_none());
        crate::cases::operands_round_to_nearest(&limited);
        crate::cases::extreme_values(&limited);
        let count = suite.size(6, 10);
        search(&limited, 1000 + index * count..1000 + (index + 1) * count);
        limited.finish();
    }
}

/// The products that have simpler routes on cards other than Hopper.
pub fn other_products_under_other_cards_limits(suite: &Suite) {
    let searches =
        [fused::search, scaled::search, quantize::search, grouped::search, invariant::search];
    for (index, &card) in Card::ALL.iter().enumerate() {
        let (limited, count) = (suite.limited_to(card), suite.size(1, 8));
        for search in searches {
            search(&limited, 1000 + index * count..1000 + (index + 1) * count);
        }
        limited.finish();
    }
}

#[cfg(feature = "sim")]
#[test]
#[ignore = "needs a GPU"]
fn sim_and_cuda_agree_bit_for_bit_on_integers() {
    let suite = Suite::open(DeviceKind::Cuda);
    suite.each(|target| {
        // The same number of SMs leads to the same plan, and so to the same signs of zero.
        let twin = ferrotile::Device::options().sim_sm_count(suite.device.info().sm_count);
        let simulated = twin.open("sim")?.stream()?;
        for case in 0..suite.size(1, 4) {
            let product = Random::new(2000 + case).product(target.precision, 200, true);
            let bits = |stream| {
                product
                    .run(target.gemm(), stream, &product.inputs(stream)?, &|_| Ok(()))
                    .map(|c| c.into_iter().map(f32::to_bits))
            };
            if let Some(index) =
                bits(&target.stream)?.zip(bits(&simulated)?).position(|(a, b)| a != b)
            {
                return Err(format!("element {index} differs in {product:?}").into());
            }
        }
        Ok(())
    });
    suite.finish();
}
