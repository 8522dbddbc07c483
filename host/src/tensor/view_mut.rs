//! Writable strided views.

use std::ops::Range;

use crate::{DType, Device, Element, Result, View};

/// An exclusive, strided window on a tensor, for an operator to write.
///
/// No two of its indices reach the same element, and while it lives no other view does, so an
/// output that overlaps an input does not compile:
///
/// ```compile_fail,E0502
/// # use ferrotile::{DType, Device, Tensor, ops};
/// # let stream = Device::cpu().stream().unwrap();
/// let mut x = Tensor::zeros(&stream, &[2, 2], DType::F32).unwrap();
/// ops::add(&stream, x.view(), x.view(), x.view_mut()).unwrap();
/// ```
#[derive(Debug)]
pub struct ViewMut<'a>(pub(super) View<'a>);

impl<'a> ViewMut<'a> {
    /// Views host memory as a row-major tensor of the `cpu` device.
    pub fn from_slice<T: Element>(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        Self(View::of_host(data.as_mut_ptr() as u64, data.len(), T::DTYPE)).reshape(shape)
    }

    /// Views memory that something else allocated. Strides that overlap are refused.
    ///
    /// # Safety
    ///
    /// As for [`View::from_raw_parts`]. Besides, no other operand of the same operation may
    /// share an element with this one, and the caller orders reads of the memory too.
    pub unsafe fn from_raw_parts(
        device: &'a Device,
        address: u64,
        shape: &[usize],
        strides: &[usize],
        dtype: DType,
    ) -> Result<Self> {
        // SAFETY: the caller's contract includes that one.
        let view = unsafe { View::from_raw_parts(device, address, shape, strides, dtype) }?;
        view.layout.require_distinct("from_raw_parts")?;
        Ok(Self(view))
    }

    /// The same window, to read.
    pub fn as_view(&self) -> View<'_> {
        self.0
    }

    /// The same window for a shorter time, so that this one can be used again afterwards.
    pub fn reborrow(&mut self) -> ViewMut<'_> {
        ViewMut(self.0)
    }

    /// See [`View::shape`].
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// See [`View::strides`].
    pub fn strides(&self) -> &[usize] {
        self.0.strides()
    }

    /// See [`View::dtype`].
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// See [`View::len`].
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// See [`View::is_empty`].
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// See [`View::is_dense`].
    pub fn is_dense(&self) -> bool {
        self.0.is_dense()
    }

    /// See [`View::t`].
    pub fn t(self) -> Self {
        Self(self.0.t())
    }

    /// See [`View::permute`].
    pub fn permute(self, axes: &[usize]) -> Result<Self> {
        self.0.permute(axes).map(Self)
    }

    /// See [`View::slice`].
    pub fn slice(self, axis: usize, range: Range<usize>) -> Result<Self> {
        self.0.slice(axis, range).map(Self)
    }

    /// See [`View::reshape`].
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        self.0.reshape(shape).map(Self)
    }

    /// See [`View::strided`]. Strides that overlap are refused.
    pub fn strided(self, offset: usize, shape: &[usize], strides: &[usize]) -> Result<Self> {
        let view = self.0.strided(offset, shape, strides)?;
        view.layout.require_distinct("strided")?;
        Ok(Self(view))
    }

    /// Cuts the view in two along `axis`: the indices before `at`, and the rest.
    pub fn split(self, axis: usize, at: usize) -> Result<(Self, Self)> {
        let front = self.0.slice(axis, 0..at)?;
        let back = self.0.slice(axis, at..self.shape()[axis])?;
        Ok((Self(front), Self(back)))
    }
}
