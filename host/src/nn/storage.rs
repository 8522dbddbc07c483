//! Where a network's tensors lie in its flat arrays.

use crate::{DType, Error, Result, Stream, Tensor, View, ViewMut};

/// The layout of one tensor in a flat array of f32.
///
/// Images and filters have their channels last, which is what convolutions read fastest. Anything
/// else is row-major, with each index of its first axis starting on a multiple of 16 bytes, which
/// is what the fastest matrix products need.
#[derive(Clone, Debug)]
pub(crate) struct Storage {
    pub start: usize,
    pub shape: Vec<usize>,
    strides: Vec<usize>,
    /// The elements it takes, padding included: a multiple of 4.
    pub len: usize,
}

impl Storage {
    /// With `may_reorder`, a shape of four axes is stored channels last.
    pub fn new(shape: &[usize], may_reorder: bool) -> Result<Self> {
        let too_large = || Error::shape("network", format!("{shape:?} is too large to store"));
        let channels_last = may_reorder && shape.len() == 4;
        let order = if channels_last { vec![0, 2, 3, 1] } else { (0..shape.len()).collect() };
        let (mut strides, mut len) = (vec![0; shape.len()], 1usize);
        for axis in order.into_iter().rev() {
            let is_padded = axis == 0 && shape.len() > 1 && !channels_last;
            strides[axis] = if is_padded { len.next_multiple_of(4) } else { len };
            let addressable = |&len: &usize| len < 1 << 48;
            len =
                strides[axis].checked_mul(shape[axis]).filter(addressable).ok_or_else(too_large)?;
        }
        Ok(Self { start: 0, shape: shape.to_vec(), strides, len: len.next_multiple_of(4) })
    }

    /// An array for this tensor alone.
    pub fn allocate(&self, stream: &Stream) -> Result<Tensor> {
        Tensor::zeros(stream, &[self.len], DType::F32)
    }

    pub fn view<'a>(&self, array: &'a Tensor) -> Result<View<'a>> {
        array.view().strided(self.start, &self.shape, &self.strides)
    }

    pub fn view_mut<'a>(&self, array: &'a mut Tensor) -> Result<ViewMut<'a>> {
        array.view_mut().strided(self.start, &self.shape, &self.strides)
    }

    /// Views of several tensors of one array, which must be in the order of their starts.
    pub fn views_mut<'a, 's>(
        tensors: impl Iterator<Item = &'s Self>,
        array: &'a mut Tensor,
    ) -> Result<Vec<ViewMut<'a>>> {
        let (mut views, mut rest, mut taken) = (Vec::new(), array.view_mut(), 0);
        for tensor in tensors {
            let (front, back) = rest.split(0, tensor.start + tensor.len - taken)?;
            views.push(front.strided(tensor.start - taken, &tensor.shape, &tensor.strides)?);
            (rest, taken) = (back, tensor.start + tensor.len);
        }
        Ok(views)
    }
}
