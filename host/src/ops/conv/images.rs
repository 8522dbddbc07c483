//! Tensors as the convolution kernels see them: by image, y, x and channel.

use std::array::from_fn;
use std::ops::Range;

use ferrotile_kernels::conv::{Patches, Unravel};
use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::Matrix;
use ferrotile_kernels::strided::{Floats, Strided};

use super::geometry::Progression;
use crate::ops::gemm::Operand;
use crate::{Global, Result, View};

/// A batch of images with any strides. Weights are an image for each output channel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Images {
    /// An axis of one element has stride 0, so that it never looks misaligned.
    pub floats: Floats,
    pub shape: [usize; 4],
}

impl Images {
    /// Stands for a tensor that was left out.
    pub const NONE: Self = Self {
        floats: Floats {
            place: Strided { base: Global::NULL, strides: [0; 4] },
            float: Float::F32,
        },
        shape: [0; 4],
    };

    fn new(address: u64, float: Float, shape: [usize; 4], strides: [u64; 4]) -> Self {
        let strides = from_fn(|axis| if shape[axis] > 1 { strides[axis] } else { 0 });
        let place = Strided { base: Global::from_address(address), strides };
        Self { floats: Floats { place, float }, shape }
    }

    /// Describes a view whose axes are image, channel, y and x, or only channel.
    pub fn of(op: &'static str, view: &View<'_>) -> Result<Self> {
        let (shape, strides) = match (view.shape(), view.strides()) {
            (&[n, c, h, w], &[sn, sc, sh, sw]) => ([n, h, w, c], [sn, sh, sw, sc]),
            (shape, strides) => ([1, 1, 1, shape[0]], [0, 0, 0, strides[0]]),
        };
        Ok(Self::new(view.address(), view.dtype().float(op)?, shape, strides.map(|s| s as u64)))
    }

    /// Channels-last, with no gaps.
    pub fn dense(address: u64, float: Float, shape: [usize; 4]) -> Self {
        let strides = from_fn(|axis| shape[axis + 1..].iter().product::<usize>() as u64);
        Self::new(address, float, shape, strides)
    }

    pub fn address(&self) -> u64 {
        self.floats.place.base.address()
    }

    pub fn strides(&self) -> [u64; 4] {
        self.floats.place.strides
    }

    /// The address of one element.
    pub fn address_of(&self, at: [usize; 4]) -> u64 {
        let index = self.floats.place.offset(at.map(|i| i as u64));
        self.address().wrapping_add(index.wrapping_mul(self.floats.float.bytes().into()))
    }

