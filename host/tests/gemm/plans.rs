use std::collections::BTreeSet;

use ferrotile::ops::Gemm;
use ferrotile::{DType, Device, Precision, Stream};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::{on_sim_and_cuda, tensor, values};

on_sim_and_cuda!(
    every_hopper_plan_is_exact,
    every_kind_of_cluster_is_exact,
    exchanged_operands_are_exact,
    stream_k_is_exact,
    small_f32_tiles_sum_in_two_levels,
    single_elements_are_copied_only_for_misaligned_operands,
);

/// Runs the plans that `wanted` accepts on small integers, and returns their texts.
pub fn check_plans(
    stream: &Stream,
    [m, n, k]: [usize; 3],
    [a_stored_transposed, b_stored_transposed]: [bool; 2],
    (precision, output): (Precision, DType),
    mut wanted: impl FnMut(&str) -> bool,
) -> Vec<String> {
    let mut random = ChaCha8Rng::seed_from_u64((m * n + k) as u64);
    let mut integers =
        |len| (0..len).map(|_| random.random_range(-1..2) as f32).collect::<Vec<_>>();
    let (a, b, bias) = (integers(m * k), integers(k * n), integers(n));
    let a_strides = if a_stored_transposed { [1, m] } else { [k, 1] };
    let b_strides = if b_stored_transposed { [1, k] } else { [n, 1] };
    let expected: Vec<f32> = (0..m * n)
        .map(|at| {
            let (row, col) = (at / n * a_strides[0], at % n * b_strides[1]);
            let terms = (0..k).map(|i| a[row + i * a_strides[1]] * b[col + i * b_strides[0]]);
            (terms.sum::<f32>() + bias[at % n]).max(0.0)
        })
        .collect();

    let [a, b, bias] = [a, b, bias].map(|x| tensor(stream, &[x.len()], &x, precision.storage()));
    let a = a.view().strided(0, &[m, k], &a_strides).unwrap();
    let b = b.view().strided(0, &[k, n], &b_strides).unwrap();
    let poisoned = || tensor(stream, &[m, n], &vec![f32::NAN; m * n], output);
    let gemm = Gemm::new().precision(precision).bias(bias.view()).relu();
    let plans = gemm.plans(stream, a, b, poisoned().view()).unwrap();
    let texts = plans.into_iter().filter(|plan| wanted(&plan.to_string())).map(|plan| {
        let (mut c, context) = (poisoned(), format!("{plan} in {precision}, {a:?} by {b:?}"));
        gemm.plan(plan)
            .run(stream, a, b, c.view_mut())
            .unwrap_or_else(|e| panic!("{context}: {e}"));
        assert!(values(stream, &c) == expected, "{context}");
        plan.to_string()
    });
    texts.collect()
}

fn every_hopper_plan_is_exact(stream: &Stream) {
    // The simulator and the sanitizer take a spread of the plans, and a GPU takes them all.
    let stride = if crate::is_fast(stream) { 1 } else { 11 };
    let (mut count, mut seen) = (0, BTreeSet::new());
    for arithmetic in [
        (Precision::Bf16, DType::BF16),
        (Precision::F16, DType::F32),
        (Precision::Tf32, DType::F32),
        (Precision::F32Split, DType::F32),
    ] {
        for (shape, layout) in [
            ([200, 264, 328], [false, false]),
            ([200, 264, 136], [false, true]),
            ([264, 200, 136], [true, false]),
            ([136, 263, 200], [true, true]),
        ] {
            seen.extend(check_plans(stream, shape, layout, arithmetic, |text| {
                let is_persistent = text.starts_with("hopper") || text.starts_with("tf32x3");
                count += usize::from(is_persistent);
                is_persistent && count % stride == 0
            }));
        }
    }
    for feature in ["cluster 2x1", "cluster 1x2", "split-k", "swapped", "repack"] {
        assert!(seen.iter().any(|text| text.contains(feature)), "no plan with {feature}");
    }
}

