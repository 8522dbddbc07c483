//! Activations and residuals, in the product's kernel and in a pass of their own.

use std::ops::Range;

use ferrotile::ops::{Activation, Precision};
use ferrotile::{Arch, DType, Stream, Tensor};
use ferrotile_kernels::gemm::fused::hopper::KERNELS;

use crate::layer::{Layer, activated, activations, curve, width};
use crate::matrix::{Matrix, rounding_error};
use crate::product::Product;
use crate::random::{FLOATS, Random};
use crate::reference::Reference;
use crate::suite::{Outcome, Suite, Target, in_case};

/// Which of the kernels that can fuse a layer the target names, if any.
fn twin_of(target: &Target) -> Option<usize> {
    let mut named = KERNELS.iter().enumerate().filter(|(_, twins)| twins.of == target.name());
    let place = [Precision::Bf16, Precision::F16].iter().position(|&p| p == target.precision)?;
    named.nth(place).map(|(index, _)| index)
}

/// A layer of integers, laid out as the fused kernels need if n is a multiple of 8. The bits of
/// `variant` make B k-major, and add a bias, a residual and the kept value.
pub fn tidy_layer(
    [m, n, k]: [usize; 3],
    precision: Precision,
    activation: Option<Activation>,
    variant: usize,
) -> Layer {
    let (sums, dtype) = (width(activation, n), precision.storage());
    let product = Product::of_integers(m, sums, k).in_layout(precision, 2 * (variant & 1));
    let mut layer = Layer::new(product, activation, dtype);
    if variant & 2 != 0 {
        let mut random = Random::new(variant);
        layer.product.bias = Some(random.values([1, m, sums], true).stored_as(dtype).repeated(1));
        layer.residual = Some(random.reals([1, m, n]).stored_as(dtype));
        layer.keeps = true;
    }
    layer
}

pub fn fused_kernels(suite: &Suite) {
    suite.each(|target| {
        let Some(twin) = twin_of(target).filter(|_| !suite.is_cpu()) else { return Ok(()) };
        let check = |size, activation, variant| -> Outcome {
            let layer = tidy_layer(size, target.precision, activation, variant);
            let written = layer.check(target.gemm(), &target.stream, target.precision)?;
            written.plan.map(drop).ok_or_else(|| format!("{layer:?} was not fused").into())
        };
        for (index, activation) in activations().into_iter().enumerate() {
            // Where all is slow, the kernels share out the activations that have no kernel of their own.
            let has_turn = activation == Some(Activation::SwiGlu) || index % KERNELS.len() == twin;
            for variant in 0..suite.size(usize::from(has_turn), 4) {
                check([136, 264, 72], activation, (variant + index + twin / 2 + 1) % 4)?;
            }
        }
        // This gives a real card's blocks several tiles each.
        let large = [Activation::SwiGlu, Activation::GeluTanh].into_iter().take(suite.size(0, 2));
        large.map(Some).try_for_each(|activation| check([2200, 2056, 72], activation, 3))
    });
}

pub fn fused_kernels_in_every_cluster(suite: &Suite) {
    let device = suite.with_sm_count(4).unwrap();
    suite.each(|target| {
        let Some(twin) = twin_of(target).filter(|_| !suite.is_cpu()) else { return Ok(()) };
        let (stream, precision) = (device.stream()?, target.precision);
        for (index, cluster) in ["2x1", "1x2", "2x2", "4x1", "1x4"].into_iter().enumerate() {
            let small = if cluster == "1x4" { [8, 392, 72] } else { [200, 136, 72] };
            let size = if suite.is_fast() { [392, 776, 72] } else { small };
            for turn in 0..suite.size(usize::from(twin == [0, 2, 3, 2, 1][index]), 4) {
                let activation = [Activation::SwiGlu, Activation::GeluTanh][turn / 2];
                let layer = tidy_layer(size, precision, Some(activation), 2 + (turn + index) % 2);
                let plans = layer.product.plans(target.gemm(), &stream)?;
                let plan = plans.into_iter().find(|plan| plan.to_string().ends_with(cluster));
                let plan = plan.ok_or_else(|| format!("no plan has clusters of {cluster}"))?;
                layer.check(target.gemm().plan(plan), &stream, precision)?;
            }
        }
        Ok(())
    });
}

