//! Kinds of input that have broken other libraries.

use std::collections::BTreeSet;

use ferrotile::ops::{Gemm, Plan, Precision};
use ferrotile::{DType, DeviceKind};

use rayon::prelude::*;

use crate::matrix::Matrix;
use crate::product::Product;
use crate::random::Random;
use crate::suite::{Suite, Target};

/// Checks a product whose every output is known by hand, which also checks the reference.
fn expect(suite: &Suite, product: &Product, expected: &[f32]) {
    let all: Vec<f32> = expected.iter().copied().cycle().take(product.c.values.len()).collect();
    product.compare(&all, &product.reference(Precision::F32)).unwrap();
    suite.check(|precision| Some(natively_stored(product.clone(), precision)));
}

/// Stores the operands in the precision's own type, so that no conversion tidies their layout.
fn natively_stored(product: Product, precision: Precision) -> Product {
    let dtype = precision.storage();
    Product { a: product.a.stored_as(dtype), b: product.b.stored_as(dtype), ..product }
}

pub fn beta_zero_never_reads_c(suite: &Suite) {
    expect(suite, &Product::of_ones(129, 129, 3), &[3.0]);
}

pub fn empty_axes(suite: &Suite) {
    expect(
        suite,
        &Product { c: Matrix::filled(2, 2, 1.0), beta: 2.0, ..Product::of_ones(2, 2, 0) },
        &[2.0],
    );
    // What Linear's backward pass asks on an empty batch: dW, db and dX.
    for (m, n, k) in [(3, 2100, 0), (3, 1, 0), (0, 2100, 3)] {
        expect(suite, &Product::of_ones(m, n, k), &[0.0]);
    }
    let no_matrices = || Matrix::batch([0, 4, 4], |_, _, _| 1.0);
    suite.check_all(&Product::new(no_matrices(), no_matrices()));
    suite.check_all(&Product::of_ones(3, 0, 3));
}

pub fn rows_of_no_multiple_of_16_bytes(suite: &Suite) {
    let counting =
        |rows, columns| Matrix::new(rows, columns, |row, column| (row * columns + column) as f32);
    let expected = [20.0, 23.0, 26.0, 29.0, 56.0, 68.0, 80.0, 92.0];
    expect(suite, &Product::new(counting(2, 3), counting(3, 4)), &expected);
}

pub fn misaligned_bases(suite: &Suite) {
    let side = suite.size(32, 128);
    // All together, then one at a time, since each has a fast path of its own.
    let shifts = [[1; 4], [2; 4], [3; 4], [1, 0, 0, 0], [0, 2, 0, 0], [0, 0, 3, 0], [0, 0, 0, 1]];
    for [a, b, c, bias] in shifts {
        let mut product = Product::of_ones(side, side, side);
        (product.a.offset, product.b.offset, product.c.offset) = (a, b, c);
        product.bias = Some(Matrix::filled(side, side, 1.0).repeated(1).shifted(bias));
        expect(suite, &product, &[side as f32 + 1.0]);
    }
}

pub fn fewer_outputs_than_threads(suite: &Suite) {
    expect(suite, &Product::of_ones(4, 8, 64), &[64.0]);
}

