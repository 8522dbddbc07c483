//! The ways in which the implicit path can run one part of a pass.

use std::fmt;

use super::images::Windows;
use super::persistent::im2col_reaches;
use super::problem::{Correlation, GradientPart};
use super::reader::Reader;
use crate::Precision;
use crate::ops::dispatch::{Nanoseconds, Operation, Threshold};

/// The clock at which the kernels' steps were counted.
pub(super) const CLOCKS_A_NANOSECOND: f64 = 1.755;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Correlation,
    WeightGradient,
}

/// Everything about a problem that its plans depend on. Pairs are along y and x.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Class {
    pub kind: Kind,
    pub precision: Precision,
    pub reader: Reader,
    pub batch: usize,
    /// Those of the images as the kernel sees them, with any padding.
    pub channels: usize,
    pub outputs: usize,
    pub positions: [usize; 2],
    pub taps: [usize; 2],
    pub stride: [i32; 2],
    pub dilation: [i32; 2],
    /// Whether TMA's im2col mode can load the windows.
    pub im2col_reaches: bool,
    /// Whether `f32-split` has room for the parts that tensor cores need.
    pub may_split: bool,
    /// Wider images are cut into columns, for the kernels that work on bands.
    pub band_width: usize,
}

impl Class {
    pub fn new(
        kind: Kind,
        precision: Precision,
        reader: Reader,
        windows: &Windows,
        outputs: usize,
    ) -> Self {
        let Windows { images, positions, taps, stride, dilation, .. } = *windows;
        let (batch, channels) = (images.shape[0], reader.channels(&images));
        Self {
            kind,
            precision,
            reader,
            batch,
            channels,
            outputs,
            positions,
            taps,
            stride,
            dilation,
            im2col_reaches: im2col_reaches(windows),
            may_split: false,
            band_width: Threshold::BandWidth.count(),
        }
    }

    /// The m, n and k of the matrix product that it is.
    pub fn size(&self) -> [usize; 3] {
        let pixels = self.batch * self.positions[0] * self.positions[1];
        let taps = self.taps[0] * self.taps[1] * self.channels;
        match self.kind {
            Kind::Correlation => [pixels, self.outputs, taps],
            Kind::WeightGradient => [self.outputs, taps, pixels],
        }
    }
}

/// Its key in the tuning file.
impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn pair<T: fmt::Display>([y, x]: [T; 2]) -> String {
            format!("{y}x{x}")
        }
        let Self { precision, batch, channels, outputs, .. } = self;
        let kind = match self.kind {
            Kind::Correlation => "correlation",
            Kind::WeightGradient => "dW",
        };
        write!(f, "{precision} {kind} {batch}*{} {channels}>{outputs}", pair(self.positions))?;
        write!(f, " taps={} stride={}", pair(self.taps), pair(self.stride))?;
        write!(f, " dilation={}", pair(self.dilation))?;
        f.write_str(if self.reader.thin { " thin" } else { "" })
    }
}

/// One way to run a part of a convolution: a kernel, and how it is launched.
#[derive(Clone, Copy)]
pub struct ConvPlan {
    pub(super) class: Class,
    /// The kernel's place in the catalog of its kind, and its name.
    pub(super) kernel: usize,
    pub(super) name: &'static str,
    /// The blocks that share the pixels. In a weight gradient each writes partial sums.
    pub(super) splits: usize,
    /// The rows of outputs in a band, for the kernels that work on bands.
    pub(super) band_height: Option<usize>,
    /// The tiles that a cluster covers, down and across.
    pub(super) cluster: [u32; 2],
    /// Whether a weight gradient's kernel also gives that of the bias.
    pub(super) sums_bias: bool,
    /// Whether its family takes the output's gradient in any layout, and makes the copy itself.
    pub(super) copies_gradient: bool,
    pub(super) nanoseconds: Nanoseconds,
}

impl ConvPlan {
    /// A kernel of the catalog, with nothing chosen yet.
    pub(super) fn plain(class: Class, kernel: usize, name: &'static str) -> Self {
        Self {
            class,
            kernel,
            name,
            splits: 1,
            band_height: None,
            cluster: [1; 2],
            sums_bias: true,
            copies_gradient: false,
            nanoseconds: 0.0,
        }
    }
}

impl Operation for Correlation {
    type Plan = ConvPlan;
}

impl Operation for GradientPart {
    type Plan = ConvPlan;
}

/// Names the plan in full: two plans for one part differ exactly when their texts do.
impl fmt::Display for ConvPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.name.to_owned();
        if let Some(height) = self.band_height {
            text += &format!(" bands of {height}");
        }
        if self.cluster != [1; 2] {
            text += &format!(" cluster {}x{}", self.cluster[0], self.cluster[1]);
        }
        if self.class.kind == Kind::WeightGradient && self.splits > 1 {
            text += &format!(" split-k {}", self.splits);
        }
        f.pad(&text)
    }
}

impl fmt::Debug for ConvPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