fn every_kind_of_cluster_is_exact(stream: &Stream) {
    let whole_card = Device::options().sim_sm_count(132).open(&stream.device().to_string());
    let (stream, mut all) = (whole_card.unwrap().stream().unwrap(), BTreeSet::new());
    for (shape, layout, arithmetic) in [
        ([200, 104, 488], [false, true], (Precision::Bf16, DType::BF16)),
        ([72, 296, 200], [true, false], (Precision::Bf16, DType::F32)),
        ([40, 72, 232], [true, false], (Precision::Tf32, DType::F32)),
        ([40, 131, 100], [false, true], (Precision::F32Split, DType::F32)),
    ] {
        // The first plan of each kind, whatever its tile.
        let mut kinds = BTreeSet::new();
        check_plans(&stream, shape, layout, arithmetic, |text| {
            let (kernel, kind) = text.split_once(' ').unwrap_or((text, ""));
            let is_large =
                ["in cluster", "2x2", "4x1", "1x4"].iter().any(|part| kind.contains(part));
            is_large && !kernel.starts_with("wave") && kinds.insert(kind.to_owned())
        });
        all.extend(kinds);
    }
    for part in [
        "2x2",
        "4x1",
        "1x4",
        "k 3 in cluster",
        "k 8 in cluster",
        "2x2 split-k 2",
        "cluster swapped",
    ] {
        assert!(all.iter().any(|kind| kind.contains(part)), "no plan with {part}");
    }
}

fn exchanged_operands_are_exact(stream: &Stream) {
    // Each width of box, in each type, and an output that TMA cannot write.
    for (shape, layout, arithmetic) in [
        ([200, 72, 72], [false, true], (Precision::Bf16, DType::BF16)),
        ([72, 136, 40], [true, false], (Precision::F16, DType::F16)),
        ([40, 72, 40], [false, false], (Precision::Tf32, DType::BF16)),
        ([40, 72, 40], [false, true], (Precision::Bf16, DType::F32)),
        ([40, 67, 40], [false, true], (Precision::Bf16, DType::BF16)),
    ] {
        let is_plain =
            |text: &str| !text.starts_with("wave") && text.split(' ').nth(1) == Some("swapped");
        assert!(!check_plans(stream, shape, layout, arithmetic, is_plain).is_empty());
    }
}

fn stream_k_is_exact(stream: &Stream) {
    // Runs far shorter than a tile, runs that cross tiles, and a round of whole tiles after them.
    for (sms, shape, layout, arithmetic) in [
        (7, [40, 264, 1000], [false, true], (Precision::Bf16, DType::BF16)),
        (4, [264, 264, 200], [true, false], (Precision::F16, DType::F32)),
        (4, [1160, 40, 100], [false, false], (Precision::Tf32, DType::F32)),
    ] {
        let device = Device::options().sim_sm_count(sms).open(&stream.device().to_string());
        let stream = device.unwrap().stream().unwrap();
        let texts =
            check_plans(&stream, shape, layout, arithmetic, |text| text.starts_with("streamk"));
        assert!(texts.iter().any(|text| text.contains("cluster")), "{texts:?}");
    }
}

fn small_f32_tiles_sum_in_two_levels(stream: &Stream) {
    // Each 1 that is added to this is lost, so the result counts the terms in its chain.
    let (large, k) = (2f32.powi(25), 2048);
    let mut row = vec![1.0; k];
    let b = tensor(stream, &[k, 4], &row.repeat(4), DType::F32);
    row[0] = large;
    let (a, mut c) =
        (tensor(stream, &[1, k], &row, DType::F32), tensor(stream, &[1, 4], &[0.0; 4], DType::F32));
    for (kernel, splits) in [("streamed-16x32x256", 1), ("streamed-32x32x32", 2)] {
        let plans = Gemm::new().kernel(kernel).plans(stream, a.view(), b.view(), c.view()).unwrap();
        let plan = plans.into_iter().find(|plan| plan.splits() == splits).unwrap();
        Gemm::new().plan(plan).run(stream, a.view(), b.view(), c.view_mut()).unwrap();
        assert_eq!(values(stream, &c), [large + (k - 64) as f32; 4], "{plan}");
    }
}