pub fn views(suite: &Suite) {
    let with_strides = |matrix: &Matrix, strides| Matrix { strides, ..matrix.clone() };
    let dense = Product { period: [usize::MAX; 2], ..Product::of_integers(24, 16, 8) };
    let (a, b, c) = (&dense.a, &dense.b, &dense.c);
    let (row, column, outer) = (
        Product::of_integers(1, 16, 8),
        Product::of_integers(24, 1, 8),
        Product::of_integers(24, 16, 1),
    );
    let mut products = vec![
        Product { c: c.clone().laid_out(true, 1), ..dense.clone() },
        Product {
            a: with_strides(a, [0, 40, 2]),
            b: with_strides(b, [0, 3, 32]),
            c: with_strides(c, [0, 64, 2]),
            ..dense.clone()
        },
        Product { a: a.clone().repeated(1), b: b.clone().repeated(2), ..dense.clone() },
        Product { a: a.clone().repeated(2), b: b.clone().repeated(1), ..dense.clone() },
    ];
    // The stride of an axis of size 1 means nothing, whatever it is.
    for any in [0, 1, 7, 1 << 40] {
        products.extend([
            Product {
                a: with_strides(&row.a, [0, any, 1]),
                c: with_strides(&row.c, [0, any, 1]),
                ..row.clone()
            },
            Product {
                b: with_strides(&column.b, [0, 1, any]),
                c: with_strides(&column.c, [0, 1, any]),
                ..column.clone()
            },
            Product {
                a: with_strides(&outer.a, [0, 1, any]),
                b: with_strides(&outer.b, [0, any, 1]),
                ..outer.clone()
            },
        ]);
    }
    for product in products {
        suite.check(|precision| Some(natively_stored(product.clone(), precision)));
    }
    for layout in 0..4 {
        suite
            .check(|precision| Some(Product::of_integers(37, 41, 19).in_layout(precision, layout)));
    }
}

pub fn operands_round_to_nearest(suite: &Suite) {
    for (precision, expected) in [(Precision::F32Split, 1024.75), (Precision::Tf32, 1025.0)] {
        let product = Product::new(Matrix::filled(1, 1, 1024.75), Matrix::filled(1, 1, 1.0));
        product.compare(&[expected], &product.reference(precision)).unwrap();
        suite.check(|wanted| (wanted == precision).then(|| product.clone()));
    }
    // Each operand, in each layout, takes a way of its own to the tensor cores.
    for (layout, [a, b]) in
        (0..4).flat_map(|layout| [(layout, [1024.75, 1.0]), (layout, [1.0, 1024.75])])
    {
        let product = Product::new(Matrix::filled(8, 8, a), Matrix::filled(8, 8, b));
        suite.check_all(&product.in_layout(Precision::F32, layout));
    }
    // Ties go to even, in tf32 and f16 and then in bf16.
    let ties = Matrix::new(8, 8, |row, _| [1024.5, 1025.5, 1028.0, 1036.0][row % 4]);
    suite.check_all(&Product::new(ties, Matrix::filled(8, 8, 1.0)));
}

/// A named kernel's plan that shares k among the most blocks.
fn most_split<'a>(target: &Target, plans: Vec<Plan>) -> Gemm<'a> {
    let plan = plans.into_iter().rev().max_by_key(Plan::splits).filter(|_| target.kernel.is_some());
    plan.map_or(target.gemm(), |plan| target.gemm().plan(plan))
}

pub fn split_k_repeats_bit_for_bit(suite: &Suite) {
    let (k, mut random) = (suite.size(512, 65536), Random::new(0));
    let (a, b) = (random.reals([1, 16, k]), random.reals([1, k, 16]));
    let product = Product { is_exact: false, ..Product::new(a, b) };
    let references: Vec<_> =
        Precision::ALL.par_iter().map(|&p| (p, product.reference(p))).collect();
    // On `sim`, each device has a schedule of its own.
    let devices = [suite.device.clone(), suite.reseeded(1).unwrap()];
    let inputs = devices.each_ref().map(|device| {
        [&product.a, &product.b].map(|matrix| matrix.as_input(&device.stream().unwrap()).unwrap())
    });
    suite.each(|target| {
        let (_, reference) = references.iter().find(|(p, _)| *p == target.precision).unwrap();
        let mut outputs = BTreeSet::new();
        for (device, [a, b]) in devices.iter().zip(&inputs) {
            let stream = device.stream()?;
            let mut c = product.c.as_output(&stream)?;
            let plans = target.gemm().plans(&stream, a.view(), b.view(), c.view())?;
            // A kernel that cannot split has no order to vary, and takes long over this k.
            let runs = if plans.iter().any(|plan| plan.splits() > 1) { 50 } else { 2 };
            let gemm = most_split(target, plans);
            for _ in 0..suite.size(1, runs) {
                gemm.run(&stream, a.view(), b.view(), c.view_mut())?;
                let found = c.read(&stream)?;
                product.compare(&found, reference)?;
                outputs.insert(bytemuck::cast_slice::<_, u32>(&found).to_vec());
            }
        }
        match outputs.len() {
            1 => Ok(()),
            count => Err(format!("the same call gave {count} different results").into()),
        }
    });
}

