//! How tiles are loaded, on small integers: every number of steps round the ring, and edges at
//! every kind of place in a tile.

use ferrotile::ops::{Gemm, Plan};
use ferrotile::{DType, Tensor};

use crate::product::Product;
use crate::reference::Reference;
use crate::suite::{Outcome, Suite, Target};

/// Catches a slot that is reused too early, with more tiles than SMs.
pub fn pipeline_slots(suite: &Suite) {
    let sms = suite.device.info().sm_count as usize;
    suite.each(|target| {
        let ([tile_m, tile_n, tile_k], stages) = tile_and_stages(target);
        // Each depth takes one of the cluster shapes in turn; then each layout takes them all.
        let depths = (1..=2 * stages + 1).map(|steps| (steps, steps % 4, false));
        for (steps, layout, is_thorough) in
            depths.chain((0..4).map(|layout| (stages + 1, layout, true)))
        {
            // The last row and column of tiles are ragged, and cheap to check.
            let (m, n) = (tile_m * (1 + usize::from(is_thorough)) + 8, tile_n + 8);
            let k = (steps * tile_k - layout % 2).max(1);
            let mut product = Product::of_integers(m, n, k).in_layout(target.precision, layout);
            if (steps + layout / 2).is_multiple_of(2) {
                product.c = product.c.stored_as(target.precision.storage());
            }
            let reference = product.reference(target.precision);
            let turn = (!is_thorough).then_some(steps);
            for gemm in direct_ways(target, product.plans(target.gemm(), &target.stream)?, turn) {
                product.check(gemm, &target.stream, &reference)?;
            }
            if suite.is_fast() {
                check_copies(target, &product, &reference, sms / 3 + 1, turn)?;
            }
        }
        Ok(())
    });
}

/// The blocks of a cluster each load half of a tile, and an edge may end, cut or miss either half.
pub fn edges_across_a_tile(suite: &Suite) {
    suite.each(|target| {
        let ([tile_m, tile_n, _], _) = tile_and_stages(target);
        // Layouts 1 and 2 have both operands mn-major, and both k-major.
        for (layout, quarters) in [1, 2].into_iter().flat_map(|l| [2, 3].map(|q| (l, q))) {
            let [m, n] = [tile_m, tile_n].map(|side| side + side * quarters / 4);
            let product = Product::of_integers(m, n, 8).in_layout(target.precision, layout);
            let ways = direct_ways(target, product.plans(target.gemm(), &target.stream)?, None);
            if suite.is_fast() || ways.len() > 1 {
                let reference = product.reference(target.precision);
                // Under the sanitizer, the four products share the ways out.
                let [first, step] =
                    if suite.is_sanitized() { [2 * layout + quarters - 4, 4] } else { [0, 1] };
                for gemm in ways.into_iter().skip(first).step_by(step) {
                    product.check(gemm, &target.stream, &reference)?;
                }
            }
        }
        Ok(())
    });
}

/// The tile of a target, and how many of its steps fit its shared memory.
fn tile_and_stages(target: &Target) -> ([usize; 3], usize) {
    let Some(kernel) = target.kernel else { return ([64, 64, 32], 2) };
    let [m, n, k] = kernel.tile().map(|side| side as usize);
    let stage_bytes = (m + n) * k * target.precision.storage().size();
    ([m, n, k], (kernel.info().shared_bytes as usize / stage_bytes).max(1))
}

/// A named kernel's plans that leave k whole and copy the least: all, or the one whose `turn` it is.
fn direct_ways<'a>(target: &Target, mut plans: Vec<Plan>, turn: Option<usize>) -> Vec<Gemm<'a>> {
    plans.retain(|plan| target.kernel.is_some() && plan.splits() == 1);
    let copies = |plan: &Plan| plan.to_string().split("repack").nth(1).map_or(0, str::len);
    let fewest = plans.iter().map(copies).min();
    plans.retain(|plan| Some(copies(plan)) == fewest);
    match turn {
        _ if plans.is_empty() => vec![target.gemm()],
        Some(turn) => vec![target.gemm().plan(plans[turn % plans.len()])],
        None => plans.into_iter().map(|plan| target.gemm().plan(plan)).collect(),
    }
}

/// Fills a real GPU with a batch of `count` copies of the product, which need only be compared
/// with the first.
fn check_copies(
    target: &Target,
    product: &Product,
    reference: &Reference,
    count: usize,
    turn: Option<usize>,
) -> Outcome {
    let (stream, [_, m, n]) = (&target.stream, product.c.shape);
    let (a, b) = (product.a.as_input(stream)?, product.b.as_input(stream)?);
    let mut c = Tensor::zeros(stream, &[count, m, n], product.c.dtype)?;
    for gemm in
        direct_ways(target, target.gemm().plans(stream, a.view(), b.view(), c.view())?, turn)
    {
        c.zero(stream)?;
        gemm.run(stream, a.view(), b.view(), c.view_mut())?;
        let found = c.view().to_tensor(stream, DType::F32)?.to_vec::<f32>(stream)?;
        let first: &[u32] = bytemuck::cast_slice(&found[..m * n]);
        for (index, copy) in found.chunks(m * n).enumerate() {
            if index == 0 || bytemuck::cast_slice::<_, u32>(copy) != first {
                let context =
                    |error| format!("{error}\n    in copy {index} by {gemm:?} of {product:?}");
                product.compare(copy, reference).map_err(context)?;
            }
        }
    }
    Ok(())
}
