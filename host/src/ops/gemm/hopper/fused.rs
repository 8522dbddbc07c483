//! The persistent kernels with an activation and a residual. Each runs on its plain twin's plans.

use std::ptr;

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::Shape;
use ferrotile_kernels::gemm::fused::Function;
use ferrotile_kernels::gemm::fused::hopper::{Fused, GATED_COLS, Gated, KERNELS, Twins};
use ferrotile_tile::store::output_box;

use super::{arguments, maps};
use crate::ops::dispatch::{Constant, Model, Nanoseconds};
use crate::ops::gemm::OP;
use crate::ops::gemm::catalog::compiled;
use crate::ops::gemm::dispatch::{self, CHOSEN};
use crate::ops::gemm::fused::{Layer, function};
use crate::ops::gemm::kernel::{Declared, MatmulKernel};
use crate::ops::gemm::plan::Plan;
use crate::ops::gemm::problem::{Class, Operand, Output, Side, Store};
use crate::ops::gemm::product::Product;
use crate::{Arch, DeviceInfo, Error, Precision, Result, TensorMap, Work};

/// The nanoseconds that each piece of [`extra_work`] adds to a row of a tile.
const ROW_TIME: Constant = Constant::new("fused", "row time", 9.0);

fn twins(kernel: &Declared) -> Option<&'static Twins> {
    KERNELS.iter().find(|twins| {
        twins.of == kernel.name && Precision::of(twins.fused.arithmetic) == kernel.precision
    })
}

/// The best plan, of the kernel `only` if that is given; unless these kernels cannot run `layer`,
/// which must have something to multiply.
pub(in crate::ops::gemm) fn plan(
    layer: &Layer,
    card: &DeviceInfo,
    only: Option<MatmulKernel>,
) -> Result<Option<Plan>> {
    if !can_run(layer, card) || only.is_some_and(|only| twins(only.0).is_none()) {
        return Ok(None);
    }
    // An address inside one of the twins is nothing else's identity.
    let named = only.and_then(|only| twins(only.0));
    let identity = named.map_or(KERNELS.as_ptr().addr() + 8, |twins| ptr::from_ref(twins).addr());
    let identity = Some(identity + extra_work(layer));
    CHOSEN.choose(card, &class(layer), identity, || Ok(ranked(layer, card, only))).map(Some)
}

pub(in crate::ops::gemm) fn can_run(layer: &Layer, card: &DeviceInfo) -> bool {
    card.supports(Arch::Sm90a)
        && card.can_run(&KERNELS[0].fused.kernel.info).is_ok()
        && obstacle(layer).is_none()
}

/// The plans of a layer that these kernels [`can_run`], the most promising first.
pub(in crate::ops::gemm) fn ranked(
    layer: &Layer,
    card: &DeviceInfo,
    only: Option<MatmulKernel>,
) -> Vec<Plan> {
    let class = class(layer);
    let is_wanted = |kernel: &&'static Declared| {
        let is_allowed = only.is_none_or(|only| ptr::eq(only.0, *kernel));
        is_allowed && kernel.precision == class.precision && twins(kernel).is_some()
    };
    let mut plans = dispatch::ranked(compiled().filter(is_wanted), &class, card);
    // The epilogue needs whole sums.
    plans.retain(|plan| plan.splits == 1);
    for plan in &mut plans {
        plan.nanoseconds += epilogue_time(plan, extra_work(layer), &Model::fitted(card));
    }
    plans.sort_by(|x, y| x.nanoseconds.total_cmp(&y.nanoseconds));
    plans
}

/// What so many pieces of [`extra_work`] add to the time of the plain product.
pub(in crate::ops::gemm) fn epilogue_time(
    plan: &Plan,
    extra: usize,
    model: &Model<'_>,
) -> Nanoseconds {
    let is_hidden = twins(plan.kernel).is_some_and(|twins| twins.fused.tiling.pingpong);
    let rounds = plan.groups().div_ceil(plan.cluster_slots(model.card).into());
    let rows = u64::from(plan.kernel.tile[0]) * if is_hidden { 1 } else { rounds };
    f64::from(model.get(ROW_TIME)) * extra as f64 * rows as f64
}

/// The caller's `plan`, if these kernels can run `layer` on it.
pub(in crate::ops::gemm) fn accept(layer: &Layer, plan: Plan, card: &DeviceInfo) -> Result<Plan> {
    let why = match obstacle(layer) {
        Some(why) => why,
        None if twins(plan.kernel).is_none() => "its kernel has no fused form",
        None if plan.splits != 1 => "it splits k",
        None => return dispatch::accept(plan, &class(layer), card),
    };
    Err(Error::argument(OP, format!("the plan `{plan}` cannot fuse this product: {why}")))
}

