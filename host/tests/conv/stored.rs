//! A tensor in any type and layout, with NaN in every gap so that a stray access shows.

use ferrotile::{DType, Stream, Tensor, View, ViewMut, bf16, f16};

/// How a tensor of four axes lies in memory.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub dtype: DType,
    /// The axes, from the fastest to the slowest.
    pub order: [usize; 4],
    /// The unused elements before the tensor, and after each run of its fastest axis.
    pub offset: usize,
    pub gap: usize,
}

impl Layout {
    pub const PLANES: [usize; 4] = [3, 2, 1, 0];
    pub const CHANNELS_LAST: [usize; 4] = [1, 3, 2, 0];

    pub fn dense(dtype: DType, order: [usize; 4]) -> Self {
        Self { dtype, order, offset: 0, gap: 0 }
    }
}

/// The value that `x` has once it is stored as `dtype`.
pub fn stored_as(dtype: DType, x: f32) -> f32 {
    match dtype {
        DType::BF16 => bf16::from_f32(x).to_f32(),
        DType::F16 => f16::from_f32(x).to_f32(),
        _ => x,
    }
}

pub struct Stored {
    memory: Tensor,
    shape: [usize; 4],
    strides: [usize; 4],
    offset: usize,
}

impl Stored {
    /// Holds `values`, given in row-major order, or only NaN.
    pub fn new(stream: &Stream, layout: Layout, shape: [usize; 4], values: &[f32]) -> Self {
        let (mut strides, mut len) = ([0; 4], 1);
        for axis in layout.order {
            strides[axis] = len;
            len = len * shape[axis] + if axis == layout.order[0] { layout.gap } else { 0 };
        }
        let mut all = vec![f32::NAN; layout.offset + len + 8];
        for (place, &value) in places(shape, strides, layout.offset).zip(values) {
            all[place] = value;
        }
        let wide = Tensor::from_slice(stream, &[all.len()], &all).unwrap();
        let memory = wide.view().to_tensor(stream, layout.dtype).unwrap();
        Self { memory, shape, strides, offset: layout.offset }
    }

    pub fn view(&self) -> View<'_> {
        self.memory.view().strided(self.offset, &self.shape, &self.strides).unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        self.memory.view_mut().strided(self.offset, &self.shape, &self.strides).unwrap()
    }

    /// Its first axis, where the others have one element.
    pub fn vector(&self) -> View<'_> {
        self.memory.view().strided(self.offset, &self.shape[..1], &self.strides[..1]).unwrap()
    }

    pub fn vector_mut(&mut self) -> ViewMut<'_> {
        self.memory.view_mut().strided(self.offset, &self.shape[..1], &self.strides[..1]).unwrap()
    }

    /// The elements in row-major order, after checking that the gaps are untouched.
    pub fn values(&self, stream: &Stream) -> Vec<f32> {
        let wide = self.memory.view().to_tensor(stream, DType::F32).unwrap();
        let mut all = wide.to_vec::<f32>(stream).unwrap();
        let take = |place| std::mem::replace(&mut all[place], f32::NAN);
        let values = places(self.shape, self.strides, self.offset).map(take).collect();
        assert!(all.iter().all(|value| value.is_nan()), "a store fell outside the output");
        values
    }
}

/// Every index of `shape`, in row-major order.
pub fn indices([a, b, c, d]: [usize; 4]) -> impl Iterator<Item = [usize; 4]> {
    (0..a * b * c * d).map(move |i| [i / d / c / b, i / d / c % b, i / d % c, i % d])
}

fn places(shape: [usize; 4], strides: [usize; 4], offset: usize) -> impl Iterator<Item = usize> {
    indices(shape).map(move |at| offset + (0..4).map(|i| at[i] * strides[i]).sum::<usize>())
}
