//! The kernels with a block for each tile.

use std::collections::BTreeSet;

use ferrotile::ops::Gemm;
use ferrotile::{DType, Precision, Stream, Tensor};

use crate::plans::check_plans;
use crate::{is_fast, kernels_of, on_sim_and_cuda, tensor, values, with_sms};

on_sim_and_cuda!(
    every_plan_is_exact,
    each_matrix_of_a_batch_has_its_own_bias,
    dispatch_takes_them_for_a_small_product,
    an_output_that_they_cannot_write_takes_a_second_launch,
);

fn every_plan_is_exact(stream: &Stream) {
    // The simulator and the sanitizer take the first plan of each kind, and of each tile each way round.
    let (is_fast, stream, mut seen) = (is_fast(stream), with_sms(stream, 132), BTreeSet::new());
    for (shape, layout, arithmetic) in [
        ([200, 104, 72], [true, false], (Precision::Bf16, DType::BF16)),
        ([72, 56, 488], [false, true], (Precision::F16, DType::F16)),
        ([264, 296, 136], [false, false], (Precision::Bf16, DType::F32)),
        ([199, 100, 40], [false, true], (Precision::Tf32, DType::F32)),
        ([72, 36, 232], [true, false], (Precision::Tf32, DType::F32)),
    ] {
        check_plans(&stream, shape, layout, arithmetic, |text| {
            let Some(text) = text.strip_prefix("wave-") else { return false };
            let (tile, kind) = text.split_once(' ').unwrap_or((text, ""));
            let is_new = match kind {
                "" | "swapped" => seen.insert(format!("{tile} {kind} {}", arithmetic.1)),
                _ => seen.insert(kind.split(" repack").next().unwrap().to_owned()),
            };
            is_new || is_fast
        });
    }
    for part in
        ["256x160 swapped", "4x2", "2x4", "k 3 in cluster", "k 8 in cluster", "2x2 split-k 2"]
    {
        assert!(seen.iter().any(|kind| kind.contains(part)), "no plan with {part}");
    }
}

fn each_matrix_of_a_batch_has_its_own_bias(stream: &Stream) {
    let (stream, [batch, m, n, k]) = (with_sms(stream, 132), [3, 8, 24, 136]);
    let of_matrix = |len: usize| (0..batch * len).map(|i| (1 + i / len) as f32).collect::<Vec<_>>();
    let a = tensor(&stream, &[batch, m, k], &of_matrix(m * k), DType::BF16);
    let b = tensor(&stream, &[k, n], &vec![1.0; k * n], DType::BF16);
    let biases: Vec<_> = (0..batch * n).map(|i| i as f32).collect();
    let bias = tensor(&stream, &[batch, 1, n], &biases, DType::F16);
    let expected: Vec<_> = (0..batch * m * n)
        .map(|i| ((1 + i / (m * n)) * k / 2 + i / (m * n) * n + i % n) as f32)
        .collect();
    let gemm = Gemm::new().kernel("wave-64x16").alpha(0.5).bias(bias.view());
    let zeros = || Tensor::zeros(&stream, &[batch, m, n], DType::F32).unwrap();
    let plans = gemm.plans(&stream, a.view(), b.view(), zeros().view()).unwrap();
    assert!(plans.iter().any(|plan| plan.splits() > 1));
    for plan in plans {
        let mut c = zeros();
        gemm.plan(plan).run(&stream, a.view(), b.view(), c.view_mut()).unwrap();
        assert_eq!(values(&stream, &c), expected, "{plan}");
    }
}

fn dispatch_takes_them_for_a_small_product(stream: &Stream) {
    let stream = with_sms(stream, 132);
    let [a, b, c] = [[1200, 512], [512, 904], [1200, 904]]
        .map(|shape| Tensor::zeros(&stream, &shape, DType::BF16).unwrap());
    let is_wave = |gemm: Gemm| {
        let plan = gemm.chosen_plan(&stream, a.view(), b.view(), c.view()).unwrap().unwrap();
        plan.kernel().name().starts_with("wave-")
    };
    assert!(is_wave(Gemm::new()) && is_wave(Gemm::new().batch_invariant()));
    assert!(!is_wave(Gemm::new().beta(1.0)) && !is_wave(Gemm::new().beta(1.0).batch_invariant()));
}

fn an_output_that_they_cannot_write_takes_a_second_launch(stream: &Stream) {
    let ones = |dtype| tensor(stream, &[8, 8], &[1.0; 64], dtype);
    let (x, named) = (ones(DType::BF16), Gemm::new().kernel("wave-64x32"));
    for (gemm, dtype, launches, sum) in [
        (named, DType::BF16, 1, 8.0),
        (named, DType::F32, 1, 8.0),
        (named, DType::F16, 2, 8.0),
        (named.beta(2.0), DType::BF16, 2, 10.0),
    ] {
        let mut c = ones(dtype);
        let kernels = kernels_of(stream, || gemm.run(stream, x.view(), x.view(), c.view_mut()));
        assert_eq!((kernels.len(), values(stream, &c)), (launches, vec![sum; 64]), "{dtype}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_product_longer_than_a_grid_keeps_its_bias_in_place() {
    let (stream, n) = (crate::stream("cuda"), 16 * 65_535 + 40);
    let bias: Vec<_> = (0..n).map(|i| (i % 1001) as f32).collect();
    let column: Vec<_> = (0..n).map(|i| (i % 7) as f32).collect();
    let expected: Vec<_> = bias.iter().zip(&column).map(|(bias, b)| bias + 2.0 * b).collect();
    let (a, b) = (
        tensor(&stream, &[1, 1], &[2.0], DType::BF16),
        tensor(&stream, &[1, n], &column, DType::BF16),
    );
    let (bias, mut c) = (
        tensor(&stream, &[n], &bias, DType::F32),
        Tensor::zeros(&stream, &[1, n], DType::F32).unwrap(),
    );
    let gemm = Gemm::new().kernel("wave-64x16").bias(bias.view());
    let kernels = kernels_of(&stream, || gemm.run(&stream, a.view(), b.view(), c.view_mut()));
    assert_eq!(kernels.iter().filter(|name| name.starts_with("wave")).count(), 2);
    assert!(values(&stream, &c) == expected);
}
