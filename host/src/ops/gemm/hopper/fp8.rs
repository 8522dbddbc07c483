//! Chooses and launches one of the persistent kernels on 8-bit floats.

use std::slice::from_ref;

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::fp8::convert::Quantized;
use ferrotile_kernels::gemm::fp8::e5m2::{self, WithE5m2};
use ferrotile_kernels::gemm::fp8::hopper::{
    BLOCKWISE, Blockwise, FAST, PROMOTED, Promoted, Scaled,
};
use ferrotile_kernels::gemm::fp8::{BLOCK, Format};
use ferrotile_kernels::gemm::{GemmArgs, Major, Matrix, Shape};
use ferrotile_tile::{self as tile, Cluster, Tiling, store};

use super::arguments::{b_passes, launch_shape};
use super::maps;
use crate::ops::gemm::MatmulKernel;
use crate::ops::gemm::dispatch::{self, CHOSEN};
use crate::ops::gemm::fp8::ScaledProduct;
use crate::ops::gemm::plan::Plan;
use crate::ops::gemm::problem::{ALIGNMENT, Class, Operand, STRIDE_LIMIT, SideClass, Store};
use crate::{
    Arch, DeviceInfo, Precision, Result, TensorMap, TensorMapElement, TensorMapSpec, Work,
};

/// The stages between promotions for a bf16 output, whose own rounding is still far coarser.
const BF16_INTERVAL: u32 = 4;

/// Whether these kernels can run `product`.
pub(in crate::ops::gemm) fn covers(product: &ScaledProduct, card: &DeviceInfo) -> bool {
    let is_readable = |side: &Quantized| {
        let (matrix, k) = (stored(side), u64::from(side.size[1]));
        (k > 0 && matrix.col_stride == 1 && (k..STRIDE_LIMIT).contains(&matrix.row_stride))
            && (matrix.base.address() | matrix.row_stride).is_multiple_of(ALIGNMENT)
    };
    let ([m, n], [a, b]) = (product.output.size, product.sides.map(|side| side.scales));
    let fits_scales = match is_blockwise(product) {
        true => b.rows_log2 != 0 || b.matrix.row_stride == 0,
        false => a.rows_log2 == 0 && b.rows_log2 == 0,
    };
    (card.supports(Arch::Sm90a) && card.can_run(&FAST.kernel.info).is_ok())
        && (product.sides.iter().all(is_readable) && fits_scales)
        && u64::from(m.div_ceil(64)) * u64::from(n.div_ceil(128)) < 1 << 30
}

fn is_blockwise(product: &ScaledProduct) -> bool {
    product
        .sides
        .iter()
        .any(|side| side.scales.matrix.col_stride != 0 || side.scales.rows_log2 != 0)
}

/// The values, with a stride that TMA takes even if they are one row.
fn stored(&Quantized { values, size: [rows, k], .. }: &Quantized) -> Matrix {
    match rows {
        1 => Matrix { row_stride: u64::from(k).next_multiple_of(ALIGNMENT), ..values },
        _ => values,
    }
}

/// The best plan for one of `kernels`. A stage has the bytes and the time of a stage of bf16, so
/// this is the plan of a bf16 product with half the k, on the plain kernel with the same tile.
fn plan<P>(
    product: &ScaledProduct,
    card: &DeviceInfo,
    kernels: &'static [tile::Persistent<P>],
) -> Result<Plan> {
    let (output, precision) = (&product.output, Precision::Bf16);
    let side = |rows| SideClass { rows, matrices: 1, float: Float::Bf16, aligned: Some(Major::K) };
    let class = Class {
        sides: output.size.map(side),
        k: product.sides[0].size[1].div_ceil(2),
        batch: 1,
        outer: 1,
        precision,
        store: Store::of(output),
        accumulates: false,
        c_bytes: output.c.float.bytes(),
    };
    CHOSEN.choose(card, &class, Some(kernels.as_ptr().addr()), || {
        let twin = |Tiling { m, n, .. }| MatmulKernel::find(&format!("hopper-{m}x{n}"), precision);
        let twins = kernels.iter().map(|entry| twin(entry.tiling)).collect::<Result<Vec<_>>>()?;
        let mut plans = dispatch::ranked(twins.iter().map(|twin| twin.0), &class, card);
        // The scales need whole sums, with the operands in their places.
        plans.retain(|plan| {
            plan.parts() == 1 && !plan.swapped && plan.cluster[0] * plan.cluster[1] <= 2
        });
        Ok(plans)
    })
}

