//! Plans and launches Hopper's kernels for stride 1, which work on bands of the images.

use ferrotile_kernels::conv::halo::{
    Bands, CORRELATIONS, GRADIENTS, HaloCorrelationArgs, HaloGradientArgs, MOST_LINES, OUTPUTS,
    PART, PIXEL_BYTES, SLOTS, STAGING_BYTES, filter_box,
};
use ferrotile_kernels::conv::{Implicit, Partials};
use ferrotile_kernels::divisor::Divisor;
use ferrotile_kernels::gemm::Arithmetic;

use super::Settings;
use super::images::{Images, Windows, unravel};
use super::problem::{Correlation, WeightGradient};
use crate::{DeviceInfo, LaunchShape, Result, TensorMap, TensorMapElement, TensorMapSpec, Work};

const PIXEL: usize = PIXEL_BYTES as usize;
/// The longest side of a TMA box.
const MOST_BOX: usize = 256;
/// Wider images are cut into columns, which leaves a band room for several rows.
const MOST_WIDTH: usize = 80;
/// The bytes that an SM takes in each clock while all are loading.
const LOAD_RATE: usize = 24;
/// The clocks that changing to another band costs.
const BAND_CLOCKS: usize = 200;

/// A kernel, and how it is to cut the images.
#[derive(Clone, Copy)]
pub(super) struct Plan<A: 'static> {
    entry: &'static Implicit<A>,
    cut: Cut,
    stage_bytes: usize,
    stages: usize,
    /// The tiles of channels, and the blocks that share the bands of each.
    tiles: usize,
    pub sharers: usize,
    /// Its estimated time.
    pub clocks: usize,
}

/// Bands of one size. Pairs are y and x.
#[derive(Clone, Copy)]
struct Cut {
    size: [usize; 2],
    /// How much larger than that the box is.
    halo: [usize; 2],
    /// The outputs and gaps that are multiplied: whole steps of the kernel.
    rows: usize,
}

impl Cut {
    /// Bands `width` wide, of each height that TMA can load. `rows` gives [`Self::rows`] from the
    /// height and the width of the box.
    fn of_each_height(
        windows: &Windows,
        width: usize,
        rows: impl Fn(usize, usize) -> usize,
    ) -> impl Iterator<Item = Self> {
        let halo =
            [0, 1].map(|i| (windows.taps[i] - 1) * windows.dilation[i].unsigned_abs() as usize);
        let fits = windows.stride == [1; 2] && width + halo[1] <= MOST_BOX;
        let tallest =
            if fits { windows.positions[0].min(MOST_BOX.saturating_sub(halo[0])) } else { 0 };
        (1..=tallest).map(move |height| Self {
            size: [height, width],
            halo,
            rows: rows(height, width + halo[1]),
        })
    }

    fn box_size(&self) -> [usize; 2] {
        [self.size[0] + self.halo[0], self.size[1] + self.halo[1]]
    }

    fn box_bytes(&self) -> usize {
        self.box_size()[0] * self.box_size()[1] * PIXEL
    }

    /// The box, and whatever the last tap reads beyond it.
    fn plane_bytes(&self) -> usize {
        let last = self.halo[0] * self.box_size()[1] + self.halo[1];
        ((last + self.rows) * PIXEL).max(self.box_bytes()).next_multiple_of(1024)
    }

    fn grid(&self, windows: &Windows) -> [usize; 3] {
        let [down, across] = [0, 1].map(|i| windows.positions[i].div_ceil(self.size[i]));
        [windows.images.shape[0], down, across]
    }
}

/// What one band of a cut takes.
struct Demand {
    stage_bytes: usize,
    loaded_bytes: usize,
    steps: usize,
}

impl<A> Plan<A> {
    /// The quickest of `cuts` whose stages fit in `room` bytes.
    fn best(
        entry: &'static Implicit<A>,
        windows: &Windows,
        card: &DeviceInfo,
        [tiles, room]: [usize; 2],
        cuts: impl Iterator<Item = Cut>,
        demand: impl Fn(&Cut) -> Demand,
    ) -> Option<Self> {
        let plan = |cut: Cut| {
            let Demand { stage_bytes, loaded_bytes, steps } = demand(&cut);
            let bands: usize = cut.grid(windows).iter().product();
            let rounds = bands.div_ceil((card.sm_count as usize / tiles).max(1));
            let stages = (room / stage_bytes).min(Bands::MOST_STAGES as usize).min(rounds);
            let (loading, summing) = (loaded_bytes / LOAD_RATE, steps * entry.step_clocks as usize);
            let each = if stages > 1 { loading.max(summing) } else { loading + summing };
            let clocks = loading + summing + (rounds - 1) * (each + BAND_CLOCKS);
            let clocks = clocks * tiles.div_ceil(card.sm_count as usize);
            let sharers = bands.div_ceil(rounds);
            (stages > 0).then_some(Self { entry, cut, stage_bytes, stages, tiles, sharers, clocks })
        };
        cuts.map_while(plan).min_by_key(|plan| plan.clocks)
    }

