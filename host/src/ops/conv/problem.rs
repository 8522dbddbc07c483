//! The two products that every pass of a convolution comes down to.

use ferrotile_kernels::conv::{Output, Partials, REDUCE, ReduceArgs};

use super::geometry::{Geometry, Phase};
use super::images::{Images, Windows, unravel};
use crate::ops::dispatch::Threshold;
use crate::ops::gemm;
use crate::{Global, LaunchShape, Result, Work};

/// `output = gate(relu(alpha * windows * filtersᵀ + bias))`: the forward pass, or one phase of the
/// input's gradient.
#[derive(Clone, Copy, Debug)]
pub(super) struct Correlation {
    pub windows: Windows,
    pub filters: Images,
    pub output: Images,
    pub alpha: f32,
    pub bias: Images,
    pub relu: bool,
    pub gate: Images,
    /// Whether zeros surround the images, or nothing does. Kernels always multiply by zeros there.
    pub is_padded: bool,
}

impl Correlation {
    /// The phases of the input's gradient, for a correlation that has `dy`, the weights with inputs
    /// and outputs exchanged, and `dx`; and whether they cover all of `dx`.
    pub fn backwards(&self, geometry: &Geometry) -> (Vec<Self>, bool) {
        let [(down, all_rows), (across, all_cols)] = [0, 1]
            .map(|axis| geometry.phases(axis, self.output.size()[axis], self.filters.size()[axis]));
        let phase = |y: &Phase, x: &Phase| {
            let pixels = |images: Images| images.select(1, y.pixels).select(2, x.pixels);
            let (output, filters) =
                (pixels(self.output), self.filters.select(1, y.taps).select(2, x.taps));
            let windows = Windows {
                positions: output.size(),
                taps: filters.size(),
                origin: [y.origin, x.origin],
                dilation: [y.dilation, x.dilation],
                ..self.windows
            };
            Self { windows, filters, output, gate: pixels(self.gate), ..*self }
        };
        let phases = down.iter().flat_map(|y| across.iter().map(|x| phase(y, x))).collect();
        (phases, all_rows && all_cols)
    }

    /// The correlation that fills the output with zeros.
    pub fn of_no_taps(&self) -> Self {
        let windows = Windows { positions: self.output.size(), taps: [0; 2], ..self.windows };
        let filters = Images { shape: [self.output.channels(), 0, 0, 0], ..self.filters };
        Self { windows, filters, gate: Images::NONE, ..*self }
    }

    /// The output and the fused work, as kernels take them. With `flatten`, pixels that are evenly
    /// spaced are put in one row.
    pub fn kernel_output(&self, flatten: bool) -> Output {
        let flat =
            |images: Images| if images.is_none() { Some(images) } else { images.flattened() };
        let has_runs = [self.output, self.gate, self.bias]
            .iter()
            .all(|images| images.is_none() || images.has_runs_of(4));
        let flattened = flat(self.output).zip(flat(self.gate)).filter(|_| flatten && has_runs);
        let (output, gate) = flattened.unwrap_or((self.output, self.gate));

        let [pixels @ .., channels] = output.shape;
        let (pixels, bias) = (unravel(pixels), self.bias.operand());
        let plain = gemm::Output::plain(output.operand(), [pixels.len, channels as u32]);
        let fused = gemm::Output {
            alpha: self.alpha,
            bias,
            relu: self.relu,
            gate: gate.operand(),
            ..plain
        };
        let mut epilogue = fused.epilogue();
        epilogue.has_runs_of_four = has_runs.into();
        let y_strides = [output, gate].map(|images| images.strides()[1]);
        Output { epilogue, y_strides, pixels, is_matrix: flattened.is_some().into() }
    }
}

/// `weights = gradientᵀ * windows`, and `bias` = the sum of the pixels of `gradient`.
#[derive(Clone, Copy, Debug)]
pub(super) struct WeightGradient {
    pub windows: Windows,
    pub gradient: Images,
    pub weights: Images,
    pub bias: Images,
}

/// The share of a weight gradient that one group of images has.
#[derive(Clone, Copy)]
pub(super) struct GradientPart {
    pub problem: WeightGradient,
    /// A part for each of the plan's splits.
    pub partials: Partials,
    /// Whether an earlier group has written them.
    pub accumulate: bool,
}

impl WeightGradient {
    /// The bias's gradient alone, as part of that of a 1 by 1 kernel with no input channels.
    pub fn of_bias(gradient: Images, bias: Images) -> Self {
        let [batch, height, width, _] = gradient.shape;
        let windows = Images { shape: [batch, height, width, 0], ..gradient }.pixels();
        Self { windows, gradient, weights: Images::NONE, bias }
    }

    pub fn without_bias(&self) -> Self {
        Self { bias: Images::NONE, ..*self }
    }

    /// Takes workspace for `splits` parts of both results, with `taps` columns each.
    pub fn partials(&self, work: &mut Work<'_>, splits: usize, taps: usize) -> Result<Partials> {
        let (rows, runs) = (self.gradient.channels(), Partials::runs_for(taps as u32));
        let address = work.scratch(splits * rows * runs as usize * size_of::<[f32; 4]>())?;
        Ok(Partials { base: Global::from_address(address), rows: rows as u32, runs })
    }

    /// Adds up the parts into the results. Their columns are `taps` by y, x and channel, where the
    /// channels hold `folded` taps of the weights.
    ///
    /// # Safety
    ///
    /// The results must be declared to `work`, and the parts must lie in its workspace.
    pub unsafe fn reduce(
        &self,
        work: &mut Work<'_>,
        partials: Partials,
        splits: usize,
        taps: [usize; 3],
        [rows, cols]: [usize; 2],
    ) -> Result<()> {
        let args = ReduceArgs {
            partials,
            splits: splits as u32,
            channels: unravel([rows, cols, self.windows.images.channels()]),
            runs: unravel([1, partials.rows as usize, partials.runs as usize]),
            taps: unravel(taps),
            weights: self.weights.floats,
            bias: self.bias.transposed().floats,
        };
        // Each thread along y gets a few splits, and the rest of the block lies along x.
        let each = Threshold::ReducedSplits.count() as u32;
        let down = (args.splits / each).next_power_of_two().clamp(args.splits.min(2), 64);
        let across = (256 / down).max(8);
        let shape = LaunchShape::new([args.runs.len.div_ceil(across), 1, 1], [across, down, 1]);
        // SAFETY: the caller's.
        unsafe { work.launch(&REDUCE, shape, &args) }
    }
}