fn params(work: &Work<'_>, plan: &Plan, product: &ScaledProduct) -> Result<Scaled> {
    let ScaledProduct { sides: [a, b], output, .. } = product;
    let ([m, n], k) = (output.size, a.size[1]);
    let ([height, width, _], cluster) = (plan.kernel.tile, plan.cluster);
    let c_map =
        |c: Operand| maps::output(work, c, [1, m, n], store::output_box(width, c.float, false));
    let c = output.for_tma().map(c_map).transpose()?;
    let group = [height * cluster[0], width * cluster[1], BLOCK];
    let interval = match output.c.float {
        _ if product.fast_accum => u32::MAX,
        Float::Bf16 => BF16_INTERVAL,
        Float::F32 | Float::F16 => 1,
    };
    let product = tile::Product {
        operands: [
            whole_and_edge(work, a, height / cluster[1])?,
            whole_and_edge(work, b, width / cluster[0])?,
        ],
        c: c.unwrap_or_default(),
        gemm: GemmArgs {
            a: stored(a),
            b: stored(b).transposed(),
            shape: Shape::new([m, n, k], 1, 1, group),
            epilogue: output.epilogue(),
        },
        cluster: Cluster::new(cluster, plan.splits, plan.steps() * BLOCK),
        groups: plan.groups() as u32,
        stores_by_tma: c.is_some().into(),
        swapped: 0,
        // As in `plan`, two of its elements count as one of bf16.
        b_passes: b_passes([m, n, k.div_ceil(2)], 2, work.info()).into(),
        stores_at_once: 0,
    };
    Ok(Scaled { product, scales: [a.scales, b.scales], interval, unused: [0; 3] })
}

/// An operand in boxes of `slice` rows, and in boxes of the rows that those leave.
fn whole_and_edge(work: &Work<'_>, side: &Quantized, slice: u32) -> Result<[TensorMap; 2]> {
    let (Matrix { base, row_stride, .. }, [rows, k]) = (stored(side), side.size);
    let (dims, strides) = ([k.into(), rows.into(), 1, 1], [row_stride, BLOCK.into(), row_stride]);
    let map = |rows: u32| {
        let size = [BLOCK, rows, 1, 1];
        let spec = TensorMapSpec::new(TensorMapElement::U8, base.address(), &dims, &strides, &size);
        work.tensor_map(&spec.swizzle(BLOCK).l2_promotion(128))
    };
    let whole = map(slice.min(rows))?;
    Ok([whole, if rows.is_multiple_of(slice) { whole } else { map(rows % slice)? }])
}

/// # Safety
///
/// The matrices must be declared to `work`, the output must overlap nothing and not be empty, and
/// [`covers`] must hold.
pub(in crate::ops::gemm) unsafe fn launch(
    work: &mut Work<'_>,
    product: &ScaledProduct,
) -> Result<()> {
    let formats = product.sides.map(|side| side.format);
    // SAFETY: the caller's, and each list of kernels suits the product's formats and scales.
    unsafe {
        match (formats.contains(&Format::E5m2), is_blockwise(product)) {
            (true, true) => launch_best(work, product, from_ref(&e5m2::BLOCKWISE), |scaled| {
                WithE5m2 { inner: Blockwise(scaled), formats, unused: 0 }
            }),
            (true, false) => launch_best(work, product, from_ref(&e5m2::PROMOTED), |scaled| {
                WithE5m2 { inner: Promoted(scaled), formats, unused: 0 }
            }),
            (false, true) => launch_best(work, product, &BLOCKWISE, Blockwise),
            (false, false) if product.fast_accum && takes_fast(product, work.info())? => {
                launch_best(work, product, from_ref(&FAST), |scaled| scaled)
            }
            (false, false) => launch_best(work, product, &PROMOTED, Promoted),
        }
    }
}

/// Whether the tile that only `fast_accum` allows is also the best.
fn takes_fast(product: &ScaledProduct, card: &DeviceInfo) -> Result<bool> {
    Ok(plan(product, card, from_ref(&FAST))?.nanoseconds
        <= plan(product, card, &PROMOTED)?.nanoseconds)
}

/// # Safety
///
/// As for [`launch`], and the `kernels` must suit the product.
unsafe fn launch_best<P: Copy + Send + Sync>(
    work: &mut Work<'_>,
    product: &ScaledProduct,
    kernels: &'static [tile::Persistent<P>],
    wrap: impl Fn(Scaled) -> P,
) -> Result<()> {
    let plan = plan(product, work.info(), kernels)?;
    let is_planned =
        |entry: &&tile::Persistent<P>| [entry.tiling.m, entry.tiling.n] == plan.kernel.tile[..2];
    let entry = kernels.iter().find(is_planned).expect("the plan is of a twin");
    let params = wrap(params(work, &plan, product)?);
    // SAFETY: the caller's, and the kernel is laid out like the plan's.
    unsafe { work.launch(&entry.kernel, launch_shape(&plan, work.info()), &params) }
}
