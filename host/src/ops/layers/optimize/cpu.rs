//! The update on the `cpu` device.

use std::slice;

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::layers::clip;
use ferrotile_kernels::layers::optimizer::{self, Method, OptimizeArgs};

use super::Clip;
use crate::ops::layers::bias::sum_columns_on_cpu;
use crate::ops::layers::cpu::{in_parallel, pointer};

/// # Safety
///
/// `args` must describe declared operands in host memory.
pub(super) unsafe fn update(args: &OptimizeArgs, biases: usize, clip: Option<Clip>) {
    // SAFETY: the rate is one f32.
    let rate = unsafe { pointer(args.rate).read() };
    let update = optimizer::Update::new(args.formula, rate, args.step.offset);
    let update_from = |start: usize, gradients: &[f32]| {
        let [values, first, second] = args.arrays.map(|array| {
            let first = pointer(array).cast::<f32>();
            // SAFETY: the callers below pass ranges inside the arrays that do not overlap.
            (!array.is_null())
                .then(|| unsafe { slice::from_raw_parts_mut(first.add(start), gradients.len()) })
        });
        if let (Some(values), Some(first)) = (values, first) {
            sweep(&update, values, first, second, gradients);
        }
    };
    let all = pointer(args.gradients).cast::<f32>();
    // SAFETY: these quads are inside the gradients.
    let gradients = unsafe { slice::from_raw_parts(all, 4 * args.quads as usize) };
    let factor = clip.map(|Clip(max_norm)| {
        let squares: f64 = gradients.iter().map(|&gradient| f64::from(gradient).powi(2)).sum();
        clip::factor(squares.sqrt() as f32, max_norm)
    });
    in_parallel(gradients.len(), 1, &|range| match (factor, &gradients[range.clone()]) {
        (Some(factor), part) => {
            update_from(range.start, &part.iter().map(|value| value * factor).collect::<Vec<_>>());
        }
        (None, part) => update_from(range.start, part),
    });
    for bias in &args.biases[..biases] {
        let start = 4 * bias.start as usize;
        // SAFETY: the matrix is declared, and the gradients have a place for each column's sum.
        unsafe {
            let sums = sum_columns_on_cpu(&bias.gradient, Float::F32);
            all.add(start).copy_from_nonoverlapping(sums.as_ptr(), sums.len());
            update_from(start, &sums);
        }
    }
}

/// Runs [`sweep_with`] on the widest vectors that this CPU has; the results are the same.
fn sweep(
    update: &optimizer::Update,
    values: &mut [f32],
    first: &mut [f32],
    second: Option<&mut [f32]>,
    gradients: &[f32],
) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the CPU has AVX2.
        return unsafe {
            with_avx2(
                #[inline(always)]
                || sweep_with(update, values, first, second, gradients),
            );
        };
    }
    sweep_with(update, values, first, second, gradients);
}

#[inline(always)]
fn sweep_with(
    update: &optimizer::Update,
    values: &mut [f32],
    first: &mut [f32],
    second: Option<&mut [f32]>,
    gradients: &[f32],
) {
    // Each loop gets its method as a constant, so that it has no branch to keep it scalar.
    let apply = |method, old, gradient| {
        let mut update = *update;
        update.formula.method = method;
        update.apply(old, gradient, f32::sqrt, |a, b| a / b)
    };
    let parameters = values.iter_mut().zip(first).zip(gradients);
    match (update.formula.method, second) {
        (Method::Adam, Some(second)) => {
            for (((value, first), &gradient), second) in parameters.zip(second) {
                [*value, *first, *second] =
                    apply(Method::Adam, [*value, *first, *second], gradient);
            }
        }
        (Method::Adadelta, Some(second)) => {
            for (((value, first), &gradient), second) in parameters.zip(second) {
                [*value, *first, *second] =
                    apply(Method::Adadelta, [*value, *first, *second], gradient);
            }
        }
        _ => {
            for ((value, first), &gradient) in parameters {
                [*value, *first, _] = apply(Method::Sgd, [*value, *first, 0.0], gradient);
            }
        }
    }
}
