//! The plans of a batch-invariant product. The conformance suite moves its rows about.

use std::collections::BTreeSet;

use ferrotile::ops::Gemm;
use ferrotile::{DType, Precision, Stream, Tensor, View};

use crate::{on_sim_and_cuda, stream, tensor, values};

on_sim_and_cuda!(all_plans_agree);

/// Values of mixed sizes, whose sums show the order of their additions.
fn rough(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|i| ((i + seed) as f32 * 1.618).sin() * [1.0, 0.03, 7.0][i % 7 % 3]).collect()
}

fn bits(stream: &Stream, tensor: &Tensor) -> Vec<u32> {
    values(stream, tensor).into_iter().map(f32::to_bits).collect()
}

fn all_plans_agree(stream: &Stream) {
    let is_fast = crate::is_fast(stream);
    let [m, n, k] = if is_fast { [600, 1032, 2056] } else { [8, 16, 136] };
    for precision in [Precision::F32, Precision::Tf32, Precision::Bf16] {
        let a = tensor(stream, &[m, k], &rough(m * k, 1), precision.storage());
        let b = tensor(stream, &[k, n], &rough(k * n, 2), precision.storage());
        let mut c = Tensor::zeros(stream, &[m, n], DType::F32).unwrap();
        let gemm = Gemm::new().precision(precision);
        let plans = gemm.batch_invariant().plans(stream, a.view(), b.view(), c.view()).unwrap();
        assert!(plans.len() > 1);
        let mut results = BTreeSet::new();
        for plan in plans.into_iter().step_by(if is_fast { 1 } else { 2 }) {
            gemm.plan(plan).run(stream, a.view(), b.view(), c.view_mut()).unwrap();
            results.insert(bits(stream, &c));
            assert_eq!(results.len(), 1, "{plan} in {precision}");
        }
    }
}

#[test]
fn the_product_is_right_and_takes_no_named_kernel() {
    let stream = stream("cpu");
    let a = View::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2]).unwrap();
    let mut c = Tensor::zeros(&stream, &[2, 2], DType::F32).unwrap();
    let invariant = Gemm::new().batch_invariant();
    invariant.run(&stream, a, a.t(), c.view_mut()).unwrap();
    assert_eq!(values(&stream, &c), [5.0, 11.0, 11.0, 25.0]);
    for gemm in [invariant.kernel("mma"), Gemm::new().kernel("mma").batch_invariant()] {
        let error = gemm.run(&stream, a, a, c.view_mut()).unwrap_err();
        assert!(error.to_string().contains("chooses its own kernel"), "{error}");
    }
}
