//! Copies between host slices and views.

use super::layout::Layout;
use crate::{DType, Element, Error, Result, Stream, Tensor, View, ViewMut};

impl View<'_> {
    /// Waits for the stream, and returns the elements in row-major order.
    pub fn to_vec<T: Element>(self, stream: &Stream) -> Result<Vec<T>> {
        self.require_dtype("to_vec", T::DTYPE)?;
        let mut data = Vec::new();
        data.try_reserve_exact(self.len()).map_err(|_| Error::OutOfMemory {
            device: "cpu".into(),
            requested: self.len() * size_of::<T>(),
            available: None,
        })?;
        data.resize(self.len(), T::zeroed());
        self.read(stream, &mut data)?;
        Ok(data)
    }

    /// Waits for the stream, and fills `data` with the elements in row-major order.
    pub fn read<T: Element>(self, stream: &Stream, data: &mut [T]) -> Result<()> {
        self.download(stream, T::DTYPE, bytemuck::cast_slice_mut(data))
    }

    fn download(self, stream: &Stream, dtype: DType, bytes: &mut [u8]) -> Result<()> {
        self.require_dtype("read", dtype)?;
        require_len("read", &self.layout, bytes.len() / dtype.size())?;
        if !self.is_dense() {
            return self.to_tensor(stream, dtype)?.view().download(stream, dtype, bytes);
        }
        let mut work = stream.work("read")?;
        let address = work.read(&self)?;
        // SAFETY: the view is dense, and as long as `bytes`.
        unsafe { work.download(address, bytes) }
    }
}

impl ViewMut<'_> {
    /// Replaces the elements with `data`, which is in row-major order and free to change as soon
    /// as this returns.
    pub fn write<T: Element>(self, stream: &Stream, data: &[T]) -> Result<()> {
        self.upload(stream, T::DTYPE, bytemuck::cast_slice(data))
    }

    fn upload(self, stream: &Stream, dtype: DType, bytes: &[u8]) -> Result<()> {
        self.0.require_dtype("write", dtype)?;
        require_len("write", &self.0.layout, bytes.len() / dtype.size())?;
        if !self.is_dense() {
            let mut dense = Tensor::unfilled(stream.device(), self.shape(), dtype)?;
            dense.view_mut().upload(stream, dtype, bytes)?;
            return self.copy_from(stream, dense.view());
        }
        let mut work = stream.work("write")?;
        let address = work.write(&self)?;
        // SAFETY: the view is dense, exclusive, and as long as `bytes`.
        unsafe { work.upload(address, bytes) }
    }
}

pub(super) fn require_len(op: &'static str, layout: &Layout, len: usize) -> Result<()> {
    if len == layout.len() {
        return Ok(());
    }
    let (shape, needed) = (layout.shape(), layout.len());
    Err(Error::shape(op, format!("shape {shape:?} has {needed} elements, the slice has {len}")))
}
