//! Shapes and strides: the arithmetic behind views.

use std::ops::Range;

use crate::{Error, Result};

/// The most axes that a tensor or view can have.
pub const MAX_RANK: usize = 4;

/// Keeps element counts, and offsets in bytes, far from overflow.
const MAX_ELEMENTS: usize = isize::MAX as usize / 8;

/// A shape with strides in elements, whose length and span are at most [`MAX_ELEMENTS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    rank: usize,
    shape: [usize; MAX_RANK],
    strides: [usize; MAX_RANK],
}

impl Layout {
    /// Row-major, with no gaps.
    pub fn dense(op: &'static str, shape: &[usize]) -> Result<Self> {
        let rank = shape.len();
        if rank > MAX_RANK {
            return Err(Error::shape(op, format!("{shape:?} has more than {MAX_RANK} axes")));
        }
        let mut layout = Self { rank, shape: [1; MAX_RANK], strides: [0; MAX_RANK] };
        let mut stride = 1usize;
        for axis in (0..rank).rev() {
            (layout.shape[axis], layout.strides[axis]) = (shape[axis], stride);
            stride = stride.saturating_mul(shape[axis].max(1));
        }
        if stride > MAX_ELEMENTS {
            return Err(Error::shape(op, format!("{shape:?} has too many elements to address")));
        }
        Ok(layout)
    }

    pub fn strided(op: &'static str, shape: &[usize], strides: &[usize]) -> Result<Self> {
        let mut layout = Self::dense(op, shape)?;
        if strides.len() != shape.len() {
            return Err(Error::shape(op, format!("shape {shape:?} has strides {strides:?}")));
        }
        layout.strides[..shape.len()].copy_from_slice(strides);
        if layout.span() > MAX_ELEMENTS {
            return Err(Error::shape(op, format!("strides {strides:?} are too large to address")));
        }
        Ok(layout)
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    pub fn strides(&self) -> &[usize] {
        &self.strides[..self.rank]
    }

    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// The distance from the first element to just past the last.
    pub fn span(&self) -> usize {
        if self.len() == 0 {
            return 0;
        }
        self.long_axes()
            .fold(1, |span, (size, stride)| span.saturating_add(stride.saturating_mul(size - 1)))
    }

    /// Size and stride of the axes whose stride matters, outermost first.
    fn long_axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.shape.into_iter().zip(self.strides).take(self.rank).filter(|&(size, _)| size > 1)
    }

    pub fn is_dense(&self) -> bool {
        let follows = |inner: usize, (size, stride)| (stride == inner).then(|| inner * size);
        self.len() == 0 || self.long_axes().rev().try_fold(1, follows).is_some()
    }

    /// Refuses a layout in which two indices may reach one element: each axis must step over
    /// everything that the axes with smaller strides cover.
    pub fn require_distinct(&self, op: &'static str) -> Result<()> {
        let mut axes = [(0, 1); MAX_RANK];
        for (slot, (size, stride)) in axes.iter_mut().zip(self.long_axes()) {
            *slot = (stride, size);
        }
        axes.sort_unstable();
        let clears = |covered: usize, (stride, size): (usize, usize)| {
            (size == 1 || stride >= covered).then(|| covered + stride * (size - 1))
        };
        if self.len() == 0 || axes.into_iter().try_fold(1, clears).is_some() {
            return Ok(());
        }
        let (shape, strides) = (self.shape(), self.strides());
        Err(Error::shape(op, format!("output {shape:?} with strides {strides:?} overlaps itself")))
    }

    pub fn transposed(mut self) -> Self {
        if self.rank >= 2 {
            self.shape.swap(self.rank - 2, self.rank - 1);
            self.strides.swap(self.rank - 2, self.rank - 1);
        }
        self
    }

    pub fn permuted(self, axes: &[usize]) -> Result<Self> {
        if axes.len() != self.rank || !(0..self.rank).all(|axis| axes.contains(&axis)) {
            let problem = format!("{axes:?} is no ordering of the axes of {:?}", self.shape());
            return Err(Error::shape("permute", problem));
        }
        let mut layout = self;
        for (to, &from) in axes.iter().enumerate() {
            (layout.shape[to], layout.strides[to]) = (self.shape[from], self.strides[from]);
        }
        Ok(layout)
    }

    /// The part within `range` along `axis`, and the offset of its first element.
    pub fn sliced(mut self, axis: usize, range: Range<usize>) -> Result<(Self, usize)> {
        if axis >= self.rank || range.start > range.end || range.end > self.shape[axis] {
            let problem = format!("{range:?} on axis {axis} is outside {:?}", self.shape());
            return Err(Error::shape("slice", problem));
        }
        self.shape[axis] = range.len();
        Ok((self, if self.len() == 0 { 0 } else { range.start * self.strides[axis] }))
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshaped(self, shape: &[usize]) -> Result<Self> {
        let mut layout = Self::dense("reshape", shape)?;
        let refuse = |why: &str| {
            Error::shape("reshape", format!("cannot view {:?} as {shape:?}: {why}", self.shape()))
        };
        if layout.len() != self.len() {
            return Err(refuse("the numbers of elements differ"));
        }
        if self.is_dense() {
            return Ok(layout);
        }
        // From the innermost axis out, cut new axes from runs of evenly spaced elements.
        let mut old = self.long_axes().rev();
        let (mut run, mut step) = (1, 1);
        for axis in (0..layout.rank).rev() {
            while run % shape[axis] != 0 {
                match old.next() {
                    Some((size, stride)) if run == 1 => (run, step) = (size, stride),
                    Some((size, stride)) if stride == step * run => run *= size,
                    _ => return Err(refuse("the strides need a copy first")),
                }
            }
            layout.strides[axis] = step;
            (run, step) = (run / shape[axis], step * shape[axis]);
        }
        Ok(layout)
    }

    /// Repeats axes of size 1 and adds leading axes, by NumPy's rule.
    pub fn broadcast(self, op: &'static str, shape: &[usize]) -> Result<Self> {
        let mut layout = Self::dense(op, shape)?;
        let refuse =
            || Error::shape(op, format!("cannot broadcast {:?} to {shape:?}", self.shape()));
        let added = layout.rank.checked_sub(self.rank).ok_or_else(refuse)?;
        layout.strides = [0; MAX_RANK];
        for axis in 0..self.rank {
            if self.shape[axis] == shape[added + axis] {
                layout.strides[added + axis] = self.strides[axis];
            } else if self.shape[axis] != 1 {
                return Err(refuse());
            }
        }
        Ok(layout)
    }
}
