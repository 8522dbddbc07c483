//! How stages become sums: a main loop for each way of feeding the tensor cores.

use ferrotile_device::mma::{self, Bf16, F16, Operand, Tf32};
use ferrotile_device::{Shared, tma};

use crate::ring::{Consumer, Stage};
use crate::shared::{PRODUCTS, ROW_BYTES, swizzled};
use crate::{Fragment, SharedTile, Sums, partials};

/// The operand type and the unit that multiplies it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// f32 operands, f32 multiply-adds.
    F32,
    /// f32 operands, rounded to tf32 by the kernel or by TMA.
    Tf32,
    /// bf16 operands, f32 sums.
    Bf16,
    /// f16 operands, f32 sums.
    F16,
    /// f32 operands that the host has had split into two f16 parts.
    #[doc(hidden)]
    Split,
    /// 8-bit operands, and sums of 14 bits.
    #[doc(hidden)]
    E4m3,
}

/// Which axis of an operand is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Major {
    /// k: a row-major A, or a B that is stored transposed.
    K,
    /// m in A, n in B.
    Mn,
    /// Whichever the caller has.
    Either,
}

/// Turns a run of stages into one tile of sums.
pub trait MainLoop {
    /// What it multiplies.
    const ARITHMETIC: Arithmetic;
    /// The layouts of A and B that it reads.
    const MAJORS: [Major; 2] = [Major::K; 2];
    /// The bytes of an element in shared memory.
    const ELEMENT_BYTES: u32;
    /// The steps of k in a stage.
    const K: u32 = ROW_BYTES / Self::ELEMENT_BYTES;
    /// The elements along k that lie in memory between one stage and the next.
    const STRIDE: u32 = ROW_BYTES / Self::ELEMENT_BYTES;
    /// The tiles of B in a stage. Each row of a k-major B may have a stage of each part in turn.
    #[doc(hidden)]
    const B_PARTS: u32 = 1;
    /// Whether part of the last tile's results can wait in registers while it runs.
    const HAS_SPARE_REGISTERS: bool = false;

    /// Consumes `steps` stages, at least one. Calls `meanwhile` once, if it can at a time when the
    /// tensor cores are busy.
    fn run<const R: usize>(from: &mut Pipeline, steps: u32, meanwhile: impl Fn()) -> Fragment<R>;
}

/// Lets a closure carry `#[inline(always)]`, which stable Rust takes only on an argument.
#[inline(always)]
fn inlined<F>(closure: F) -> F {
    closure
}

/// One consumer warp's view of the stages, each a tile of A and then one of B.
pub struct Pipeline {
    /// Its place in the ring.
    pub ring: Consumer,
    /// Its number among the warps of its tile; it owns rows `16 * warp` on.
    pub warp: u32,
    /// The rows of the tile.
    pub tile_m: u32,
    /// Whether A is k-major, and whether B is.
    pub k_major: [bool; 2],
    /// The rows and columns from the tile's corner to the product's end.
    pub(crate) remaining: [u32; 2],
    /// Whether an mn-major B has panels of the full width, even if it fills the last only in part.
    pub(crate) has_whole_panels: bool,
}

impl Pipeline {
    /// A view for the warp that has the place `ring`.
    #[inline(always)]
    pub fn new(ring: Consumer, warp: u32, tile_m: u32, k_major: [bool; 2]) -> Self {
        Self { ring, warp, tile_m, k_major, remaining: [u32::MAX; 2], has_whole_panels: false }
    }

    /// This warpgroup's 64 rows of A, and all `cols` of B.
    #[inline(always)]
    pub fn operands<T, const A_MN: bool, const B_MN: bool>(
        &self,
        stage: &Stage,
        cols: usize,
    ) -> (SharedTile<T, A_MN>, SharedTile<T, B_MN>) {
        let at = |row: u32| stage.buffer.add(row * ROW_BYTES);
        let cols = if self.has_whole_panels { cols.next_multiple_of(64) } else { cols };
        (SharedTile::new(at(self.warp / 4 * 64), 64), SharedTile::new(at(self.tile_m), cols as u32))
    }