    fn bands(&self, windows: &Windows) -> Bands {
        let (cut, narrow) = (&self.cut, |size: usize| size as u32);
        let pitch = cut.box_size()[1];
        // Taps run backwards along both axes or neither, and then start at the far side of the box.
        let [down, across] = [0, 1].map(|i| if windows.dilation[i] < 0 { cut.halo[i] } else { 0 });
        let tap_step = |i: usize, pixels: usize| match windows.taps[i] {
            1 => 0,
            _ => windows.dilation[i].unsigned_abs() * narrow(pixels * PIXEL),
        };
        Bands {
            grid: unravel(cut.grid(windows)),
            size: cut.size.map(narrow),
            positions: windows.positions.map(narrow),
            pitch: Divisor::new(narrow(pitch)),
            corner: [windows.origin[0] - down as i32, windows.origin[1] - across as i32],
            taps: windows.taps.map(narrow),
            tap_steps: [tap_step(0, pitch), tap_step(1, 1)],
            box_bytes: narrow(cut.box_bytes()),
            plane_bytes: narrow(cut.plane_bytes()),
            stage_bytes: narrow(self.stage_bytes),
            stages: narrow(self.stages),
            sharers: Divisor::new(narrow(self.sharers)),
        }
    }

    fn element(&self) -> TensorMapElement {
        match self.entry.arithmetic {
            Arithmetic::Bf16 => TensorMapElement::Bf16,
            Arithmetic::F16 => TensorMapElement::F16,
            _ => TensorMapElement::Tf32,
        }
    }

    /// Describes `images` to TMA, with a box of `channels` by `[height, width]`.
    fn map(
        &self,
        work: &Work<'_>,
        images: &Images,
        channels: u32,
        size: [usize; 2],
    ) -> Result<TensorMap> {
        let bytes = images.floats.float.bytes();
        let dims = [3, 2, 1, 0].map(|axis| images.shape[axis] as u64);
        let strides = [2, 1, 0].map(|axis| (images.strides()[axis] * u64::from(bytes)).max(16));
        let box_dims = [channels, size[1] as u32, size[0] as u32, 1];
        let swizzle = if channels * bytes == PIXEL_BYTES { PIXEL_BYTES } else { 0 };
        let spec = TensorMapSpec::new(self.element(), images.address(), &dims, &strides, &box_dims);
        work.tensor_map(&spec.swizzle(swizzle).l2_promotion(128))
    }

    fn launch_shape(&self) -> LaunchShape {
        LaunchShape::linear((self.tiles * self.sharers) as u32, self.entry.kernel.info.threads)
    }
}