pub fn split_k_applies_the_epilogue_once(suite: &Suite) {
    let k = suite.size(512, 4096);
    let b = Matrix::new(k, 8, |step, _| if step < k / 2 { -1.0 } else { 2.0 });
    let bias = Some(Matrix::filled(8, 8, 1.0).repeated(1));
    let product = Product { bias, relu: true, ..Product::new(Matrix::filled(8, k, 1.0), b) };
    let reference = product.reference(Precision::F32);
    product.compare(&[(k / 2 + 1) as f32; 64], &reference).unwrap();
    suite.each(|target| {
        let gemm = most_split(target, product.plans(target.gemm(), &target.stream)?);
        product.check(gemm, &target.stream, &reference).map(drop)
    });
}

pub fn alternating_shapes_and_buffers(suite: &Suite) {
    let rounds = if suite.device.kind() == DeviceKind::Sim { 1 } else { suite.size(2, 167) };
    suite.each(|target| {
        // Each round adds a·b twice: once whole, and once as two narrower views of the same memory.
        let products = [(40, 24, 32), (16, 72, 24)].map(|(m, n, k)| Product {
            alpha: 2.0 * rounds as f32,
            beta: 1.0,
            c: Matrix::filled(m, n, 5.0),
            ..Product::of_integers(m, n, k).in_layout(target.precision, 0)
        });
        let stream = &target.stream;
        let mut placed = Vec::new();
        for Product { a, b, c, .. } in &products {
            placed.push((a.as_input(stream)?, b.as_input(stream)?, c.as_output(stream)?));
        }
        for part in (0..3).cycle().take(3 * rounds) {
            for (a, b, c) in &mut placed {
                let k = a.view().shape()[1];
                let steps = [0..k, 0..8, 8..k][part].clone();
                let (a, b) = (a.view().slice(1, steps.clone())?, b.view().slice(0, steps)?);
                target.gemm().beta(1.0).run(stream, a, b, c.view_mut())?;
            }
        }
        products.iter().zip(&placed).try_for_each(|(product, (_, _, c))| {
            product.compare(&c.read(stream)?, &product.reference(target.precision))
        })
    });
}

pub fn extreme_values(suite: &Suite) {
    let (huge, tiny) = (2f32.powi(60), 2f32.powi(-60));
    let subnormal = f32::MIN_POSITIVE / 16.0;
    let pairs = [
        ([huge, tiny], [tiny, huge]),
        ([subnormal, 0.0], [huge * huge, 1.0]),
        ([f32::INFINITY, 1.0], [1.0, 1.0]),
        ([f32::INFINITY, 1.0], [0.0, 1.0]),
        ([1.0, 1.0], [f32::NAN, 1.0]),
    ];
    // Alone, and among the rows and columns of a product that is large enough to be split.
    for (side, k) in [(1, 2), (suite.size(40, 136), suite.size(72, 264))] {
        for (row, column) in pairs {
            let mut product = Product::of_integers(side, side, k);
            // The first row and column of each period.
            let [rows, columns] = product.period.map(|period| (0..side).step_by(period));
            for step in 0..k {
                let [x, y] = [row, column].map(|line| line.get(step).copied().unwrap_or(0.0));
                rows.clone().for_each(|row| product.a.values[row * k + step] = x);
                columns.clone().for_each(|column| product.b.values[step * side + column] = y);
            }
            product.is_exact = side == 1;
            let fits_f16 =
                row.iter().chain(&column).all(|value| !value.is_finite() || value.abs() <= 1.0);

            suite.check(|precision| {
                (fits_f16 || precision.storage() != DType::F16).then(|| product.clone())
            });
        }
    }
}
