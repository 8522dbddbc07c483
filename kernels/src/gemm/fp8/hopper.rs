//! The persistent kernel on k-major 8-bit operands, which are e4m3 but in [`e5m2`](super::e5m2).
//!
//! With such operands the tensor cores keep only 13 bits of a sum's fraction. [`Scaled`] accepts
//! that; [`Promoted`] and [`Blockwise`] move the sums to ordinary registers as they go.

use ferrotile_device::math::fma;
use ferrotile_device::mma::{E4m3, Operand};
use ferrotile_tile::main_loop::{Arithmetic, Pipeline};
use ferrotile_tile::ring::Stage;
use ferrotile_tile::{
    Float, Fragment, MainLoop, Matrix, Params, Persistent, Product, Sums, Tile, Values, persistent,
};

use super::Scales;
use super::block_scales::BlockScales;

/// The most sums of which a thread has registers for three sets.
const MOST_ALTERNATING: usize = 64;

/// Leaves the sums with the tensor cores to the end, unless its parameter is [`Promoting`]. Only
/// `FAST`, which is not, has registers to spare.
pub enum Fp8<const FAST: bool = false> {}

impl<const FAST: bool> MainLoop for Fp8<FAST> {
    const ARITHMETIC: Arithmetic = Arithmetic::E4m3;
    const ELEMENT_BYTES: u32 = 1;
    const HAS_SPARE_REGISTERS: bool = FAST;

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn run<const R: usize>(from: &mut Pipeline, steps: u32, meanwhile: impl Fn()) -> Fragment<R> {
        from.overlap(
            &mut Sums::default(),
            steps,
            #[inline(always)]
            |from, sums, stage, _| start::<E4m3, E4m3, R>(from, sums, stage, true),
            meanwhile,
        )
    }
}

#[inline(always)]
fn start<A: Operand, B: Operand, const R: usize>(
    from: &Pipeline,
    sums: &mut Sums<R>,
    stage: &Stage,
    keep: bool,
) {
    let (a, _) = from.operands::<A, false, false>(stage, 2 * R);
    let (_, b) = from.operands::<B, false, false>(stage, 2 * R);
    sums.start_stage(&a, &b, keep);
}

/// A parameter whose main loop moves the sums to ordinary registers as it goes.
pub trait Promoting: Params {
    /// That loop over a tile's steps, for operands of these formats.
    fn sum<A: Operand, B: Operand, const R: usize>(
        &self,
        from: &mut Pipeline,
        tile: (&Tile, u32),
    ) -> Fragment<R>;
}

/// The parameter of a product whose scales are the same all along k.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Scaled {
    /// The product of the values.
    pub product: Product,
    /// Those of A and of B.
    pub scales: [Scales; 2],
    /// In [`Promoted`], the stages from one promotion to the next.
    pub interval: u32,
    /// Keeps the struct free of padding.
    pub unused: [u32; 3],
}

impl Params for Scaled {
    #[inline(always)]
    fn product(&self) -> &Product {
        &self.product
    }

    #[inline(always)]
    fn epilogue(&self, values: &mut impl Values) {
        let per_row = |scales: &Scales| Matrix { col_stride: 0, batch_stride: 0, ..scales.matrix };
        let [a, b] = &self.scales;
        if a.matrix.row_stride == 0 {
            let scale = a.load(0, 0);
            values.map(|sum| sum * scale);
        } else {
            values.combine(&per_row(a), Float::F32, |sum, scale| sum * scale);
        }
        values.combine(&per_row(b).transposed(), Float::F32, |sum, scale| sum * scale);
    }
}

/// [`Scaled`], with sums that move to f32 after every `interval` stages.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Promoted(pub Scaled);

impl Params for Promoted {
    #[inline(always)]
    fn product(&self) -> &Product {
        &self.0.product
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn multiply<L: MainLoop, const R: usize>(
        &self,
        from: &mut Pipeline,
        tile: (&Tile, u32),
        meanwhile: impl Fn(),
    ) -> Fragment<R> {
        meanwhile();
        self.sum::<E4m3, E4m3, R>(from, tile)
    }

    #[inline(always)]
    fn epilogue(&self, values: &mut impl Values) {
        self.0.epilogue(values);
    }
}

impl Promoting for Promoted {
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn sum<A: Operand, B: Operand, const R: usize>(
        &self,
        from: &mut Pipeline,
        (_, steps): (&Tile, u32),
    ) -> Fragment<R> {
        let interval = self.0.interval;
        if R > MOST_ALTERNATING {
            // Out of step with each other, one warpgroup multiplies while the other promotes.
            let first = if from.warp / 4 == 1 { interval.div_ceil(2) } else { interval };
            return from.promoting([steps, first, interval], start::<A, B, R>);
        }
        let mut totals = Fragment::ZERO;
        from.alternating(
            [steps, interval],
            start::<A, B, R>,
            #[inline(always)]
            |part, _| totals.update(|index, total| total + part[index]),
        );
        totals
    }
}

/// Scales each stage's sums as it promotes them. A tile's columns must share their scale.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Blockwise(pub Scaled);

impl Params for Blockwise {
    #[inline(always)]
    fn product(&self) -> &Product {
        &self.0.product
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn multiply<L: MainLoop, const R: usize>(
        &self,
        from: &mut Pipeline,
        tile: (&Tile, u32),
        meanwhile: impl Fn(),
    ) -> Fragment<R> {
        meanwhile();
        self.sum::<E4m3, E4m3, R>(from, tile)
    }
}

impl Promoting for Blockwise {
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn sum<A: Operand, B: Operand, const R: usize>(
        &self,
        from: &mut Pipeline,
        (tile, steps): (&Tile, u32),
    ) -> Fragment<R> {
        let shape = &self.product().gemm.shape;
        let mut scales = BlockScales::new(&self.0.scales, shape, tile, from.warp);
        let (mut totals, mut factors) = (Fragment::ZERO, [0.0; 2]);
        from.alternating(
            [steps, 1],
            start::<A, B, R>,
            #[inline(always)]
            |part, begun| {
                totals.update(|index, total| fma(part[index], factors[index[0]], total));
                if let Some(step) = begun {
                    factors = scales.next(step);
                }
            },
        );
        totals
    }
}

/// Without promotion there are registers for the largest tile.
pub static FAST: Persistent<Scaled> = persistent!("fp8_fast_128x256", Fp8<true>, Scaled, 128 x 256);

/// The first is for few rows.
pub static PROMOTED: [Persistent<Promoted>; 3] = [
    persistent!("fp8_64x128", Fp8, Promoted, 64 x 128, stages: 8),
    persistent!("fp8_128x128", Fp8, Promoted, 128 x 128, stages: 6),
    persistent!("fp8_128x192", Fp8, Promoted, 128 x 192),
];

/// The first is for few rows.
pub static BLOCKWISE: [Persistent<Blockwise>; 2] = [
    persistent!("fp8_blocks_64x128", Fp8, Blockwise, 64 x 128, stages: 8),
    persistent!("fp8_blocks_128x128", Fp8, Blockwise, 128 x 128, stages: 6),
];