/// That of the plain product with all the sums as its 16-bit output.
fn class(layer: &Layer) -> Class {
    Class { store: Store::Tma, c_bytes: 2, ..layer.product.class() }
}

/// What keeps these kernels from a layer that has something to multiply.
fn obstacle(layer: &Layer) -> Option<&'static str> {
    let ([rows, cols], product) = (layer.size(), &layer.product);
    let is_like_c = |other: Operand| {
        other.matrix.base.is_null()
            || other.float == layer.c.float && other.with_aligned_rows([rows, cols]).is_some()
    };
    let tiles = u64::from(rows.div_ceil(64)) * u64::from(cols.div_ceil(GATED_COLS));
    let needs = [
        (
            matches!(product.precision, Precision::Bf16 | Precision::F16),
            "the precision must be bf16 or f16",
        ),
        (layer.c.float != Float::F32, "the output must be bf16 or f16"),
        (tiles <= i32::MAX as u64, "the output has more than 2³¹ tiles"),
        (product.output.bias.matrix.row_stride == 0, "the bias must be one row"),
        (
            output(layer).for_tma().is_some(),
            "the output's rows must be contiguous, and start and end on 16 bytes",
        ),
        (is_like_c(layer.residual), "the residual needs the output's type, and aligned rows"),
        (is_like_c(layer.kept()), "the kept value needs the output's type, and aligned rows"),
    ];
    needs.into_iter().find(|(is_met, _)| !is_met).map(|(_, why)| why)
}

fn output(layer: &Layer) -> Output {
    Output { c: layer.c, size: layer.size(), ..layer.product.output }
}

/// What the epilogue does beyond a plain one, in pieces that take about equally long: up to 5.
pub(in crate::ops::gemm) fn extra_work(layer: &Layer) -> usize {
    let is_given = |operand: Operand| usize::from(!operand.matrix.base.is_null());
    let is_curved = !matches!(function(layer.activation), Function::Identity | Function::Relu);
    let halves = if layer.is_gated() { 1 } else { 2 };
    halves * (usize::from(is_curved) + is_given(layer.residual)) + is_given(layer.kept())
}

/// # Safety
///
/// The layer's matrices must be declared to `work`, its outputs must overlap nothing, and `plan`
/// must come from [`plan`] or [`accept`].
pub(in crate::ops::gemm) unsafe fn launch(
    work: &mut Work<'_>,
    plan: &Plan,
    layer: &Layer,
) -> Result<()> {
    let twins = twins(plan.kernel).expect("the plan is of a kernel with twins");
    // SAFETY: the caller's.
    let mut product = unsafe { Product::repacked(work, plan, &layer.product) }?;
    let ([rows, cols], [m, n, k]) = (layer.size(), plan.kernel.tile);
    product.output = output(layer);
    if layer.is_gated() {
        let group = [m * plan.cluster[0], GATED_COLS * plan.cluster[1], k];
        product.shape = Shape::new([rows, cols, layer.product.k], 1, 1, group);
    }
    let kept_map = |first: u32| {
        let kept = Some(layer.kept()).filter(|kept| !kept.matrix.base.is_null());
        let kept =
            kept.and_then(|kept| kept.starting_at([0, first]).with_aligned_rows([rows, cols]));
        let by = output_box(n, layer.c.float, false);
        kept.map_or(Ok(TensorMap::default()), |kept| maps::output(work, kept, [1, rows, cols], by))
    };
    let second = if layer.is_gated() { cols } else { 0 };
    let mut params = Fused {
        kept: [kept_map(0)?, kept_map(second)?],
        product: arguments::of(work, plan, &product)?,
        value_bias: product.output.bias.starting_at([0, second]).matrix,
        residual: layer.residual.matrix,
        function: function(layer.activation),
        keeps: (!layer.kept().matrix.base.is_null()).into(),
        unused: 0,
    };
    let shape = arguments::launch_shape(plan, work.info());
    if !layer.is_gated() {
        // SAFETY: the caller's, and the kernel is laid out like the plan's.
        return unsafe { work.launch(&twins.fused.kernel, shape, &params) };
    }
    let mut halves = Side { rows: cols, matrices: 2, ..product.sides[1] };
    let matrix = &mut halves.operand.matrix;
    matrix.batch_stride = u64::from(cols) * matrix.row_stride;
    params.product.gemm.b = matrix.transposed();
    params.product.operands[1] =
        maps::whole_and_edge(work, halves, GATED_COLS, plan.cluster[0], plan.kernel)?;
    // SAFETY: likewise, and the two halves make up B.
    unsafe { work.launch(&twins.gated.kernel, shape, &Gated(params)) }
}
