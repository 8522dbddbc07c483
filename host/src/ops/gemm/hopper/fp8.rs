//! Chooses and launches one of the persistent kernels on 8-bit floats.

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::fp8::convert::Quantized;
use ferrotile_kernels::gemm::fp8::e5m2::{self, WithE5m2};
use ferrotile_kernels::gemm::fp8::hopper::{
    BLOCKWISE, Blockwise, FAST, PROMOTED, Promoted, Scaled,
};
use ferrotile_kernels::gemm::fp8::{BLOCK, Format};
use ferrotile_kernels::gemm::{GemmArgs, Matrix, Shape};
use ferrotile_tile::{self as tile, BAND_ROWS, Cluster, Tiling, store};

use super::maps;
use crate::ops::gemm::fp8::ScaledProduct;
use crate::ops::gemm::problem::{ALIGNMENT, STRIDE_LIMIT};
use crate::{
    Arch, DeviceInfo, LaunchShape, Result, TensorMap, TensorMapElement, TensorMapSpec, Work,
};

/// The stages between promotions for a bf16 output, whose own rounding is still far coarser.
const BF16_INTERVAL: u32 = 4;
/// The fewest stages that are worth a split of k.
const SPLIT_STAGES: u32 = 4;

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

/// How the blocks of one kernel cover a product.
#[derive(Clone, Copy)]
struct Layout {
    tiling: Tiling,
    /// The tiles of a cluster, down and across.
    cluster: [u32; 2],
    splits: u32,
    stages_per_split: u32,
    groups: u32,
    /// How many groups the busiest cluster takes.
    rounds: u32,
}

impl Layout {
    fn new(tiling: Tiling, product: &ScaledProduct, card: &DeviceInfo) -> Self {
        let ([m, n], stages) = (product.output.size, product.sides[0].size[1].div_ceil(BLOCK));
        let (down, across) = (m.div_ceil(tiling.m), n.div_ceil(tiling.n));
        let can_split = |&splits: &u32| {
            // Clusters of four leave an eleventh of the SMs idle.
            down * across <= (card.sm_count - card.sm_count / 11) / splits
                && stages >= splits * SPLIT_STAGES
                && (splits - 1) * stages.div_ceil(splits) < stages
                && tiling.can_add(splits)
        };
        let splits = [4, 2].into_iter().find(can_split).unwrap_or(1);
        // Pairs share loads, unless one of a pair would often have nothing to do.
        let pairs = |tiles: u32| tiles.is_multiple_of(2) || tiles > 16;
        let cluster = match splits == 1 && card.sm_count > 1 && m > 64 {
            true if pairs(down) => [2, 1],
            true if pairs(across) => [1, 2],
            _ => [1, 1],
        };
        let groups = down.div_ceil(cluster[0]) * across.div_ceil(cluster[1]);
        let rounds = groups.div_ceil(card.sm_count / (cluster[0] * cluster[1] * splits));
        Self { tiling, cluster, splits, stages_per_split: stages.div_ceil(splits), groups, rounds }
    }

    /// An estimate in no particular unit: a stage takes as long as its products and its loads
    /// together, and a tile's start and end as long as two stages.
    fn cost(&self) -> u64 {
        let Tiling { m, n, .. } = self.tiling;
        let stage = m * n + 32 * (m + n);
        u64::from(self.rounds) * u64::from(self.stages_per_split + 2) * u64::from(stage)
    }

    fn launch_shape(&self) -> LaunchShape {
        let size = self.cluster[0] * self.cluster[1] * self.splits;
        let blocks = self.groups.div_ceil(self.rounds) * size;
        LaunchShape::linear(blocks, self.tiling.threads()).with_cluster(size)
    }