fn single_elements_are_copied_only_for_misaligned_operands(stream: &Stream) {
    let copied = |sizes, layout| {
        let types = (Precision::F32, DType::F32);
        check_plans(stream, sizes, layout, types, |plan| plan.starts_with("copied-"))
    };
    for layout in [[false, false], [false, true], [true, false], [true, true]] {
        assert_eq!(copied([36, 68, 100], layout), [""; 0]);
        // A row along k is never aligned here, and one along m or n is aligned in turn.
        for sizes in [[37, 68, 101], [36, 69, 101]] {
            let plans = copied(sizes, layout);
            assert!(plans.iter().any(|plan| plan.contains("split-k")), "{sizes:?}: {plans:?}");
        }
    }
}

#[cfg(feature = "sim")]
#[test]
fn dispatch_repacks_misaligned_f32_unless_the_product_is_narrow() {
    let stream = Device::options().sim_sm_count(132).open("sim").unwrap().stream().unwrap();
    let plan = |batch, m, n, k| {
        let [a, b, c] = [[batch, m, k], [batch, k, n], [batch, m, n]]
            .map(|shape| ferrotile::Tensor::zeros(&stream, &shape, DType::F32).unwrap());
        Gemm::new().plans(&stream, a.view(), b.view(), c.view()).unwrap()[0].to_string()
    };
    let (narrow, wide) = (plan(400, 257, 64, 257), plan(1, 3001, 3000, 3001));
    assert!(narrow.starts_with("copied-") && wide.ends_with("repack A"), "{narrow}; {wide}");
}

#[cfg(feature = "sim")]
#[test]
fn dispatch_takes_stream_k_where_a_last_round_would_be_mostly_empty() {
    // 440 of its tiles on 132 SMs, where no other tile divides well.
    let stream = Device::options().sim_sm_count(132).open("sim").unwrap().stream().unwrap();
    let [a, b, c] = [[5632, 7168], [7168, 2560], [5632, 2560]]
        .map(|shape| ferrotile::Tensor::zeros(&stream, &shape, DType::BF16).unwrap());
    let plans = Gemm::new().plans(&stream, a.view(), b.view(), c.view()).unwrap();
    assert!(plans[0].kernel().name().starts_with("streamk"), "{}", plans[0]);
}

#[cfg(feature = "sim")]
#[test]
fn a_plan_that_the_card_cannot_run_is_refused_before_any_work() {
    let older = Device::options().emulate(ferrotile::Card::Sm86).open("sim");
    let older = older.unwrap().stream().unwrap();
    let matrix = || tensor(&older, &[8, 8], &[1.0; 64], DType::BF16);
    let (stored, mut c) = (matrix(), matrix());
    // It has to be copied first.
    let x = stored.view().strided(1, &[8, 8], &[1, 1]).unwrap();
    let named = Gemm::new().kernel("hopper-128x256");
    let plan = named.chosen_plan(&crate::stream("sim"), x, x, c.view()).unwrap().unwrap();
    let gemm = Gemm::new().plan(plan);
    older.start_profile().unwrap();
    for refused in [
        gemm.chosen_plan(&older, x, x, c.view()).map(drop),
        gemm.residual(stored.view()).fused_plan(&older, x, x, c.view()).map(drop),
        gemm.run(&older, x, x, c.view_mut()),
    ] {
        let message = refused.unwrap_err().to_string();
        assert!(message.contains("Hopper"), "{message}");
    }
    assert!(older.take_profile().unwrap().iter().all(|record| record.kernels.is_empty()));
}