impl Plan<HaloCorrelationArgs> {
    /// The best plan for `problem`, if there is any.
    pub fn correlation(
        problem: &Correlation,
        settings: &Settings<'_>,
        card: &DeviceInfo,
    ) -> Option<Self> {
        let (windows, outputs) = (&problem.windows, problem.output.channels());
        let width = windows.positions[1].div_ceil(windows.positions[1].div_ceil(MOST_WIDTH));
        let plan = |entry: &'static Implicit<_>| {
            let [_, cols, plane_channels] = entry.tile.map(|size| size as usize);
            let planes = windows.images.channels().div_ceil(plane_channels);
            let steps = windows.taps[0] * windows.taps[1] * planes;
            let room = (STAGING_BYTES as usize).checked_sub(steps * cols * PIXEL)?;
            let rows = |height: usize, pitch: usize| {
                ((height - 1) * pitch + width).next_multiple_of(PART as usize)
            };
            let demand = |cut: &Cut| Demand {
                stage_bytes: planes * cut.plane_bytes(),
                loaded_bytes: planes * cut.box_bytes(),
                steps: cut.rows / PART as usize * steps,
            };
            let cuts = Cut::of_each_height(windows, width, rows);
            Self::best(entry, windows, card, [outputs.div_ceil(cols), room], cuts, demand)
                .filter(|_| windows.taps[0] * planes <= MOST_LINES as usize)
        };
        let plans = settings.runnable(CORRELATIONS, card).filter_map(plan);
        plans.min_by_key(|plan| plan.clocks).filter(|_| outputs.is_multiple_of(4))
    }

    /// What the channels of a filter must be a multiple of.
    pub fn plane_channels(&self) -> usize {
        self.entry.tile[2] as usize
    }

    /// # Safety
    ///
    /// The problem's tensors must be declared to `work`. Its images must be in aligned chunks of
    /// the kernel's type, and so must its filters, each without gaps and in whole planes.
    pub unsafe fn launch(&self, work: &mut Work<'_>, problem: &Correlation) -> Result<()> {
        let (Correlation { windows, filters, .. }, channels) = (problem, self.entry.tile[2]);
        let (dims, strides, sides) = filter_box(filters.shape[0] as u64);
        let dims = [filters.whole().cols() as u64, dims[0], dims[1], dims[2]];
        let strides =
            strides.map(|n| n * filters.strides()[0] * u64::from(filters.floats.float.bytes()));
        let box_dims = [channels, sides[0], sides[1], sides[2]];
        let spec =
            TensorMapSpec::new(self.element(), filters.address(), &dims, &strides, &box_dims);
        let args = HaloCorrelationArgs {
            images: self.map(work, &windows.images, channels, self.cut.box_size())?,
            filters: work.tensor_map(&spec.swizzle(PIXEL_BYTES).l2_promotion(128))?,
            bands: self.bands(windows),
            planes: filters.channels() as u32 / channels,
            reversed: (windows.dilation[0] < 0).into(),
            output: problem.kernel_output(false),
        };
        // SAFETY: the caller's, and the stages fit.
        unsafe { work.launch(&self.entry.kernel, self.launch_shape(), &args) }
    }
}

impl Plan<HaloGradientArgs> {
    /// The best plan for `problem`, if there is any. It serves for fewer images too.
    pub fn gradient(
        problem: &WeightGradient,
        settings: &Settings<'_>,
        card: &DeviceInfo,
    ) -> Option<Self> {
        let (entry, windows) = (settings.runnable(GRADIENTS, card).next()?, &problem.windows);
        let (step, gradient_bytes) =
            (entry.tile[2] as usize, (OUTPUTS * settings.storage.bytes()) as usize);
        let rows = |height: usize, pitch: usize| (height * pitch).next_multiple_of(step);
        let demand = |cut: &Cut| Demand {
            stage_bytes: cut.plane_bytes() + cut.rows * gradient_bytes,
            loaded_bytes: cut.box_bytes() + cut.rows * gradient_bytes,
            steps: cut.rows / step,
        };
        let tiles = Self::tiles(entry, problem).iter().product();
        let room = (STAGING_BYTES - HaloGradientArgs::RESERVED_BYTES) as usize;
        let cuts = Cut::of_each_height(windows, windows.positions[1], rows);
        Self::best(entry, windows, card, [tiles, room], cuts, demand)
    }

    fn tiles(entry: &Implicit<HaloGradientArgs>, problem: &WeightGradient) -> [usize; 3] {
        let Windows { images, taps, .. } = problem.windows;
        [
            problem.gradient.channels().div_ceil(OUTPUTS as usize),
            images.channels().div_ceil(entry.tile[1] as usize),
            (taps[0] * taps[1] + 1).div_ceil(SLOTS as usize),
        ]
    }

    /// # Safety
    ///
    /// Both inputs must be declared to `work`, and be in aligned chunks of the kernel's type.
    /// `partials` must have a part for each sharer.
    pub unsafe fn launch(
        &self,
        work: &mut Work<'_>,
        problem: &WeightGradient,
        partials: Partials,
        accumulate: bool,
    ) -> Result<()> {
        let (windows, box_size) = (&problem.windows, self.cut.box_size());
        let args = HaloGradientArgs {
            images: self.map(work, &windows.images, self.entry.tile[1], box_size)?,
            gradient: self.map(
                work,
                &problem.gradient,
                OUTPUTS,
                [self.cut.size[0], box_size[1]],
            )?,
            bands: self.bands(windows),
            tiles: unravel(Self::tiles(self.entry, problem)),
            taps_across: Divisor::new(windows.taps[1] as u32),
            channels: windows.images.channels() as u32,
            partials,
            accumulate: accumulate.into(),
        };
        // SAFETY: the caller's, and the stages fit.
        unsafe { work.launch(&self.entry.kernel, self.launch_shape(), &args) }
    }
}