    /// Whether this lane's sum `index` belongs to the product. Any other may be garbage.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is_inside<const R: usize>(&self, index: [usize; 2]) -> bool {
        let [row, col] = Fragment::<R>::position(self.ring.lane, index);
        (16 * self.warp + row < self.remaining[0]) & (col < self.remaining[1])
    }

    /// This lane's fragments of a 32-bit A in either layout, for each product of the stage.
    #[doc(hidden)]
    #[inline(always)]
    pub fn fragments_of_a(&self, stage: &Stage) -> [[u32; 4]; PRODUCTS as usize] {
        let (lane, mut fragments) = (self.ring.lane, [[0; 4]; PRODUCTS as usize]);
        if self.k_major[0] {
            for i in 0..PRODUCTS {
                let at = swizzled(ROW_BYTES, 16 * self.warp + lane % 16, 32 * i + lane / 16 * 16);
                fragments[i as usize] = mma::load_matrices::<false>(stage.buffer.add(at).cast());
            }
        } else {
            for i in 0..PRODUCTS {
                fragments[i as usize] = self.load_a(stage, i);
            }
        }
        fragments
    }

    /// Has `start` begin a batch of products for each of `steps` stages. A stage is released only
    /// once the next has begun, so that the tensor cores never wait for this thread.
    #[inline(always)]
    pub fn overlap<const R: usize>(
        &mut self,
        sums: &mut Sums<R>,
        steps: u32,
        start: impl Fn(&Self, &mut Sums<R>, &Stage, u32),
        meanwhile: impl Fn(),
    ) -> Fragment<R> {
        /// By this stage, the last tile's stores have left shared memory.
        const SETTLED: u32 = 4;
        let mut previous = None;
        for step in 0..steps.max(1) {
            let stage = self.ring.wait();
            start(self, sums, &stage, step);
            sums.wait::<1>();
            self.release(previous.replace(stage));
            if step + 1 == steps.min(SETTLED) {
                meanwhile();
            }
        }
        sums.wait::<0>();
        self.release(previous);
        sums.fragment()
    }

    #[inline(always)]
    pub(crate) fn release(&self, stage: Option<Stage>) {
        if let Some(stage) = stage {
            self.ring.release(stage);
        }
    }

    /// Tensor cores truncate as they add. This moves their sums to ordinary registers after the
    /// `first` stages, and then after every `interval`. `start` begins a stage's products, and is
    /// told whether to keep the sums.
    #[inline(always)]
    pub fn promoting<const R: usize>(
        &mut self,
        [mut steps, mut first, interval]: [u32; 3],
        start: impl Fn(&Self, &mut Sums<R>, &Stage, bool),
    ) -> Fragment<R> {
        let (mut totals, mut sums) = ([0.0; R], Sums::default());
        while steps != 0 {
            let part = self.overlap(
                &mut sums,
                steps.min(first),
                #[inline(always)]
                |this, sums, stage, step| start(this, sums, stage, step != 0),
                || (),
            );
            partials::add(&mut totals, part.0);
            (steps, first) = (steps - steps.min(first), interval);
        }
        Fragment(totals)
    }

    /// [`Self::promoting`] with no pause for the tensor cores, where there is room for two sets of
    /// sums: they fill one while `promote` takes the other. That is also told the step that has just
    /// begun, if any has, and at step 0 it is given zeros.
    #[inline(always)]
    pub fn alternating<const R: usize>(
        &mut self,
        [steps, interval]: [u32; 2],
        start: impl Fn(&Self, &mut Sums<R>, &Stage, bool),
        mut promote: impl FnMut(Fragment<R>, Option<u32>),
    ) {
        let (mut step, mut previous) = (0u32, None);
        let mut fill = inlined(
            #[inline(always)]
            |own: &mut Sums<R>, other: &mut Sums<R>| {
                let mut begin = inlined(
                    #[inline(always)]
                    |keep| {
                        let stage = self.ring.wait();
                        start(self, own, &stage, keep);
                        own.wait::<1>();
                        self.release(previous.replace(stage));
                    },
                );
                let end = steps.min(step.saturating_add(interval));
                begin(false);
                promote(other.fragment(), Some(step));
                step += 1;
                while interval != 1 && step < end {
                    begin(true);
                    step += 1;
                }
                // If the two ways on met again, `ptxas` would serialise the products.
                if step == steps {
                    own.wait::<0>();
                    self.release(previous.take());
                    promote(own.fragment(), None);
                    return false;
                }
                true
            },
        );
        let (mut even, mut odd) = (Sums::default(), Sums::default());
        while fill(&mut even, &mut odd) && fill(&mut odd, &mut even) {}
    }

    #[inline(always)]
    fn in_place<T: Operand, const A_MN: bool, const B_MN: bool, const R: usize>(
        &mut self,
        steps: u32,
        meanwhile: impl Fn(),
    ) -> Fragment<R> {
        self.overlap(
            &mut Sums::default(),
            steps,
            #[inline(always)]
            |this, sums, stage, _| {
                let (a, b) = this.operands::<T, A_MN, B_MN>(stage, 2 * R);
                sums.start_stage(&a, &b, true);
            },
            meanwhile,
        )
    }

    /// Takes each stage in two halves, so that one half's A loads while the other's multiplies.
    #[inline(always)]
    fn through_registers<const R: usize>(&mut self, steps: u32) -> Fragment<R> {
        const HALF: u32 = PRODUCTS / 2;
        let (mut sums, mut previous) = (Sums::default(), None);
        for _ in 0..steps.max(1) {
            let stage = self.ring.wait();
            let (_, b) = self.operands::<Tf32, false, false>(&stage, 2 * R);
            for half in 0..2 {
                let first = half * HALF;
                let a = [self.load_a(&stage, first), self.load_a(&stage, first + 1)];
                sums.start_from_registers(a, &b.product(first));
                sums.wait::<1>();
                self.release(previous.take());
            }
            // Between a batch of products and its wait, this would crash `ptxas` 12.
            tma::fence_shared();
            previous = Some(stage);
        }
        sums.wait::<0>();
        self.release(previous);
        sums.fragment()
    }

    /// This lane's fragment of an m-major tf32 tile of A, for one product of the stage.
    #[inline(always)]
    fn load_a(&self, stage: &Stage, product: u32) -> [u32; 4] {
        const SIDE: u32 = ROW_BYTES / 4;
        let (group, step) = (self.ring.lane / 4, self.ring.lane % 4);
        // Half of the lanes fetch their two steps of k in the other order, to reach all 32 banks.
        let reversed = group >= 4;
        let (row, k) = (16 * self.warp + group, step + 4 * u32::from(reversed));
        let first = stage.buffer.add(swizzled(ROW_BYTES, row / SIDE * SIDE + k, row % SIDE * 4));
        // Under the swizzle, the other three places differ from the first in fixed bits.
        let load = |rows: u32, steps: u32| {
            let flipped = first.address() ^ swizzled(ROW_BYTES, steps, 4 * rows);
            Shared::<u32>::from_address(flipped).byte_add(8 * product * ROW_BYTES).load()
        };
        let ([a, c], [b, d]) = ([load(0, 0), load(0, 4)], [load(8, 0), load(8, 4)]);
        if reversed { [c, d, a, b] } else { [a, b, c, d] }
    }
}