    fn params(&self, work: &Work<'_>, product: &ScaledProduct) -> Result<Scaled> {
        let (Self { tiling, cluster, .. }, ScaledProduct { sides: [a, b], output, .. }) =
            (self, product);
        let ([m, n], k) = (output.size, a.size[1]);
        let by_tma =
            output.for_tma().and_then(|c| Some((c, store::output_box(tiling.n, c.float, false)?)));
        let c = by_tma.map(|(c, size)| maps::output(work, c, [1, m, n], size));
        let group = [tiling.m * cluster[0], tiling.n * cluster[1], BLOCK];
        let (bytes, l2) = (|rows| u64::from(rows) * u64::from(k), work.info().l2_bytes as u64);
        let b_passes = bytes(n) > l2 / 2 && bytes(m.min(BAND_ROWS)) < l2 / 3 && m < k;
        let interval = match output.c.float {
            _ if product.fast_accum => u32::MAX,
            Float::Bf16 => BF16_INTERVAL,
            Float::F32 | Float::F16 => 1,
        };
        let product = tile::Product {
            operands: [
                whole_and_edge(work, a, tiling.m / cluster[1])?,
                whole_and_edge(work, b, tiling.n / cluster[0])?,
            ],
            c: c.transpose()?.unwrap_or_default(),
            gemm: GemmArgs {
                a: stored(a),
                b: stored(b).transposed(),
                shape: Shape::new([m, n, k], 1, 1, group),
                epilogue: output.epilogue(),
            },
            cluster: Cluster::new(*cluster, self.splits, self.stages_per_split * BLOCK),
            groups: self.groups,
            stores_by_tma: by_tma.is_some().into(),
            swapped: 0,
            b_passes: b_passes.into(),
            stores_at_once: 0,
        };
        Ok(Scaled { product, scales: [a.scales, b.scales], interval, unused: [0; 3] })
    }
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

fn cheapest<P>(
    kernels: &'static [tile::Persistent<P>],
    layout: impl Fn(Tiling) -> Layout,
) -> (&'static tile::Persistent<P>, Layout) {
    let laid_out = kernels.iter().map(|kernel| (kernel, layout(kernel.tiling)));
    laid_out.min_by_key(|(_, layout)| layout.cost()).expect("no table is empty")
}

/// # Safety
///
/// The matrices must be declared to `work`, the output must overlap nothing and not be empty, and
/// [`covers`] must hold.
pub(in crate::ops::gemm) unsafe fn launch(
    work: &mut Work<'_>,
    product: &ScaledProduct,
) -> Result<()> {
    if product.sides.iter().any(|side| side.format == Format::E5m2) {
        // SAFETY: the caller's.
        return unsafe {
            match is_blockwise(product) {
                true => launch_with_e5m2(work, product, &e5m2::BLOCKWISE, Blockwise),
                false => launch_with_e5m2(work, product, &e5m2::PROMOTED, Promoted),
            }
        };
    }
    let layout = |tiling| Layout::new(tiling, product, work.info());
    if is_blockwise(product) {
        let (best, layout) = cheapest(&BLOCKWISE, layout);
        let params = Blockwise(layout.params(work, product)?);
        // SAFETY: the caller's, and the layout is this kernel's.
        return unsafe { work.launch(&best.kernel, layout.launch_shape(), &params) };
    }
    let (fast, (best, layout)) = (layout(FAST.tiling), cheapest(&PROMOTED, layout));
    // SAFETY: likewise.
    unsafe {
        if product.fast_accum && fast.cost() <= layout.cost() {
            let params = fast.params(work, product)?;
            return work.launch(&FAST.kernel, fast.launch_shape(), &params);
        }
        let params = Promoted(layout.params(work, product)?);
        work.launch(&best.kernel, layout.launch_shape(), &params)
    }
}

/// # Safety
///
/// As for [`launch`], and `entry` must suit the product's scales.
unsafe fn launch_with_e5m2<P: Copy + Send + Sync>(
    work: &mut Work<'_>,
    product: &ScaledProduct,
    entry: &'static tile::Persistent<WithE5m2<P>>,
    wrap: fn(Scaled) -> P,
) -> Result<()> {
    let layout = Layout::new(entry.tiling, product, work.info());
    let formats = product.sides.map(|side| side.format);
    let params = WithE5m2 { inner: wrap(layout.params(work, product)?), formats, unused: 0 };
    // SAFETY: the caller's, and the layout is this kernel's.
    unsafe { work.launch(&entry.kernel, layout.launch_shape(), &params) }
}