    pub fn is_none(&self) -> bool {
        self.floats.place.base.is_null()
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    pub fn size(&self) -> [usize; 2] {
        [self.shape[1], self.shape[2]]
    }

    pub fn channels(&self) -> usize {
        self.shape[3]
    }

    /// Whether 32 bits can count from the first element to the last.
    pub fn is_near(&self) -> bool {
        let last = self.shape.map(|size| size.saturating_sub(1) as u64);
        self.floats.place.offset(last) <= u32::MAX.into()
    }

    /// Whether every pixel's channels are whole aligned runs of `run`.
    pub fn has_runs_of(&self, run: usize) -> bool {
        let [outer @ .., channel] = self.strides();
        channel == 1
            && self.channels().is_multiple_of(run)
            && outer.iter().all(|stride| stride.is_multiple_of(run as u64))
            && self.address().is_multiple_of(run as u64 * u64::from(self.floats.float.bytes()))
    }

    /// The same pixels in one row, if they are evenly spaced.
    pub fn flattened(&self) -> Option<Self> {
        let ([.., channel_stride], mut pixels, mut step) = (self.strides(), 1, 0);
        for axis in [2, 1, 0].into_iter().filter(|&axis| self.shape[axis] != 1) {
            if pixels == 1 {
                step = self.strides()[axis];
            }
            if self.strides()[axis] != step.wrapping_mul(pixels as u64) {
                return None;
            }
            pixels *= self.shape[axis];
        }
        let shape = [1, 1, pixels, self.channels()];
        Some(Self::new(self.address(), self.floats.float, shape, [0, 0, step, channel_stride]))
    }

    /// The pixels of each image in one row, if they are evenly spaced.
    pub fn each_flattened(&self) -> Option<Self> {
        let mut flat = self.group(&(0..1)).flattened()?;
        (flat.shape[0], flat.floats.place.strides[0]) = (self.shape[0], self.strides()[0]);
        Some(flat)
    }

    /// The bytes that they fill, if they are channels-last or in planes with no gaps.
    pub fn dense_bytes(&self) -> Option<usize> {
        let has_no_gaps = |axes: [usize; 4]| {
            let mut covered = 1;
            axes.into_iter().filter(|&axis| self.shape[axis] != 1).all(|axis| {
                let is_next = self.strides()[axis] == covered;
                covered *= self.shape[axis] as u64;
                is_next
            })
        };
        let bytes = self.shape.iter().product::<usize>() * self.floats.float.bytes() as usize;
        (has_no_gaps([3, 2, 1, 0]) || has_no_gaps([2, 1, 3, 0])).then_some(bytes)
    }

    /// The first row of each image, as a matrix of pixels by channels.
    pub fn operand(&self) -> Operand {
        let [batch_stride, _, row_stride, col_stride] = self.strides();
        let matrix = Matrix { base: self.floats.place.base, row_stride, col_stride, batch_stride };
        Operand { matrix, float: self.floats.float }
    }

    /// The sizes from the channels outwards, and the bytes between neighbours along all but those.
    pub fn for_tma(&self) -> ([u64; 4], [u64; 3]) {
        let bytes = |axis: usize| self.strides()[axis] * u64::from(self.floats.float.bytes());
        (
            [3, 2, 1, 0].map(|axis| self.shape[axis] as u64),
            [2, 1, 0].map(|axis| bytes(axis).max(16)),
        )
    }

    /// Keeps `indices` along `axis`.
    pub fn select(mut self, axis: usize, indices: Progression) -> Self {
        if self.is_none() {
            return self;
        }
        let address = self.address_of(from_fn(|i| if i == axis { indices.first } else { 0 }));
        let mut strides = self.strides();
        strides[axis] = strides[axis].wrapping_mul(indices.step as u64);
        self.shape[axis] = indices.count;
        Self::new(address, self.floats.float, self.shape, strides)
    }

    /// Keeps some of the images.
    pub fn group(self, images: &Range<usize>) -> Self {
        self.select(0, Progression::below(images.end, images.start, 1))
    }

    /// Exchanges images and channels, which for weights are outputs and inputs.
    pub fn transposed(self) -> Self {
        self.permuted([3, 1, 2, 0])
    }

    /// The same elements, with `axes` in this order.
    pub fn permuted(mut self, axes: [usize; 4]) -> Self {
        self.floats.place.strides = axes.map(|axis| self.strides()[axis]);
        Self { shape: axes.map(|axis| self.shape[axis]), ..self }
    }

    /// A window for each pixel.
    pub fn pixels(self) -> Windows {
        let (origin, stride, dilation) = ([0; 2], [1; 2], [1; 2]);
        Windows {
            images: self,
            positions: self.size(),
            taps: [1; 2],
            spare_channels: 0,
            origin,
            stride,
            dilation,
        }
    }

    /// The windows whose matrix is a channels-last copy. A warp that transposes reads down the
    /// rows, so those should be neighbours in memory.
    pub fn in_rows(self) -> Windows {
        if self.strides()[0] == 1 { self.whole() } else { self.pixels() }
    }

    /// A window for each image.
    pub fn whole(self) -> Windows {
        Windows { positions: [1; 2], taps: self.size(), ..self.pixels() }
    }
}

/// Windows on images, which form a matrix of [`Patches`]. Pairs are along y and x.
#[derive(Clone, Copy, Debug)]
pub(super) struct Windows {
    pub images: Images,
    /// The windows on one image.
    pub positions: [usize; 2],
    /// The pixels of one window.
    pub taps: [usize; 2],
    /// The zeros that follow the channels of each pixel.
    pub spare_channels: usize,
    pub origin: [i32; 2],
    pub stride: [i32; 2],
    pub dilation: [i32; 2],
}

impl Windows {
    /// The rows of the matrix.
    pub fn rows(&self) -> usize {
        self.images.shape[0] * self.positions[0] * self.positions[1]
    }

    /// Its columns.
    pub fn cols(&self) -> usize {
        self.taps[0] * self.taps[1] * self.channels()
    }

    /// Where a tap of a window lies along `axis`, if that is within the images.
    pub fn along(&self, axis: usize, position: usize, tap: usize) -> Option<usize> {
        let start = self.origin[axis] + self.stride[axis] * position as i32;
        let at = usize::try_from(start + self.dilation[axis] * tap as i32).ok();
        at.filter(|&at| at < self.images.size()[axis])
    }

    /// Whether any window hangs over an edge.
    pub fn overhang(&self) -> bool {
        let ends = |count: usize| [0, count - 1].into_iter();
        let hangs = |axis: usize| {
            ends(self.positions[axis])
                .any(|at| ends(self.taps[axis]).any(|tap| self.along(axis, at, tap).is_none()))
        };
        self.rows() > 0 && self.cols() > 0 && (0..2).any(hangs)
    }

    /// The same windows on other images.
    pub fn on(self, images: Images) -> Self {
        Self { images, ..self }
    }

    /// The same windows, with zeros that bring each pixel up to `channels`.
    pub fn padded(self, channels: usize) -> Self {
        Self { spare_channels: channels - self.images.channels(), ..self }
    }

    fn channels(&self) -> usize {
        self.images.channels() + self.spare_channels
    }

    /// The matrix as kernels take it.
    pub fn patches(&self) -> Patches {
        let [batch, size @ ..] = self.images.shape;
        Patches {
            images: self.images.floats,
            size: size.map(|size| size as u32),
            pixels: unravel([batch, self.positions[0], self.positions[1]]),
            taps: unravel([self.taps[0], self.taps[1], self.channels()]),
            origin: self.origin,
            stride: self.stride,
            dilation: self.dilation,
        }
    }
}

/// Numbers the positions along axes of these sizes.
pub(super) fn unravel(sizes: [usize; 3]) -> Unravel {
    Unravel::new(if sizes.contains(&0) { [0; 3] } else { sizes.map(|size| size as u32) })
}

/// `0..end` in pieces of at most `most`; one empty piece if it is empty.
pub(super) fn pieces(end: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let most = most.clamp(1, end.max(1));
    (0..end.max(1)).step_by(most).map(move |start| start..end.min(start + most))
}