macro_rules! sixteen_bit {
    ($($format:ident),*) => {$(
        impl MainLoop for $format {
            const ARITHMETIC: Arithmetic = Arithmetic::$format;
            const MAJORS: [Major; 2] = [Major::Either; 2];
            const ELEMENT_BYTES: u32 = 2;
            const HAS_SPARE_REGISTERS: bool = true;

            #[cfg_attr(target_arch = "nvptx64", inline(always))]
            fn run<const R: usize>(from: &mut Pipeline, steps: u32, meanwhile: impl Fn()) -> Fragment<R> {
                // Each layout is a different instruction.
                match from.k_major {
                    [true, true] => from.in_place::<Self, false, false, R>(steps, meanwhile),
                    [true, false] => from.in_place::<Self, false, true, R>(steps, meanwhile),
                    [false, true] => from.in_place::<Self, true, false, R>(steps, meanwhile),
                    [false, false] => from.in_place::<Self, true, true, R>(steps, meanwhile),
                }
            }
        }
    )*};
}
sixteen_bit!(Bf16, F16);

/// TMA rounds to tf32 as it loads. `wgmma` reads tf32 from shared memory only if it is k-major,
/// but takes A from registers too, and the host can make either operand A.
impl MainLoop for Tf32 {
    const ARITHMETIC: Arithmetic = Arithmetic::Tf32;
    const MAJORS: [Major; 2] = [Major::Either, Major::K];
    const ELEMENT_BYTES: u32 = 4;

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn run<const R: usize>(from: &mut Pipeline, steps: u32, meanwhile: impl Fn()) -> Fragment<R> {
        meanwhile();
        match from.k_major[0] {
            true => from.in_place::<Self, false, false, R>(steps, || ()),
            false => from.through_registers(steps),
        }
    }
}