pub fn layers_with_empty_axes(suite: &Suite) {
    suite.each_default(|target| {
        for activation in [Some(Activation::Gelu), Some(Activation::SwiGlu), None] {
            for size in [[3, 8, 0], [0, 8, 8], [4, 0, 8], [1, 1, 1]] {
                let layer = tidy_layer(size, target.precision, activation, 2);
                layer.check(target.gemm(), &target.stream, target.precision)?;
            }
        }
        Ok(())
    });
}

/// A layer with sides up to `most`. Two in three have outputs that the fused kernels can write.
fn random_layer(random: &mut Random, precision: Precision, most: usize, is_exact: bool) -> Layer {
    let (activation, tidy) = (random.pick(&activations()), !random.one_in(3));
    let [m, n, k] = [most, most, most / 2].map(|limit| random.size(limit));
    let n = if tidy { n.next_multiple_of(8) } else { n };
    let sums = width(activation, n);
    let [a, b] = [[1, m, k], [1, k, sums]].map(|shape| {
        let (matrix, tidy) = (random.values(shape, is_exact), random.one_in(2));
        random.scatter_input(matrix.stored_as(precision.storage()), tidy, [1, 24, 24])
    });
    let product = Product { is_exact, ..Product::new(a, b) };
    let mut layer = Layer::new(product, activation, precision.storage());
    let [bias, residual] = [[1, m, sums], [1, m, n]].map(|shape| random.values(shape, is_exact));

    let mut place = |matrix: Matrix| match tidy {
        true => {
            let padded = matrix.laid_out(false, random.pick(&[8, 24]));
            padded.stored_as(precision.storage()).shifted(8 * random.below(3))
        }
        false => {
            let dtype = random.pick(&FLOATS);
            random.scatter(matrix.stored_as(dtype), false)
        }
    };
    let (bias, residual) = (place(bias), place(residual));
    (layer.c, layer.product.c) = (place(layer.c), place(layer.product.c));
    let bias = if tidy || !random.one_in(4) { bias.repeated(1) } else { bias };
    let residual = if random.one_in(8) { residual.repeated(1 + random.below(2)) } else { residual };
    layer.product.bias = random.one_in(2).then_some(bias);
    Layer { residual: random.one_in(2).then_some(residual), keeps: random.one_in(2), ..layer }
}

/// Checks random layers, half of them with exact sums.
pub fn search(suite: &Suite, cases: Range<usize>) {
    suite.each(|target| {
        // Any other named kernel only computes a plain product for the pass.
        if target.kernel.is_some() && twin_of(target).is_none() {
            return Ok(());
        }
        cases.clone().try_for_each(|case| {
            let mut random = Random::of_target(target, case);
            let most = suite.size(160, 600);
            let layer = random_layer(&mut random, target.precision, most, case % 2 == 0);
            layer.check(target.gemm(), &target.stream, target.precision).map(drop)
        })
    });
}

pub fn random_layers(suite: &Suite) {
    search(suite, 0..suite.size(8, 60));
}

/// The gradient of the value `before` the activation, from central differences.
fn differences(activation: Activation, before: &Matrix, dy: &Matrix, dtype: DType) -> Reference {
    const STEP: f64 = 1e-6;
    let (sums, n, of) = (before.shape[2], dy.shape[2], |x| curve(Some(activation), x));
    let expected = |index: usize| {
        let (row, column) = (index / sums, index % sums);
        let at = |column| f64::from(before.at(0, row, column));
        let slope = |x: f64| (of(x + STEP) - of(x - STEP)) / (2.0 * STEP);
        let factor = match activation {
            Activation::SwiGlu if column < n => slope(at(column)) * at(column + n),
            Activation::SwiGlu => of(at(column - n)),
            _ => slope(at(column)),
        };
        let value = factor * f64::from(dy.at(0, row, column % n));
        (value, 1e-5 + rounding_error(dtype, value.abs() + 1e-5))
    };
    Reference((0..before.values.len()).map(expected).collect())
}

