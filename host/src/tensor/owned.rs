//! Tensors that own their memory.

use std::fmt;
use std::sync::Arc;

use super::layout::Layout;
use super::view::Origin;
use super::view_mut::ViewMut;
use crate::runtime::Buffer;
use crate::{DType, Device, Element, Result, Stream, View};

/// A dense, row-major array on one device.
///
/// Any stream of that device may use it; the library orders their accesses. Dropping it waits
/// for work that still uses it.
///
/// ```
/// # use ferrotile::{Device, Tensor};
/// let stream = Device::auto().stream()?;
/// let x = Tensor::from_slice(&stream, &[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(x.view().t().to_vec::<f32>(&stream)?, [1.0, 3.0, 2.0, 4.0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
pub struct Tensor {
    buffer: Arc<Buffer>,
    layout: Layout,
    dtype: DType,
}

impl Tensor {
    /// A tensor whose contents the caller is about to overwrite.
    pub(crate) fn unfilled(device: &Device, shape: &[usize], dtype: DType) -> Result<Self> {
        let layout = Layout::dense("tensor", shape)?;
        Ok(Self { buffer: Buffer::new(device, layout.len() * dtype.size())?, layout, dtype })
    }

    /// A tensor of zeros on the stream's device.
    pub fn zeros(stream: &Stream, shape: &[usize], dtype: DType) -> Result<Self> {
        let mut tensor = Self::unfilled(stream.device(), shape, dtype)?;
        tensor.zero(stream)?;
        Ok(tensor)
    }

    /// A copy of `data`, which is in row-major order, on the stream's device.
    pub fn from_slice<T: Element>(stream: &Stream, shape: &[usize], data: &[T]) -> Result<Self> {
        super::transfer::require_len("from_slice", &Layout::dense("tensor", shape)?, data.len())?;
        let mut tensor = Self::unfilled(stream.device(), shape, T::DTYPE)?;
        tensor.write(stream, data)?;
        Ok(tensor)
    }

    /// Sets every element to zero.
    pub fn zero(&mut self, stream: &Stream) -> Result<()> {
        let mut work = stream.work("zero")?;
        let (address, bytes) = (work.write(&self.view_mut())?, self.buffer.bytes());
        work.note_cost(0, bytes as u64);
        // SAFETY: that is the whole buffer, which is borrowed exclusively.
        unsafe { work.zero(address, bytes) }
    }

    /// See [`ViewMut::write`].
    pub fn write<T: Element>(&mut self, stream: &Stream, data: &[T]) -> Result<()> {
        self.view_mut().write(stream, data)
    }

    /// See [`View::to_vec`].
    pub fn to_vec<T: Element>(&self, stream: &Stream) -> Result<Vec<T>> {
        self.view().to_vec(stream)
    }

    /// The whole tensor, to read.
    pub fn view(&self) -> View<'_> {
        let (origin, address) = (Origin::Tensor(&self.buffer), self.buffer.address());
        View { origin, address, layout: self.layout, dtype: self.dtype }
    }

    /// The whole tensor, to write.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut(self.view())
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device that holds the elements.
    pub fn device(&self) -> &Device {
        self.buffer.device()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {:?} on {})", self.dtype, self.shape(), self.device())
    }
}