pub fn random_activations_and_gradients(suite: &Suite) {
    suite.each_type(|target, dtype| {
        let stream = &target.stream;
        for (case, &activation) in
            Activation::ALL.iter().cycle().take(suite.size(10, 50)).enumerate()
        {
            let mut random = Random::of_target(target, case);
            let (m, n, tidy) = (random.size(40), random.size(70), random.one_in(2));
            let sums = width(Some(activation), n);
            // Differences need to stay clear of ReLU's corner.
            let mut before = random.reals([1, m, sums]);
            before.values.iter_mut().for_each(|x| *x = 4.0 * *x + 0.01f32.copysign(*x));
            let dy = random.reals([1, m, n]).stored_as(random.pick(&FLOATS));
            let [before, dy] = [before.stored_as(dtype), dy]
                .map(|input| random.scatter_input(input, tidy, [1, 12, 12]));
            let dx = random.scatter(Matrix::filled(m, sums, f32::NAN).stored_as(dtype), tidy);
            let y = random.scatter(dy.unwritten(), tidy);
            in_case(&(activation, &before, &y, &dy, &dx), || {
                let inputs = (before.as_input(stream)?, dy.as_input(stream)?);
                let mut output = y.as_output(stream)?;
                activation.apply(stream, inputs.0.view(), output.view_mut())?;
                let sums: Vec<_> = before.values.iter().map(|&x| (x.into(), 0.0)).collect();
                let reference = activated(Some(activation), &sums, None, &y);
                reference.compare("y", y.shape, &output.read(stream)?)?;

                let mut output = dx.as_output(stream)?;
                activation.gradient(stream, inputs.0.view(), inputs.1.view(), output.view_mut())?;
                let reference = differences(activation, &before, &dy, dtype);
                reference.compare("dx", dx.shape, &output.read(stream)?)
            })?;
        }
        Ok(())
    });
}

/// The gradient of dense 16-bit matrices, and the sums of its columns from the same pass.
pub fn gradient_with_sums(
    stream: &Stream,
    activation: Activation,
    [m, n]: [usize; 2],
    dtype: DType,
) -> Outcome {
    let (mut random, columns) = (Random::new(m), width(Some(activation), n));
    let mut before = random.reals([1, m, columns]);
    before.values.iter_mut().for_each(|x| *x = 4.0 * *x + 0.01f32.copysign(*x));
    let [before, dy] =
        [before, random.reals([1, m, n])].map(|input| input.stored_as(dtype).laid_out(false, 8));
    let dx = before.unwritten();
    let (inputs, mut output) =
        ([before.as_input(stream)?, dy.as_input(stream)?], dx.as_output(stream)?);
    let (inputs, mut sums) =
        (inputs.each_ref().map(|x| x.view()), Tensor::zeros(stream, &[columns], DType::F32)?);
    let has_summed =
        activation.gradient_with_sums(stream, inputs, output.view_mut(), Some(sums.view_mut()))?;

    let reference = differences(activation, &before, &dy, dtype);
    reference.compare("dx", dx.shape, &output.read(stream)?)?;
    assert_eq!(has_summed, stream.device().info().supports(Arch::Sm90a));
    if !has_summed {
        return Ok(());
    }
    let total = |column: usize| {
        let terms = reference.0[column..].iter().step_by(columns);
        (terms.map(|(value, _)| value).sum(), 1e-5 * m as f64)
    };
    Reference((0..columns).map(total).collect()).compare(
        "sums",
        [1, 1, columns],
        &sums.to_vec(stream)?,
    )
}

pub fn aligned_gradients_with_their_sums(suite: &Suite) {
    suite.each_type(|target, dtype| {
        let cases = Activation::ALL.iter().zip([[1, 8], [33, 264], [5, 40], [70, 16], [35, 272]]);
        cases.filter(|_| dtype != DType::F32).try_for_each(|(&activation, size)| {
            in_case(&(activation, size), || {
                gradient_with_sums(&target.stream, activation, size, dtype)
            })
        })
    });
}
